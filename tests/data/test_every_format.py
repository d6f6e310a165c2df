"""Behaviour that all formats share: text, paths, sizes, classes and boxes."""

import os
import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pytest

from detect.data import parsing, read
from detect.data.ingest import measuring, repair
from tests.data import make
from tests.data.make import OTHER, SCENE, expect, refused

every_format = pytest.mark.parametrize("write", make.FORMATS)
with_sizes = pytest.mark.parametrize("write", make.WITH_SIZES)
one_file_per_image = pytest.mark.parametrize("write", make.ONE_FILE_PER_IMAGE)

NON_ASCII = {"été": [("猫", 1, 2, 11, 12)], "b": [("狗", 3, 4, 13, 14)]}


def resave(folder, change):
    for path in make.label_files(folder):
        path.write_bytes(change(path.read_bytes().decode()))


@every_format
def test_a_clean_folder_reads_as_written_and_stays_unchanged(write, tmp_path):
    before = {path: path.read_bytes() for path in write(tmp_path).iterdir()}
    dataset = expect(tmp_path)
    assert (dataset.classes, dataset.format) == (("cat", "dog"), write.__name__)
    assert dataset.default_metric == ("coco" if write is make.coco else "voc")
    assert dataset.splits["all"].sizes.tolist() == [[50, 80]] * 3
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@every_format
@pytest.mark.parametrize("ending", ["\r\n", "\r", "\n\n", "  \n"])
def test_byte_order_mark_line_ends_blank_lines_and_trailing_spaces(write, ending, tmp_path):
    resave(write(tmp_path, NON_ASCII), lambda text: text.replace("\n", ending).encode("utf-8-sig"))
    expect(tmp_path, NON_ASCII)


def test_non_ascii_names_do_not_depend_on_the_locale(tmp_path):
    scene = {"a": NON_ASCII["b"]}
    folders = [str(write(tmp_path / write.__name__, scene)) for write in make.FORMATS]
    code = "import sys, detect.data as d; print(ascii({d.read(x).classes for x in sys.argv[1:]}))"
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output([sys.executable, "-c", code, *folders], env=ascii_only)
    assert printed.decode().strip() == ascii({("狗",)})


@pytest.mark.parametrize("write", [make.voc, make.cvat, make.coco, make.labelme])
def test_xml_and_json_may_be_utf_16(write, tmp_path):
    resave(write(tmp_path, NON_ASCII), lambda text: text.encode("utf-16"))
    expect(tmp_path, NON_ASCII)


@pytest.mark.parametrize("write", [make.voc, make.cvat])
def test_xml_may_declare_gbk(write, tmp_path):
    declaration = '<?xml version="1.0" encoding="GBK"?>\n'
    resave(write(tmp_path, NON_ASCII), lambda text: (declaration + text).encode("gbk"))
    expect(tmp_path, NON_ASCII)


@pytest.mark.parametrize("write", [make.voc, make.cvat, make.coco, make.labelme])
def test_undeclared_gbk_is_refused(write, tmp_path):
    resave(write(tmp_path, NON_ASCII), lambda text: text.encode("gbk"))
    refused(tmp_path, "line", "Save it as UTF-8")


@pytest.mark.parametrize("write", [make.yolo, make.csv])
def test_utf_16_without_its_byte_order_mark_is_refused(write, tmp_path):
    resave(write(tmp_path), lambda text: text.encode("utf-16-le"))
    refused(tmp_path, "Save it as UTF-8")


@pytest.mark.parametrize("write", [make.voc, make.cvat, make.coco, make.labelme])
def test_every_broken_file_is_named_with_its_line(write, tmp_path):
    resave(write(tmp_path), lambda text: text[:-20].encode())
    refused(tmp_path, "broken", *(f"{path}, line" for path in make.label_files(tmp_path)))


@every_format
def test_odd_names_of_files_and_folders(write, tmp_path, monkeypatch):
    scene = {"my images v1.2": SCENE["a"], "b [1].jpg.x": SCENE["b"]}
    write(tmp_path / "photos [v2]", scene)
    monkeypatch.chdir(tmp_path)
    expect("photos [v2]", scene)


@every_format
def test_suffixes_in_any_case_and_spelling(write, tmp_path):
    write(tmp_path)
    for path in make.label_files(tmp_path):
        path.rename(path.with_suffix(path.suffix.upper()))
    (tmp_path / "a.jpg").rename(tmp_path / "a.JPG")
    (tmp_path / "b.jpg").rename(tmp_path / "b.jpeg")
    assert make.scenes_of(read(tmp_path)) == {"all": SCENE}


@pytest.mark.parametrize("write", [make.coco, make.csv, make.cvat])
@pytest.mark.parametrize("folder", ["pics\\", "C:\\Users\\me\\pics\\", "/home/me/pics/"])
def test_tables_may_name_images_by_paths_from_another_machine(write, folder, tmp_path):
    [table] = make.label_files(write(tmp_path))
    escaped = folder.replace("\\", "\\\\") if write is make.coco else folder
    make.edit(table, "a.jpg", f"{escaped}a.jpg")
    make.image(tmp_path / "pics" / "a.jpg")
    (tmp_path / "a.jpg").unlink()
    expect(tmp_path)


@every_format
def test_decomposed_accents_still_match(write, tmp_path):
    write(tmp_path, NON_ASCII)
    (tmp_path / "été.jpg").rename(tmp_path / unicodedata.normalize("NFD", "été.jpg"))
    assert len(read(tmp_path).splits["all"]) == 2


@every_format
def test_stray_files_are_never_samples(write, tmp_path):
    write(tmp_path)
    for name in (".DS_Store", "._a.jpg", "._a.xml", "._a.txt", "Thumbs.db", "__MACOSX/a.xml"):
        make.write(tmp_path / name, "\0\5junk")
    make.write(tmp_path / "classes.txt", "cat\ndog\n")
    make.write(tmp_path / "README.roboflow.txt", "Exported on some day.\n")
    expect(tmp_path)


@every_format
def test_files_of_other_kinds_are_counted(write, tmp_path):
    make.write(write(tmp_path) / "runs/config.json", '{"seed": 1}')
    make.write(tmp_path / "runs/results.csv", "epoch,loss\n1,2\n")
    expect(tmp_path, notes={"ignored_file": 2})


@every_format
def test_a_few_labels_without_images_are_left_out(write, tmp_path):
    (write(tmp_path) / "b.jpg").unlink()
    dataset = expect(tmp_path, {"a": SCENE["a"], "c": SCENE["c"]}, repairs={"missing_picture": 1})
    assert "b." in dataset.findings.examples["missing_picture"][0]


@every_format
def test_mostly_missing_images_are_refused_until_their_folder_is_given(write, tmp_path):
    labels, elsewhere = write(tmp_path / "x/y/set"), tmp_path / "far"
    shutil.copytree(labels, elsewhere)
    for stem in "ab":
        (labels / f"{stem}.jpg").unlink()
    refused(labels, "2 of the 3", f"under and beside {labels}", "--images")
    expect(labels, images=elsewhere)


@one_file_per_image
def test_empty_labels_and_missing_label_files_are_background_counted_separately(write, tmp_path):
    write(tmp_path, {**SCENE, "empty": []})
    make.images(tmp_path, ["none", "zero"])
    make.label_files(tmp_path)[-1].with_stem("zero").touch()
    scene = {**SCENE, "empty": [], "none": [], "zero": []}
    expect(tmp_path, scene, notes={"empty_labels": 2, "no_label_file": 1})


@pytest.mark.parametrize("write", [make.coco, make.csv, make.cvat])
def test_an_image_that_a_table_omits_is_not_taken_for_background(write, tmp_path):
    make.image(write(tmp_path, {**SCENE, "empty": []}) / "omitted.jpg")
    expect(tmp_path, {**SCENE, "empty": []}, notes={"empty_labels": 1, "unlisted": 1})


@every_format
def test_split_folders_as_roboflow_exports_them(write, tmp_path):
    scenes = {"train": SCENE, "valid": OTHER, "test": {"a": OTHER["d"]}}
    for split, scene in scenes.items():
        write(tmp_path / split, scene)
    make.write(tmp_path / "README.dataset.txt", "# A data set\n")
    dataset = read(tmp_path)
    assert make.scenes_of(dataset) == scenes
    assert not dataset.findings.counts
    assert dataset.splits["test"].pictures == [tmp_path / "test/a.jpg"]
    assert {samples.classes for samples in dataset.splits.values()} == {("cat", "dog")}


@every_format
def test_a_label_never_takes_the_image_of_another_split(write, tmp_path):
    write(tmp_path / "train")
    write(tmp_path / "val")
    (tmp_path / "train/a.jpg").unlink()
    if write in make.ONE_FILE_PER_IMAGE:
        next(path for path in make.label_files(tmp_path / "val") if path.stem == "a").unlink()
    assert list(make.scene_of(read(tmp_path).splits["train"])) == ["b", "c"]


@every_format
def test_a_split_without_labels_is_refused_unless_it_is_test(write, tmp_path):
    write(tmp_path / "train")
    make.images(tmp_path / "test", OTHER)
    dataset = read(tmp_path)
    assert (list(dataset.splits), dataset.findings.notes) == (["train"], {"unlabelled_split": 1})
    make.images(tmp_path / "valid", OTHER)
    refused(tmp_path, tmp_path / "valid", "no labels")


@pytest.mark.parametrize("write", [make.voc, make.coco, make.csv])
def test_a_split_without_images_is_refused(write, tmp_path):
    write(tmp_path / "train")
    for path in list(write(tmp_path / "valid", OTHER).glob("*.jpg")):
        path.unlink()
    refused(tmp_path, "2 of the 2 in the split valid", tmp_path)


@with_sizes
def test_images_are_optional_with_stated_sizes_and_no_pixels(write, tmp_path):
    for path in list(write(tmp_path / "set").glob("*.jpg")):
        path.unlink()
    samples = read(tmp_path / "set", pixels=False).splits["all"]
    assert samples.pictures is None
    assert list(make.scene_of(samples).values()) == list(SCENE.values())


@with_sizes
@pytest.mark.parametrize("width", ["0", "-1", "null"])
def test_an_invalid_size_is_taken_from_the_image(write, width, tmp_path):
    resave(write(tmp_path), lambda text: text.replace("80", width).encode())
    dataset = expect(tmp_path, repairs={"missing_size": 3})
    assert dataset.splits["all"].sizes.tolist() == [[50, 80]] * 3


@with_sizes
def test_a_size_mismatch_is_refused_rescaled_or_kept(write, tmp_path):
    make.image(write(tmp_path) / "b.jpg", (160, 150))
    refused(tmp_path, "80 x 50", "160 x 150", "--config.data.size_mismatch=rescale")
    rescaled = {**SCENE, "b": [("dog", 4, 9, 44, 99)]}
    expect(tmp_path, rescaled, repairs={"rescaled_boxes": 1}, size_mismatch="rescale")
    expect(tmp_path, repairs={"wrong_size": 1}, size_mismatch="keep")
    refused(tmp_path, "Did you mean rescale?", size_mismatch="rescaled")


@every_format
@pytest.mark.parametrize("name", ["7", "traffic light", "Größe"])
def test_one_class_of_any_name(write, name, tmp_path):
    scene = {"a": [(name, 1, 2, 11, 12)]}
    write(tmp_path, {"a": [(f" {name} ", 1, 2, 11, 12)]})
    assert expect(tmp_path, scene).classes == (name,)


@every_format
def test_names_that_look_the_same_are_one_class(write, tmp_path):
    names = ["café au lait", unicodedata.normalize("NFD", "café au\N{NO-BREAK SPACE}lait")]
    write(tmp_path, {"a": [(name, n, 2, 11, 12) for n, name in enumerate(names)]})
    assert read(tmp_path).classes == (names[0],)


@every_format
def test_names_that_differ_in_case_stay_separate_and_are_flagged(write, tmp_path):
    scene = {"a": [("Car", 1, 2, 11, 12), ("car", 3, 4, 13, 14)]}
    expect(write(tmp_path, scene), scene, notes={"similar_classes": 1})


@every_format
def test_a_subset_of_classes_keeps_the_spelling_asked_for(write, tmp_path):
    scene = {"a": [("Dog", 40, 10, 70, 45)], "b": [("Dog", 2, 3, 22, 33)], "c": []}
    repairs = {"class_case": 2, "other_class": 2}
    options = {"classes": ["bird", "Dog"], "notes": {"absent_class": 1}}
    assert expect(write(tmp_path), scene, repairs=repairs, **options).classes == ("bird", "Dog")
    refused(tmp_path, "Did you mean dog?", classes=["dogs"])


@every_format
def test_boxes_are_clipped_and_pruned(write, tmp_path):
    good, flat, outside = ("cat", 10, 5, 30, 25), ("cat", 9, 5, 9, 25), ("cat", 90, 5, 99, 25)
    objects = [good, ("dog", -4, 10, 84, 52), outside, good, ("dog", 10, 5, 30, 25)]
    repairs = {"clipped_box": 1, "outside_box": 1, "duplicate_box": 1}
    if write is not make.voc:  # VOC has no way to write an empty box.
        objects, repairs = [*objects, flat], {**repairs, "empty_box": 1}
    scene = {"a": [good, ("dog", 0, 10, 80, 50), ("dog", 10, 5, 30, 25)]}
    dataset = expect(write(tmp_path, {"a": objects}), scene, repairs=repairs)
    np.testing.assert_allclose(dataset.splits["all"].areas, [400, 3200, 400])


@pytest.mark.parametrize("write", [make.coco, make.yolo, make.csv, make.cvat])
def test_a_few_swapped_corners_are_repaired_and_many_are_refused(write, tmp_path):
    write(tmp_path, {**SCENE, "b": [("dog", 22, 33, 2, 3)]})
    expect(tmp_path, repairs={"swapped_corners": 1})
    write(tmp_path, {**SCENE, "b": [("dog", 40 + n, 30, 10, 10) for n in range(6)]})
    refused(tmp_path, "6 of all 9", "x, y, width, height")


@pytest.mark.parametrize("write", [make.coco, make.cvat, make.labelme])
def test_fractions_in_a_format_of_pixels_are_refused(write, tmp_path):
    refused(write(tmp_path, {"a": [("cat", 0.1, 0.2, 0.5, 0.75)]}), "probably fractions")


@with_sizes
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_stated_on_the_stored_pixels_rotate_with_them(write, orientation, tmp_path):
    make.image(write(tmp_path, {"b": SCENE["b"]}) / "b.jpg", orientation=orientation)
    rotated = {5: (3, 2, 33, 22), 6: (17, 2, 47, 22), 7: (17, 58, 47, 78), 8: (3, 58, 33, 78)}
    repairs = {"rotated_picture": 1, "rotated_boxes": 1}
    dataset = expect(tmp_path, {"b": [("dog", *rotated[orientation])]}, repairs=repairs)
    assert dataset.splits["all"].sizes.tolist() == [[80, 50]]


@every_format
@pytest.mark.parametrize(("size", "orientation"), [((50, 80), 6), ((80, 50), 3)])
def test_boxes_stated_on_the_upright_image_stay(write, size, orientation, tmp_path):
    make.image(write(tmp_path) / "b.jpg", size, orientation)
    expect(tmp_path, repairs={"rotated_picture": 1})


def test_broken_images_are_refused_together_or_skipped(tmp_path):
    make.voc(tmp_path, {**SCENE, **OTHER})
    (tmp_path / "a.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:-300])
    (tmp_path / "b.jpg").write_bytes(b"")
    (tmp_path / "c.jpg").write_bytes(b"<html>Not found</html>")
    refused(tmp_path, "3 problems", "a.jpg", "b.jpg", "c.jpg", "--config.data.skip_unreadable")
    expect(tmp_path, OTHER, repairs={"unreadable_picture": 3}, skip_unreadable=True)


@pytest.mark.parametrize("seconds", [0.0, 9.0])
def test_each_image_gets_its_own_size_with_and_without_threads(seconds, tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "_FAST_SECONDS", seconds)
    monkeypatch.setattr(measuring, "_CHUNK_SIZE", 12)
    for n in range(30):
        make.image(tmp_path / f"{n // 15}/{n:02}.png", (n + 1, 5))
    assert read(tmp_path).splits["all"].sizes[:, 1].tolist() == list(range(1, 31))


def test_several_formats_are_refused_with_the_ways_to_choose(tmp_path):
    make.yolo(make.voc(tmp_path))
    refused(tmp_path, "several formats", f"voc:{tmp_path}", f"yolo:{tmp_path}")
    refused(f"coco:{tmp_path}", "no coco annotations")
    assert expect(f"voc:{tmp_path}").format == "voc"
    assert expect(f"yolo:{tmp_path}").format == "yolo"


def test_sources_without_annotations(tmp_path):
    refused(tmp_path / "nowhere", tmp_path / "nowhere", "no such folder")
    make.images(tmp_path / "images", SCENE)
    refused(tmp_path, "no annotations")
    refused(make.write(tmp_path / "set.zip", ""), "unpack")
    refused(tmp_path / "images/a.jpg", "no boxes in a known format")
    refused(make.voc(tmp_path / "set"), "no such folder of images", images=tmp_path / "nowhere")


def test_limits_on_boxes_nesting_and_bytes(tmp_path, monkeypatch):
    refused(make.write(tmp_path / "deep.json", "[" * 200_000), "nested too deeply")
    refused(make.write(tmp_path / "deep.xml", "<a>" * 1000 + "</a>" * 1000), "depth")
    refused(make.write(tmp_path / "deep.yaml", "[" * 1000), "nested too deeply")
    with (tmp_path / "large.yaml").open("wb") as file:
        file.truncate(parsing.MAX_YAML_BYTES + 1)
    refused(tmp_path / "large.yaml", "limit of 16 MiB")
    monkeypatch.setattr(repair, "MAX_BOXES_PER_IMAGE", 1)
    refused(make.voc(tmp_path / "set"), "a.xml: 2 boxes", "limit of 1")


def test_importing_pulls_in_nothing_heavy():
    code = "import sys, detect.data, detect.metrics; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code]).decode().split()
    assert "detect.data" in modules
    assert not {"jax", "hotcoco", "tensorflow_datasets"}.intersection(modules)
