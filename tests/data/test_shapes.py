"""CVAT and LabelMe, whose shapes need not be boxes."""

import base64
import json

import pytest

from detect.data import decode, read
from tests.data import make
from tests.data.make import SCENE, expect, refused


def cvat_with(folder, shape):
    make.cvat(folder, {"b": SCENE["b"]})
    make.edit(folder / "annotations.xml", "</image>", f"{shape}</image>")
    return folder


def labelme_with(folder, shape, **changes):
    path = make.labelme(folder, {"b": SCENE["b"]}) / "b.json"
    document = json.loads(path.read_bytes()) | changes
    document["shapes"] += [shape] if shape else []
    make.write(path, json.dumps(document))
    return folder


@pytest.mark.parametrize(
    "shape",
    [
        '<polygon label="dog" points="30,15;50,20;40,25"/>',
        '<box label="dog" xtl="35" ytl="10" xbr="45" ybr="30" rotation="90"/>',
        '<ellipse label="dog" cx="40" cy="20" rx="5" ry="10" rotation="270"/>',
        '<mask label="dog" rle="0, 200" left="30" top="15" width="20" height="10"/>',
    ],
)
def test_cvat_shapes_become_their_boxes(shape, tmp_path):
    scene = {"b": [*SCENE["b"], ("dog", 30, 15, 50, 25)]}
    expect(cvat_with(tmp_path, shape), scene, repairs={"shape_to_box": 1})


def test_cvat_shapes_without_area_are_counted(tmp_path):
    cvat_with(tmp_path, '<points label="dog" points="1,2"/><tag label="dog"/>')
    expect(tmp_path, {"b": SCENE["b"]}, repairs={"shape_without_area": 2})


def test_cvat_labels_are_matched_to_its_list(tmp_path):
    box = '<box label="{}" xtl="1" ytl="2" xbr="3" ybr="4"/>'
    scene = {"b": [*SCENE["b"], ("dog", 1, 2, 3, 4)]}
    expect(cvat_with(tmp_path, box.format("DOG")), scene, repairs={"class_case": 1})
    refused(cvat_with(tmp_path, box.format("cow")), "annotations.xml, line 5", "cow is not among")
    refused(cvat_with(tmp_path, box.format("")), "line 5", "label is missing")


def test_cvat_subsets_are_splits(tmp_path):
    path = make.cvat(tmp_path) / "annotations.xml"
    for stem, subset in zip("abc", ["Train", "Train", "Validation"], strict=True):
        make.edit(path, f'"{stem}.jpg"', f'"{stem}.jpg" subset="{subset}"')
    splits = read(path).splits
    assert {name: splits[name].ids for name in splits} == {"train": ["a", "b"], "validation": ["c"]}


def test_cvat_tracks_are_refused(tmp_path):
    make.edit(make.cvat(tmp_path) / "annotations.xml", "</annotations>", "<track/></annotations>")
    refused(tmp_path, "CVAT for images")


@pytest.mark.parametrize(
    ("kind", "points", "repairs"),
    [
        ("rectangle", [[45, 25], [35, 15]], {}),
        ("rectangle", [[35, 15], [45, 15], [45, 25], [35, 25]], {}),
        ("circle", [[40, 20], [43, 24]], {"shape_to_box": 1}),
        (None, [[35, 20], [40, 15], [45, 25]], {"shape_to_box": 1}),
    ],
)
def test_labelme_shapes_become_their_boxes(kind, points, repairs, tmp_path):
    labelme_with(tmp_path, {"label": "x", "shape_type": kind, "points": points})
    expect(tmp_path, {"b": [*SCENE["b"], ("x", 35, 15, 45, 25)]}, repairs=repairs)


def test_labelme_points_are_counted_and_broken_shapes_refused(tmp_path):
    labelme_with(tmp_path, {"label": "x", "shape_type": "point", "points": [[1, 2]]})
    expect(tmp_path, {"b": SCENE["b"]}, repairs={"shape_without_area": 1})
    refused(labelme_with(tmp_path, {"label": "x", "points": [1, 2]}), "b.json, shape 2: points")
    refused(labelme_with(tmp_path, {"points": []}), "b.json, shape 2: the label")


def test_labelme_falls_back_to_its_embedded_image(tmp_path):
    data = make.image(tmp_path / "set/b.jpg").read_bytes()
    folder = labelme_with(tmp_path / "set", None, imageData=base64.b64encode(data).decode())
    (folder / "b.jpg").unlink()
    [image] = read(folder).splits["all"].pictures
    assert (decode(image) == decode(data)).all()


PARTS = [("dog", 4, 30), ("dog", 4, 60), ("dog", 0, 40), ("dog", 0, 45), ("cat", 4, 50)]
JOINED = [("dog", 30, 5, 70, 15), ("dog", 40, 5, 50, 15), ("dog", 45, 5, 55, 15)]


def test_cvat_shapes_of_one_class_and_group_are_one_object(tmp_path):
    make.cvat(tmp_path, {"b": [("cat", 1, 1, 2, 2), ("dog", 1, 1, 2, 2)]})
    boxes = "".join(
        f'<box label="{name}" group_id="{group}" xtl="{x}" ytl="5" xbr="{x + 10}" ybr="15"/>'
        for name, group, x in PARTS
    )
    make.edit(tmp_path / "annotations.xml", "</image>", f"{boxes}</image>")
    dataset = read(tmp_path)
    assert make.scene_of(dataset.splits["all"])["b"][2:] == [*JOINED, ("cat", 50, 5, 60, 15)]
    assert dataset.findings.counts == {"merged_part": 1}


def test_labelme_shapes_of_one_class_and_group_are_one_object(tmp_path):
    shapes = [
        {"label": name, "group_id": 0 if group else None, "points": [[x, 5], [x + 10, 15], [x, 9]]}
        for name, group, x in PARTS
    ]
    scene = {"b": [*JOINED, ("cat", 50, 5, 60, 15)]}
    repairs = {"shape_to_box": 5, "merged_part": 1}
    expect(labelme_with(tmp_path, None, shapes=shapes), scene, repairs=repairs)


@pytest.mark.parametrize("label", ["__ignore__", "_background_"])
def test_labelme_ignore_regions_are_no_class(label, tmp_path):
    labelme_with(tmp_path, {"label": label, "shape_type": "rectangle", "points": [[1, 2], [9, 9]]})
    assert expect(tmp_path, {"b": SCENE["b"]}, repairs={"ignore_region": 1}).classes == ("dog",)


def test_cvat_attributes_mark_crowds_and_difficult_boxes(tmp_path):
    flags = '<attribute name="is_crowd">true</attribute><attribute name="difficult">1</attribute>'
    cvat_with(tmp_path, f'<box label="dog" xtl="1" ytl="2" xbr="9" ybr="9">{flags}</box>')
    samples = read(tmp_path).splits["all"]
    assert samples.crowd.tolist() == samples.difficult.tolist() == [False, True]
