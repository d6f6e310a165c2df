"""Files that lie among the data and are no part of it."""

import json

import pytest

from detect.data import inspect, read
from tests.data import make
from tests.data.make import OTHER, SCENE, expect, refused

every_format = pytest.mark.parametrize("write", make.FORMATS + make.MORE_FORMATS)

NEIGHBOURS = {
    "test notes.txt": "Déjà vu: à refaire\n".encode("cp1252"),
    "val todo.txt": b"look again at z.jpg\n",
    "train.log.txt": b"\0\1\2",
    "settings.json": b'{"theme": "dark", // a comment\n}',
    "train_stats.json": b"[1, 2, 3]",
    "pom.xml": b"<project><unclosed></project>",
    "train_log.csv": b"epoch,a,b,c,d\n1,2,3,4,5\n",
    "val_sources.csv": "image;auteur\na.jpg;Zoé\n".encode("cp1252"),
    "events.jsonl": b'{"step": 1}\n',
    "broken.yaml": b"names: [unclosed\n",
    "runs/one/metadata.yaml": b"names: [bus]\n",
    "runs/two/metadata.yaml": b"names: [van]\n",
    "via_project.json": b'{"_via_img_metadata": {}}',
    "captions/a.txt": b"2 pets on a sofa\n",
}


@every_format
def test_neighbours_never_stop_the_reading(write, tmp_path):
    write(tmp_path / "set")
    if write is make.imagefolder:  # With no list of its own, it would ask the models for names.
        make.write(tmp_path / "set/classes.txt", "cat\ndog\n")
    for name, content in NEIGHBOURS.items():
        make.write(tmp_path / "set" / name, "").write_bytes(content)
    assert make.scenes_of(read(tmp_path / "set")) == {"all": SCENE}


def test_nor_that_of_class_folders(tmp_path):
    for name in ("cat/a.jpg", "dog/b.jpg"):
        make.image(tmp_path / name)
    for name in ("settings.json", "pom.xml", "captions/a.txt", "train_log.csv"):
        make.write(tmp_path / name, "").write_bytes(NEIGHBOURS[name])
    assert read(tmp_path).classes == ("cat", "dog")
    make.write(tmp_path / "boxes.json", '{"images": [')
    refused(tmp_path, "boxes.json", "broken JSON")


@pytest.mark.parametrize("write", [make.voc, make.coco, make.yolo])
@pytest.mark.parametrize("original", [make.labelstudio, make.createml, make.retinanet])
def test_the_export_that_a_set_was_converted_from_gives_way(write, original, tmp_path):
    original(write(tmp_path), {"a": OTHER["d"]})
    expect(tmp_path, notes={"ignored_file": 1})
    prefix = "csv" if original is make.retinanet else original.__name__
    assert make.scenes_of(read(f"{prefix}:{tmp_path}")) == {"all": {"a": OTHER["d"]}}


def test_a_table_without_a_header_gives_way_to_one_with(tmp_path):
    make.write(make.csv(tmp_path) / "converted.csv", "a.jpg,1,2,3,4,cat\n")
    expect(tmp_path, notes={"ignored_file": 1})


@pytest.mark.parametrize("name", ["val.json", "more/_annotations.coco.json"])
def test_a_broken_file_is_refused_if_it_is_named_as_part_of_the_data(name, tmp_path):
    make.write(make.coco(tmp_path) / name, "")
    refused(tmp_path, tmp_path / name, "broken JSON")


def test_a_broken_label_is_refused_and_its_image_is_not_also_background(tmp_path):
    make.write(make.voc(tmp_path) / "a.xml", "<anno")
    report = inspect(tmp_path)
    assert (len(report["errors"]), report["notes"]) == (1, {})


def test_a_label_of_an_unknown_kind_does_not_make_its_image_background(tmp_path):
    make.write(make.voc(tmp_path) / "c.xml", "<doc><item/></doc>")
    scene = {"a": SCENE["a"], "b": SCENE["b"]}
    expect(tmp_path, scene, notes={"ignored_file": 1, "unmatched_label": 1})


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("via.json", {"a.jpg91": {"filename": "a.jpg", "size": 91, "regions": []}}, "VIA"),
        ("via.json", {"project": {}, "file": {}, "metadata": {}}, "VIA"),
        ("via.csv", "filename,file_size,region_id,region_shape_attributes\n", "VIA"),
        ("pets-export.json", {"name": "pets", "tags": [], "assets": {}}, "VoTT"),
        ("7f-asset.json", {"asset": {"name": "a.jpg"}, "regions": []}, "VoTT"),
        ("pets.vott", {"name": "pets", "tags": [], "assets": {}}, "VoTT"),
        ("faces_train_gt.txt", "0--Fair/a.jpg\n1\n4 5 9 9 0 0 0 0 0 0 \n", "WIDER FACE"),
    ],
)
def test_formats_that_are_not_read_are_named_and_not_taken_for_class_folders(
    name, content, format, tmp_path
):
    make.image(tmp_path / "0--Fair/a.jpg")
    make.image(tmp_path / "1--Race/b.jpg")
    make.write(tmp_path / name, content if isinstance(content, str) else json.dumps(content))
    for source in (tmp_path, tmp_path / name):
        refused(source, tmp_path / name, f"{format}'s format")
