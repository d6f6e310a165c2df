"""Public data sets with known answers."""

import numpy as np
import pytest

from detect.data import check, read


def sorted_boxes(samples, shift=0):
    stems = [samples.pictures[row].stem for row in samples.rows]
    names = [samples.classes[label] for label in samples.labels]
    boxes = samples.boxes + np.array([shift, shift, 0, 0])
    order = np.lexsort([*boxes.round().T, names, stems])
    return [(stems[k], names[k]) for k in order], boxes[order]


@pytest.mark.parametrize(
    "source",
    [
        "coco/instances_default.json",
        "coco/instances_v2.json",
        "yolo",
        "cvat/annotations.xml",
        "labelme",
        "csv/all_bounding_boxes.csv",
    ],
)
def test_five_formats_give_the_same_boxes(source, unpacked):
    voc = read(unpacked("five-formats") / "voc").splits["all"]
    assert (len(voc), len(voc.classes), len(voc.boxes), voc.difficult.sum()) == (80, 20, 211, 33)
    dataset = read(unpacked("five-formats") / source)
    # The other formats took VOC's numbers as written, without its one-pixel convention.
    expected_names, expected = sorted_boxes(voc, shift=1)
    names, boxes = sorted_boxes(dataset.splits["all"])
    assert names == expected_names
    np.testing.assert_allclose(boxes, expected, atol=1e-3)
    assert not dataset.findings.counts


def test_bccd_keeps_its_one_pixel_boxes(unpacked):
    splits = check(read(unpacked("bccd")))["splits"]
    counts = [(splits[name]["images"], splits[name]["boxes"]) for name in ("train", "val", "test")]
    assert counts == [(205, 2805), (87, 1138), (72, 945)]


def test_every_box_of_voc_trainval_from_one_csv(reference_data):
    samples = read(reference_data / "voc-trainval-boxes.csv.gz", pixels=False).splits["all"]
    assert (len(samples), len(samples.boxes), samples.difficult.sum()) == (16551, 47223, 7165)
    assert (samples.ids[0], samples.sizes[0].tolist()) == ("000005", [375, 500])
