"""Boxes in the wrong convention are refused, and boxes that the border cuts are not."""

import numpy as np
import pytest

from detect.data import read
from detect.data.ingest.conventions import Convention, wrong_convention
from tests.data import make
from tests.data.make import HEIGHT, SCENE, WIDTH, refused

NUMBERS = {
    Convention.CORNERS: lambda x1, y1, x2, y2: (x1, y1, x2, y2),
    Convention.TOP_LEFT: lambda x1, y1, x2, y2: (x1, y1, x2 - x1, y2 - y1),
    Convention.CENTRE: lambda x1, y1, x2, y2: ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1),
}
CORNERS = {
    Convention.CORNERS: lambda x1, y1, x2, y2: (x1, y1, x2, y2),
    Convention.TOP_LEFT: lambda x, y, w, h: (x, y, x + w, y + h),
    Convention.CENTRE: lambda x, y, w, h: (x - w / 2, y - h / 2, x + w / 2, y + h / 2),
}
EXPECTED = {
    **dict.fromkeys([make.voc, make.csv, make.cvat, make.kitti], Convention.CORNERS),
    **dict.fromkeys([make.coco, make.imagefolder, make.labelstudio], Convention.TOP_LEFT),
    **dict.fromkeys([make.yolo, make.createml], Convention.CENTRE),
}


def random_scene(images=8, each=5, overhang=0.0, prefix="i"):
    """Returns boxes that may leave the image by the share `overhang` of their sides."""
    rng, scene = np.random.default_rng(0), {}
    for n in range(images):
        sides = rng.integers(10, 30, (each, 2))
        low = rng.uniform(-overhang * sides, (WIDTH, HEIGHT) - (1 - overhang) * sides).round()
        scene[f"{prefix}{n}"] = [("cat", *box) for box in np.hstack([low, low + sides]).tolist()]
    return scene


def miswritten(scene, written, expected):
    """Returns the scene that makes a writer of `expected` write the numbers of `written`."""
    return {
        stem: [(name, *CORNERS[expected](*NUMBERS[written](*box))) for name, *box in objects]
        for stem, objects in scene.items()
    }


@pytest.mark.parametrize(
    ("write", "written"),
    [(write, other) for write in EXPECTED for other in Convention if other != EXPECTED[write]],
)
def test_every_other_convention_is_refused_in_every_format(write, written, tmp_path):
    write(tmp_path, miswritten(random_scene(), written, EXPECTED[write]))
    message = refused(tmp_path, "wrong convention", "of all 40 boxes")
    assert EXPECTED[write] is Convention.CORNERS or f"when read as {written.value}." in message


@pytest.mark.parametrize("write", EXPECTED)
def test_objects_that_the_border_cuts_are_clipped(write, tmp_path):
    dataset = read(write(tmp_path, random_scene(overhang=0.7)))
    assert dataset.findings.repairs["clipped_box"] > 20


@pytest.mark.parametrize("write", [make.coco, make.yolo])
@pytest.mark.parametrize("box", [(-9, 20, 15, 40), (60, 20, 90, 40), (50, 30, 83, 52)])
def test_so_are_objects_that_one_border_always_cuts_or_two_barely(write, box, tmp_path):
    scene = {f"i{n}": [("cat", *box)] for n in range(12)}
    assert read(write(tmp_path, scene)).findings.repairs == {"clipped_box": 12}


@pytest.mark.parametrize("write", [make.coco, make.yolo, make.voc])
def test_one_wrong_split_is_found_beside_a_large_right_one(write, tmp_path):
    write(tmp_path / "train", random_scene(4, 100))
    written = Convention.TOP_LEFT if write is make.voc else Convention.CORNERS
    write(tmp_path / "val", miswritten(random_scene(12, 1), written, EXPECTED[write]))
    assert str(tmp_path / "train") not in refused(tmp_path, tmp_path / "val", "of all 12 boxes")


def test_one_wrong_file_is_found_among_right_ones(tmp_path):
    wrong = miswritten(random_scene(1, 20, prefix="odd"), Convention.CORNERS, Convention.CENTRE)
    refused(make.yolo(tmp_path, random_scene() | wrong), "odd0.txt", "of all 20 boxes")


def test_files_too_small_to_judge_are_judged_together(tmp_path):
    scene = miswritten(random_scene(12, 1), Convention.CORNERS, Convention.TOP_LEFT)
    for stem, objects in scene.items():
        make.coco(tmp_path / stem, {stem: objects})
    refused(tmp_path, "in the data set", "of all 12 boxes")


def test_stated_areas_give_away_corners_that_stay_inside(tmp_path):
    document = make.coco_document({"a": [("cat", 5, 5, 25, 20)]})
    document["annotations"][0]["area"] = 20 * 15
    read(make.coco(tmp_path, {"a": []}, document))
    document["annotations"][0]["area"] = 15 * 10
    refused(make.coco(tmp_path, {"a": []}, document), "corners in place of width and height")


@pytest.mark.parametrize("write", [make.voc, make.coco, make.labelme, make.createml, make.kitti])
def test_one_file_of_fractions_is_refused_even_if_a_box_ends_past_one(write, tmp_path):
    write(tmp_path / "train")
    shift = 1 if write is make.voc else 0
    write(tmp_path / "val", {"f": [("cat", 0.25 - shift, 0.5 - shift, 1.001, 0.75)]})
    refused(tmp_path, tmp_path / "val", "probably fractions")


def test_a_stray_click_in_the_corner_is_no_fraction(tmp_path):
    make.coco(tmp_path, {**SCENE, "b": [("cat", 0.1, 0.2, 0.9, 0.8)]})
    assert len(read(tmp_path).splits["all"].boxes) == 4


def with_rows(folder, rows):
    make.write(folder / "classes.txt", "cat\n")
    for n, row in enumerate(rows):
        make.image(folder / f"{n}.jpg")
        make.write(folder / f"{n}.txt", f"0 {' '.join(map(str, row))}\n")
    return folder


@pytest.mark.parametrize("count", [1, 12])
def test_keypoints_without_flags_are_not_polygons(count, tmp_path):
    rng = np.random.default_rng(0)
    centres, sizes = rng.uniform(0.3, 0.7, (count, 2)), rng.uniform(0.1, 0.3, (count, 2))
    points = centres[:, None] + sizes[:, None] * rng.uniform(-0.5, 0.5, (count, 4, 2))
    refused(with_rows(tmp_path, np.hstack([centres, sizes, points.reshape(count, 8)])), "keypoints")


@pytest.mark.parametrize("vertices", [3, 4, 12])
def test_small_polygons_in_the_middle_are_not_keypoints(vertices, tmp_path):
    angles = np.random.default_rng(0).uniform(0, 7, (12, 1)) + np.arange(vertices) * 6.28 / vertices
    points = 0.5 + 0.1 * np.stack([np.cos(angles), np.sin(angles)], axis=2)
    dataset = read(with_rows(tmp_path, points.reshape(12, -1)))
    assert dataset.findings.repairs == {"shape_to_box": 12}


def test_no_boxes_are_in_no_wrong_convention():
    assert wrong_convention(np.zeros((0, 4)), np.zeros((0, 2)), Convention.TOP_LEFT) is None


@pytest.mark.parametrize("source", ["five-formats/voc", "bccd"])
@pytest.mark.parametrize("expected", Convention)
def test_real_boxes_pass_only_in_their_own_convention_even_when_cropped(source, expected, unpacked):
    name, _, subfolder = source.partition("/")
    samples = next(iter(read(unpacked(name) / subfolder).splits.values()))
    sizes = samples.sizes[samples.rows]
    for written in Convention:
        boxes = np.transpose(CORNERS[expected](*NUMBERS[written](*samples.boxes.T)))
        assert (wrong_convention(boxes, sizes, expected) is None) == (written is expected)
    for shift in (0, 0.15, 0.3):
        boxes = samples.boxes - shift * sizes[:, [1, 0, 1, 0]]
        visible = ((boxes[:, 2:] > 0) & (boxes[:, :2] < 0.7 * sizes[:, ::-1])).all(axis=1)
        assert wrong_convention(boxes[visible], 0.7 * sizes[visible], expected) is None
