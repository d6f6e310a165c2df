"""Which image a label belongs to, and what becomes of the images that have none."""

import json

import pytest

from detect.data import describe, inspect, read
from tests.data import make
from tests.data.make import OTHER, SCENE, expect, refused

every_format = pytest.mark.parametrize("write", make.FORMATS)
one_file_per_image = pytest.mark.parametrize("write", make.ONE_FILE_PER_IMAGE)

BARE = {stem: [] for stem in "wxyz"}


def with_data_yaml(folder, scene=SCENE):
    make.images(folder / "images", scene)
    make.yolo_labels(folder / "labels", scene)
    make.write(folder / "data.yaml", "train: images\nnames: [cat, dog]\n")
    return folder / "images"


def with_list(folder, scene=SCENE):
    """Returns the image folder of a darknet set. `relist` writes its list."""
    return make.yolo(folder / "obj", scene)


def relist(folder):
    if (folder / "obj").is_dir():
        paths = sorted(folder.glob("obj/*.[jJ][pP][gG]"))
        make.write(folder / "train.txt", "".join(f"obj/{path.name}\n" for path in paths))


per_image_layouts = pytest.mark.parametrize(
    "write", [*make.ONE_FILE_PER_IMAGE, with_data_yaml, with_list]
)


def boxes_by_file(source, **options):
    relist(source)
    [samples] = read(source, **options).splits.values()
    names = [path.name for path in samples.pictures]
    return dict(zip(names, samples.offsets[1:] - samples.offsets[:-1], strict=True))


@pytest.mark.parametrize("write", [*make.FORMATS, with_data_yaml, with_list])
@pytest.mark.parametrize(
    ("stated", "actual"),
    [
        ("quay.webp", "quay.webp.jpg"),
        ("quay", "quay.jpg.jpg"),
        ("quay.png", "quay.jpg"),
        ("Quay", "qUAY.JPG"),
        ("cr%C3%A8me%202", "crème 2.jpg"),
        ("crème 2", "cr%C3%A8me%202.jpg"),
        ("0fe4a91c-old_quay", "old quay.jpg"),
    ],
)
def test_names_as_tools_change_them(write, stated, actual, tmp_path):
    folder = write(tmp_path, {stated: SCENE["a"], "b": SCENE["b"]})
    (folder / f"{stated}.jpg").rename(folder / actual)
    assert boxes_by_file(tmp_path) == {actual: 2, "b.jpg": 1}


@every_format
def test_an_inexact_match_is_counted(write, tmp_path):
    (write(tmp_path, {"a b": SCENE["a"]}) / "a b.jpg").rename(tmp_path / "a%20b.jpg")
    assert read(tmp_path).findings.repairs["inexact_name"] == 1


@every_format
def test_exact_names_come_first(write, tmp_path):
    scene = {"a b": SCENE["a"], "a_b": SCENE["b"], "a b.png": SCENE["c"]}
    assert make.scenes_of(read(write(tmp_path, scene))) == {"all": scene}
    (tmp_path / "a b.jpg").unlink()
    del scene["a b"]
    expect(tmp_path, scene, repairs={"missing_picture": 1})


def test_a_date_is_not_taken_for_the_prefix_of_an_upload(tmp_path):
    make.yolo(tmp_path, {**SCENE, "20240101-gate": SCENE["b"]})
    (tmp_path / "20240101-gate.jpg").rename(tmp_path / "20240102-gate.jpg")
    assert boxes_by_file(tmp_path)["20240102-gate.jpg"] == 0


@pytest.mark.parametrize("write", [make.voc, make.labelme])
def test_of_two_twins_a_label_takes_the_one_it_names_and_the_other_is_no_background(
    write, tmp_path
):
    make.image(write(tmp_path) / "a.bmp")
    dataset = expect(tmp_path, notes={"unmatched_label": 1})
    assert dataset.splits["all"].pictures[0] == tmp_path / "a.jpg"
    make.edit(make.label_files(tmp_path)[1], "a.jpg", "a.png")
    refused(tmp_path, tmp_path / "a.jpg", tmp_path / "a.bmp")


def test_twins_need_a_label_file_each(tmp_path):
    make.image(make.yolo(tmp_path) / "a.png")
    refused(tmp_path, tmp_path / "a.jpg", tmp_path / "a.png")
    (tmp_path / "a.txt").rename(tmp_path / "a.png.txt")
    make.yolo_labels(tmp_path, {"a.jpg": SCENE["b"]})
    assert boxes_by_file(tmp_path) == {"a.jpg": 1, "a.png": 2, "b.jpg": 1, "c.jpg": 1}


@pytest.mark.parametrize("subsets", [("Train", "Validation"), ("day", "night")])
def test_cvat_subsets_may_reuse_a_name(subsets, tmp_path):
    text = ""
    for n, subset in enumerate(subsets, 1):
        make.image(tmp_path / "images" / subset / "0.jpg")
        box = f'<box label="cat" xtl="{n}" ytl="2" xbr="30" ybr="40"/>'
        text += f'<image name="0.jpg" subset="{subset}" width="80" height="50">{box}</image>'
    make.write(tmp_path / "annotations.xml", f"<annotations>{text}</annotations>")
    found = [
        (path.parent.name, box[0])
        for samples in read(tmp_path).splits.values()
        for path, box in zip(samples.pictures, samples.boxes, strict=True)
    ]
    assert found == [(subsets[0], 1), (subsets[1], 2)]


def test_the_splits_of_a_table_may_reuse_a_name(tmp_path):
    paths = [make.image(tmp_path / name / "0.jpg") for name in ("training", "valid")]
    rows = "image,class,x1,y1,x2,y2,split\n0.jpg,cat,1,2,9,9,train\n0.jpg,cat,1,2,9,9,val\n"
    make.write(tmp_path / "boxes.csv", rows)
    assert [samples.pictures[0] for samples in read(tmp_path).splits.values()] == paths


def test_folders_tell_namesakes_apart_when_the_suffixes_have_changed(tmp_path):
    document = make.coco_document({"x/0": SCENE["a"], "y/0": SCENE["b"]})
    make.write(tmp_path / "boxes.json", json.dumps(document))
    paths = [make.image(tmp_path / "images" / name / "0.png") for name in "xy"]
    assert read(tmp_path).splits["all"].pictures == paths


def test_a_label_file_of_another_name_takes_the_image_that_it_states(tmp_path):
    (make.voc(tmp_path) / "c.xml").rename(tmp_path / "checked.xml")
    expect(tmp_path)


@pytest.mark.parametrize("place", ["images", "labels/later"])
def test_a_label_file_in_another_usual_place_is_found(place, tmp_path):
    with_data_yaml(tmp_path)
    (tmp_path / "labels/a.txt").unlink()
    make.yolo_labels(tmp_path / place, {"a": SCENE["a"], "b": SCENE["a"]})
    assert boxes_by_file(tmp_path) == {"a.jpg": 2, "b.jpg": 1, "c.jpg": 1}


@one_file_per_image
def test_a_label_whose_image_is_gone_never_takes_that_of_another_clip(write, tmp_path):
    write(tmp_path / "clip1")
    write(tmp_path / "clip2", OTHER)
    (tmp_path / "clip1/a.jpg").rename(tmp_path / "clip2/a.jpg")
    assert read(tmp_path).findings.counts == {"missing_picture": 1, "unmatched_label": 1}


def test_a_listed_image_never_takes_the_label_of_a_namesake(tmp_path):
    make.yolo(tmp_path / "clip1")
    make.yolo(tmp_path / "clip2", OTHER)
    make.image(tmp_path / "clip2/a.jpg")
    make.write(tmp_path / "train.txt", "clip1/b.jpg\nclip2/a.jpg\nclip2/d.jpg\n")
    assert make.scene_of(read(tmp_path).splits["train"])["a"] == []


@per_image_layouts
@pytest.mark.parametrize(
    ("stated", "actual"),
    [("quay 7", "quay 7 (1)"), ("quay-007", "quay7"), ("v2_quay", "quay"), ("crÃ¨me", "crème")],
)
def test_an_image_is_no_background_while_a_similar_label_lacks_its_image(
    write, stated, actual, tmp_path
):
    folder = write(tmp_path, {**SCENE, stated: SCENE["b"]})
    (folder / f"{stated}.jpg").rename(folder / f"{actual}.jpg")
    make.image(folder / "quay 70.jpg" if "7" in stated else folder / "sky.jpg")
    found = boxes_by_file(tmp_path)
    assert f"{actual}.jpg" not in found and sorted(found.values()) == [0, 1, 1, 2]
    assert read(tmp_path).findings.notes["unmatched_label"] == 1
    assert boxes_by_file(tmp_path, unlabelled="background")[f"{actual}.jpg"] == 0


@pytest.mark.parametrize(
    ("write", "other"), [(make.yolo, make.voc), (make.voc, make.yolo), (make.voc, make.labelme)]
)
def test_nor_is_an_image_whose_boxes_are_in_another_format(write, other, tmp_path):
    other(write(tmp_path), {"d": OTHER["d"], "e": [], "a": OTHER["e"]})
    make.write(tmp_path / "_darknet.labels", "cat\ndog\n")
    notes = {"unmatched_label": 1, "no_label_file": 1}
    expect(f"{write.__name__}:{tmp_path}", {**SCENE, "e": []}, notes=notes)


@per_image_layouts
def test_where_labelling_stopped_early_the_rest_is_left_out(write, tmp_path):
    make.images(write(tmp_path), BARE)
    assert boxes_by_file(tmp_path) == {"a.jpg": 2, "b.jpg": 1, "c.jpg": 1}
    report = inspect(tmp_path)
    assert report["notes"] == {"not_labelled": 4}
    assert "--config.data.unlabelled=background" in describe(report)
    assert len(boxes_by_file(tmp_path, unlabelled="background")) == 7


@per_image_layouts
def test_up_to_half_of_the_images_are_background_unless_they_are_skipped(write, tmp_path):
    make.images(write(tmp_path), list(BARE)[:3])
    assert len(boxes_by_file(tmp_path)) == 6
    assert len(boxes_by_file(tmp_path, unlabelled="skip")) == 3
    refused(tmp_path, "data.unlabelled", "Did you mean skip?", unlabelled="skipped")


@one_file_per_image
def test_empty_label_files_keep_a_set_that_is_mostly_background(write, tmp_path):
    scene = {**SCENE, **BARE}
    expect(write(tmp_path, scene), scene, notes={"empty_labels": 4}, unlabelled="skip")


def test_each_split_is_judged_apart(tmp_path):
    make.images(make.voc(tmp_path / "train"), ["x"])
    make.images(make.voc(tmp_path / "val", OTHER), BARE)
    assert make.scenes_of(read(tmp_path)) == {"train": {**SCENE, "x": []}, "val": OTHER}


@every_format
def test_a_folder_beside_the_splits_is_a_split_of_its_own(write, tmp_path):
    scenes = {"train": SCENE, "val": OTHER, "train_night": {"f": SCENE["a"]}}
    for name, scene in scenes.items():
        write(tmp_path / name, scene)
    scenes["other"] = scenes.pop("train_night")
    assert make.scenes_of(read(tmp_path)) == scenes


def test_an_image_that_lacks_only_its_last_bytes_is_read_and_counted(tmp_path):
    path = make.yolo(tmp_path) / "a.jpg"
    path.write_bytes(path.read_bytes()[:-2])
    expect(tmp_path, repairs={"truncated_image": 1})
