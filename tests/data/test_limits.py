"""Small inputs that would take unbounded time or memory."""

import gzip
import tracemalloc

import pytest

from detect import UserError
from detect.data import inspect, parsing, read
from detect.data.trees import read_tree
from tests.data import make
from tests.data.make import OTHER, SCENE, expect, refused

ALIASES = "l0: &l0 [x]\n" + "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n}, ' * 9}]\n" for n in range(12))


def link(path, target):
    try:
        path.symlink_to(target, target_is_directory=True)
    except OSError:
        pytest.skip("This account may not make links.")


def test_folders_that_link_to_each_other_are_read_once(tmp_path):
    folders = [make.voc(tmp_path / f"f{n}", {f"i{n}": SCENE["a"]}) for n in range(12)]
    for folder in folders:
        for other in folders:
            link(folder / f"to_{other.name}", other)
    dataset = read(tmp_path)
    assert {path.parent for path in dataset.splits["all"].pictures} == set(folders)
    assert (len(dataset.splits["all"]), dataset.findings.notes) == (12, {"skipped_folder": 144})


@pytest.mark.parametrize("target", ["loop", ".", "..", "../.."])
def test_a_link_that_leads_nowhere_new_is_reported_and_its_folder_is_kept(target, tmp_path):
    make.voc(tmp_path / "neighbour", OTHER)
    link(make.voc(tmp_path / "set/train") / "loop", target)
    report = inspect(tmp_path / "set")
    assert (report["splits"]["train"]["images"], report["notes"]) == (3, {"skipped_folder": 1})
    assert str(tmp_path / "set/train/loop") in report["examples"]["skipped_folder"][0]


def test_a_link_may_serve_as_a_split_or_as_the_folder_of_images(tmp_path):
    link(tmp_path / "test", make.voc(tmp_path / "val"))
    assert make.scenes_of(read(tmp_path)) == {"val": SCENE, "test": SCENE}
    root = tmp_path / "yolo"
    make.images(root / "JPEGImages", SCENE)
    make.yolo_labels(root / "labels")
    link(root / "images", "JPEGImages")
    dataset = read(make.write(root / "data.yaml", "train: images\nnames: [cat, dog]\n").parent)
    assert make.scenes_of(dataset) == {"train": SCENE}
    assert "unlisted" not in dataset.findings.notes


def test_a_small_compressed_file_takes_little_memory_and_a_large_one_is_refused(tmp_path):
    (path := tmp_path / "boxes.csv.gz").write_bytes(gzip.compress(b"x" * 3 * 2**20))
    tracemalloc.start()
    try:
        assert len(parsing.read_bytes(path)) == 3 * 2**20
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
    with pytest.raises(UserError, match="limit of 2 MiB"):
        parsing.read_bytes(path, 2**21)


def test_unrelated_yaml_is_not_parsed(tmp_path, monkeypatch):
    make.write(make.yolo(tmp_path) / "api.yaml", "paths:\n  names: [get]\nfilenames: []\n")
    monkeypatch.setattr(parsing.yaml.BaseLoader, "get_single_node", pytest.fail)
    expect(tmp_path)


@pytest.mark.parametrize(
    "text",
    ["names: [ant, bee]", "# Pets\n---\n  nc: 2\n  'names': [ant, bee]", '{"names": [ant, bee]}'],
)
def test_a_config_of_any_name_is_still_found(text, tmp_path):
    (make.yolo(tmp_path) / "_darknet.labels").unlink()
    assert read(make.write(tmp_path / "pets.yaml", text).parent).classes == ("ant", "bee")


@pytest.mark.parametrize(
    ("text", "cause"), [(ALIASES, "aliases repeat"), ("a: &a [*a]\n", "contains itself")]
)
def test_aliases_that_explode_are_refused(text, cause, tmp_path):
    path = make.write(tmp_path / "data.yaml", text)
    refused(path, path, cause)
    with pytest.raises(UserError, match=cause):
        read_tree(path)


def test_ordinary_aliases_work(tmp_path):
    make.yolo(tmp_path / "pets")
    path = make.write(tmp_path / "data.yaml", "train: &all pets\nval: *all\n")
    assert make.scenes_of(read(path)) == {"train": SCENE, "val": SCENE}
