import shutil

import pytest

from detect.data import read
from tests.data import make
from tests.data.make import OTHER, SCENE, expect, refused


def with_object(folder, xml):
    make.voc(folder, {"a": []})
    make.edit(folder / "a.xml", "</annotation>", f"<object>{xml}</object></annotation>")
    return folder


def box(xmin=11, ymin=6, xmax=30, ymax=25):
    corners = f"<ymax>{ymax}</ymax><xmin>{xmin}</xmin><xmax>{xmax}</xmax><ymin>{ymin}</ymin>"
    return f"<bndbox>{corners}</bndbox>"


def test_decimals_any_order_of_tags_and_no_flags(tmp_path):
    with_object(tmp_path, f"{box(xmin=11.5, ymax=' 25.25 ')}<!-- note --><name>cat</name>")
    dataset = expect(tmp_path, {"a": [("cat", 10.5, 5, 30, 25.25)]})
    assert dataset.splits["all"].difficult.tolist() == [False]


def test_parts_are_not_objects(tmp_path):
    part = f"<part><name>head</name>{box(1, 1, 5, 5)}</part>"
    with_object(tmp_path, f"{part}<name>person</name><difficult>1</difficult>{box()}")
    dataset = expect(tmp_path, {"a": [("person", 10, 5, 30, 25)]})
    assert dataset.splits["all"].difficult.tolist() == [True]


def test_one_pixel_is_a_box(tmp_path):
    expect(with_object(tmp_path, f"<name>x</name>{box(7, 9, 7, 9)}"), {"a": [("x", 6, 8, 7, 9)]})


def test_corners_are_ordered_before_the_first_pixel_is_included(tmp_path):
    with_object(tmp_path, f"<name>x</name>{box(30, 25, 11, 6)}")
    expect(tmp_path, {"a": [("x", 10, 5, 30, 25)]}, repairs={"swapped_corners": 1})


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        (box(), "<name> is missing"),
        ("<name>cat</name>", "<bndbox> is missing"),
        (f"<name>cat</name>{box(xmax='')}", "xmax is missing"),
        (f"<name>cat</name>{box(ymin='NaN')}", "ymin is 'NaN'"),
        (f"<name>cat</name>{box(ymax=1e308)}", "ymax is '1e+308'"),
        (f"<name>cat</name>{box(xmin='left')}", "xmin is 'left'"),
    ],
)
def test_an_incomplete_object_is_refused(xml, cause, tmp_path):
    refused(with_object(tmp_path, xml), "a.xml, line 3", cause)


@pytest.mark.parametrize(
    "tags", ["b.jpg</filename>", "a</filename>", "a.jpg</filename><path>C:\\me\\a.jpg</path>"]
)
def test_the_stem_of_the_xml_file_overrides_its_filename(tags, tmp_path):
    make.edit(make.voc(tmp_path) / "a.xml", "a.jpg</filename>", tags)
    expect(tmp_path, repairs={"stale_picture_name": 1})


def test_filenames_are_used_when_no_stem_matches(tmp_path):
    for path in make.label_files(make.voc(tmp_path)):
        path.rename(path.with_stem(f"label_{path.stem}"))
    expect(tmp_path)


def test_xml_files_may_keep_the_suffix_of_their_image(tmp_path):
    for path in make.label_files(make.voc(tmp_path)):
        path.rename(path.with_suffix(".jpg.xml"))
    expect(tmp_path)


def test_entities_do_not_read_other_files(tmp_path):
    other = make.write(tmp_path / "other.dat", "secret")
    with_object(tmp_path, f"<name>&other;</name>{box()}")
    doctype = f'<!DOCTYPE annotation [<!ENTITY other SYSTEM "{other.as_uri()}">]>'
    make.edit(tmp_path / "a.xml", "<annotation>", f"{doctype}<annotation>")
    refused(tmp_path, "<name> is missing")


def test_the_devkit_layout(tmp_path):
    make.devkit(tmp_path, train=SCENE, val=OTHER, trainval={**SCENE, **OTHER})
    make.write(tmp_path / "ImageSets/Main/cat_train.txt", "a  1\nb -1\nc  0\n")
    make.write(tmp_path / "ImageSets/Layout/train.txt", "a 1\n")
    make.image(tmp_path / "SegmentationClass/a.png")
    make.edit(tmp_path / "Annotations/a.xml", "<xmax>70<", "<xmax>99<")
    make.write(tmp_path / "Annotations/spare.xml", make.voc_xml("spare", []))
    dataset = read(tmp_path)
    assert {name: samples.ids for name, samples in dataset.splits.items()} == {
        "train": ["a", "b", "c"],
        "val": ["d", "e"],
        "trainval": ["a", "b", "c", "d", "e"],
    }
    assert dataset.findings.counts == {"clipped_box": 1, "unlisted": 1}
    assert dataset.default_metric == "voc07"
    assert make.scenes_of(read(tmp_path / "ImageSets/Main/val.txt")) == {"val": OTHER}
    assert len(read(tmp_path / "Annotations", pixels=False).splits["all"]) == 6


def test_lists_may_name_files_and_images_without_labels(tmp_path):
    make.devkit(tmp_path, train=SCENE)
    make.image(tmp_path / "JPEGImages/bare.jpg")
    make.write(tmp_path / "ImageSets/Main/train.txt", "a.jpg\nx\\b.xml\nc\nc\nbare\ngone\n")
    dataset = read(tmp_path)
    assert make.scenes_of(dataset) == {"train": {**SCENE, "bare": []}}
    assert dataset.findings.counts == {"no_label_file": 1, "missing_picture": 1}


def test_a_list_with_no_labelled_image_is_refused(tmp_path):
    make.write(make.devkit(tmp_path, train=SCENE) / "ImageSets/Main/val.txt", "x\ny\n")
    refused(tmp_path, "val.txt", "none of its images has an XML file")


def test_two_years_are_one_source_and_an_unlabelled_test_set_is_left_out(tmp_path):
    make.devkit(tmp_path / "VOC2007", trainval=SCENE, test=OTHER)
    voc2012 = make.devkit(tmp_path / "VOC2012", trainval={"f": SCENE["a"]}, test={"g": SCENE["b"]})
    make.write(voc2012 / "ImageSets/Main/test.txt", "g\nh\n")
    dataset = read(tmp_path)
    assert make.scenes_of(dataset) == {"trainval": {**SCENE, "f": SCENE["a"]}, "test": OTHER}
    assert (dataset.default_metric, read(voc2012).default_metric) == ("voc07", "voc")


def test_folders_of_any_name_pair_by_nearest_path_and_ids_stay_unique(tmp_path):
    for batch in ("day1", "day2"):
        make.images(tmp_path / batch / "shots", SCENE)
        for stem, objects in SCENE.items():
            make.write(tmp_path / batch / f"marks/{stem}.xml", make.voc_xml(stem, objects))
    samples = read(tmp_path).splits["all"]
    assert samples.ids == [f"day{n}/shots/{stem}.jpg" for n in (1, 2) for stem in SCENE]


def test_a_folder_named_train_among_others_is_not_a_split(tmp_path):
    make.voc(tmp_path / "train")
    make.voc(tmp_path / "bus", OTHER)
    expect(tmp_path, {**SCENE, **OTHER})


def test_images_of_other_splits_are_not_background(tmp_path):
    make.devkit(tmp_path, x=SCENE)
    make.images(tmp_path / "JPEGImages", OTHER)
    expect((tmp_path / "Annotations").rename(tmp_path / "train_xml"), notes={"unlisted": 2})


def test_two_label_files_for_one_image_are_refused(tmp_path):
    make.devkit(tmp_path, train=SCENE)
    shutil.rmtree(tmp_path / "ImageSets")
    shutil.copytree(tmp_path / "Annotations", tmp_path / "labels")
    refused(tmp_path, tmp_path / "Annotations/a.xml", tmp_path / "labels/a.xml", "both label")


@pytest.mark.parametrize(
    "xml",
    [
        f"{box(16, 21, 45, 30)}<attributes><attribute><name>occluded</name><value>5</value>"
        "</attribute><attribute><name>rotation</name><value>90.0</value></attribute></attributes>",
        "<robndbox><cx>30</cx><cy>25</cy><w>30</w><h>10</h><angle>1.57079633</angle></robndbox>",
    ],
)
def test_a_rotated_box_becomes_its_bounds(xml, tmp_path):
    with_object(tmp_path, f"<name>x</name>{xml}")
    expect(tmp_path, {"a": [("x", 25, 10, 35, 40)]}, repairs={"shape_to_box": 1})
