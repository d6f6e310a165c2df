import pytest

from detect.data import read
from tests.data import make
from tests.data.make import OTHER, SCENE, expect, refused

BOTH = {"train": SCENE, "val": OTHER}
NAMES = "names: [cat, dog]\n"
SPLITS = "train: images/train\nval: images/val\n"


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "images" / "set"  # Only the last `images` is swapped.
    for split, scene in BOTH.items():
        make.images(root / "images" / split, scene)
        make.yolo_labels(root / "labels" / split, scene)
    return root


def with_rows(folder, text):
    make.write(make.yolo(folder) / "b.txt", text)
    return folder


def test_tabs_exponents_decimal_commas_and_a_class_with_a_point(tmp_path):
    expect(with_rows(tmp_path, "1.0\t1.5e-1\t0,36  .25 6E-1"))


def test_polygons_are_decided_row_by_row(tmp_path):
    with_rows(tmp_path, "0 .1 .2 .5 .1 .25 .8\n1 .15 .36 .25 .6\n0 0 0 1 0 1 1 0 1 0 .5\n")
    objects = [("cat", 8, 5, 40, 40), *SCENE["b"], ("cat", 0, 0, 80, 50)]
    expect(tmp_path, {**SCENE, "b": objects}, repairs={"shape_to_box": 2})


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1 12 18 20 30", "in pixels"),
        ("1 .5 .5 .2 .2 .9", "confidence"),
        ("1 .5 .5 .2 .2 .5 .5 2", "keypoints"),
        ("1 .5 .5 .2 .2 .5 .5 2 .4 .4 1", "keypoints"),
        ("1 .5 .5 .2", "4 of the 5 values"),
        ("1,.5,.5,.2,.2", "spaces must separate"),
        ("dog .5 .5 .2 .2", "the class is 'dog'"),
        ("0.5 .5 .5 .2 .2", "an integer"),
        ("1 .5 nan .2 .2", "'nan'"),
        ("2 .5 .5 .2 .2", "class 2 is not among the 2 listed"),
    ],
)
def test_other_layouts_are_refused(row, cause, tmp_path):
    refused(with_rows(tmp_path, f"\n{row}\n"), "b.txt, line 2", cause)


def test_an_unlisted_index_is_left_out_of_a_subset(tmp_path):
    with_rows(tmp_path, "2 .5 .5 .2 .2")
    expect(tmp_path, {**SCENE, "b": []}, repairs={"other_class": 1}, classes=["cat", "dog"])


def test_without_names_classes_are_numbers(tmp_path):
    (with_rows(tmp_path, "10 .5 .5 .2 .2\n2 .5 .5 .2 .2") / "_darknet.labels").unlink()
    dataset = read(tmp_path)
    assert dataset.classes == ("0", "1", "2", "10")
    assert dataset.findings.notes == {"unnamed_classes": 4}


def test_the_class_list_of_a_neighbouring_data_set_is_not_taken(tmp_path):
    (make.yolo(tmp_path / "set") / "_darknet.labels").rename(tmp_path / "other.names")
    assert read(tmp_path / "set").classes == ("0", "1")


def test_each_folder_follows_its_own_class_list(root):
    make.write(root / "labels/train/classes.txt", "cat\ndog\n")
    make.write(root / "labels/val/classes.txt", "dog\ncat\n")
    make.yolo_labels(root / "labels/val", OTHER, ["dog", "cat"])
    assert make.scenes_of(read(root)) == BOTH
    expect(root / "labels/val", OTHER)
    make.write(root / "labels/val/obj.names", "cat\ndog\n")
    refused(root, "classes.txt", "obj.names", "different classes")


@pytest.mark.parametrize(
    "text",
    [
        NAMES + SPLITS + "nc: 2\ntest:\n",
        "names:\n  1: dog\n  0: cat\n" + SPLITS,
        NAMES + "path: images\ntrain: train\nval: [val]\n",
        NAMES + "train: train.txt\nval: images\\val\\\n",
        NAMES,
    ],
)
def test_forms_of_data_yaml(text, root, monkeypatch):
    make.write(root / "images.txt", "not a list\n")
    if "train.txt" in text:
        make.write(root / "train.txt", "".join(f"./images/train/{stem}.jpg\n" for stem in SCENE))
    make.write(root / "data.yaml", text)
    monkeypatch.chdir(root.parent)
    for source in ("set", "set/data.yaml"):
        dataset = read(source)
        assert (make.scenes_of(dataset), dataset.classes) == (BOTH, ("cat", "dog"))
        assert not dataset.findings.counts


def test_names_stay_text(root):
    path = make.write(root / "data.yaml", f"names: [no, on, 010, 1.50, null]\n{SPLITS}")
    assert read(path).classes == ("no", "on", "010", "1.50", "null")


@pytest.mark.parametrize(
    "splits",
    [
        "train: ../images/train\nval: ../images/val\ntest: ../images/test\n",
        "train: /content/drive/images/train\nval: C:\\Users\\me\\images\\val\n",
        "path: ../datasets/pets\n" + SPLITS,
    ],
)
def test_paths_from_elsewhere_are_found_beside_the_file(splits, root):
    dataset = read(make.write(root / "data.yaml", NAMES + splits))
    assert make.scenes_of(dataset) == BOTH
    assert dataset.findings.repairs == {"moved_path": 2}


def test_a_path_with_no_match_or_two_is_refused(root):
    path = make.write(root / "data.yaml", f"{NAMES}train: ../train/images\n")
    refused(path, "data.yaml, train", root.parent / "train/images", root / "train/images")
    make.write(path, f"{NAMES}train: /gone/images/train\n")
    (root / "train").mkdir()
    refused(path, "several paths match", root / "images/train", root / "train")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (NAMES + "nc: 3\n", "nc is 3, but there are 2 names"),
        ("names: cat, dog\n", "names must be a list"),
        ("names: [cat, dog\n", "broken YAML"),
        (NAMES + "kpt_shape: [17, 3]\n", "keypoints"),
    ],
)
def test_a_wrong_data_yaml_is_refused(text, cause, root):
    make.write(root / "data.yaml", text + SPLITS)
    refused(root, "data.yaml", cause)


def test_nothing_in_data_yaml_is_run(root):
    marker = root / "ran"
    script = f"download: |\n  open({str(marker)!r}, 'w')\n"
    tag = f"x: !!python/object/apply:os.mkdir [{str(marker)!r}]\n"
    assert (
        make.scenes_of(read(make.write(root / "data.yaml", NAMES + SPLITS + script + tag))) == BOTH
    )
    assert not marker.exists()


def test_gaps_in_the_splits_of_a_data_yaml(root):
    path = make.write(root / "data.yaml", NAMES + SPLITS)
    (root / "images/train/a.jpg").unlink()
    (root / "labels/train/b.txt").unlink()
    dataset = read(path)
    assert make.scene_of(dataset.splits["train"]) == {"b": [], "c": SCENE["c"]}
    assert dataset.findings.counts == {"missing_picture": 1, "no_label_file": 1}
    (root / "labels/val").rename(root / "labels/elsewhere")
    refused(path, "val has no label files", root / "labels/val")
    for stem in OTHER:
        (root / f"images/val/{stem}.jpg").unlink()
    refused(path, "val has no images", root / "images/val")


def test_one_folder_may_serve_two_splits(root):
    make.write(root / "labels/train/b.txt", "1 .5 .5 1.1 .5")
    dataset = read(make.write(root / "data.yaml", f"{NAMES}train: images/train\nval: images/train"))
    assert dataset.splits["train"].ids == dataset.splits["val"].ids == ["a", "b", "c"]
    assert dataset.findings.repairs == {"clipped_box": 1}


def test_darknet_lists_with_and_without_a_data_file(tmp_path):
    make.images(tmp_path / "obj", {**SCENE, **OTHER})
    make.yolo_labels(tmp_path / "obj", {**SCENE, **OTHER})
    make.write(tmp_path / "obj.names", "cat\ndog\n")
    make.write(tmp_path / "train.txt", "".join(f"data/obj/{stem}.jpg\n" for stem in "abcz"))
    make.write(tmp_path / "valid.txt", "".join(f"/home/me/obj/{stem}.jpg\n" for stem in OTHER))
    assert make.scenes_of(read(tmp_path)) == {"train": SCENE, "valid": OTHER}
    expect(tmp_path / "valid.txt", OTHER, repairs={"moved_path": 1})
    text = "classes = 2\ntrain = data/train.txt\nvalid=valid.txt\nnames = data/obj.names\n"
    dataset = read(make.write(tmp_path / "obj.data", text))
    assert make.scenes_of(dataset) == {"train": SCENE, "valid": OTHER}
    assert dataset.findings.repairs == {"missing_picture": 1, "moved_path": 4}


def test_roboflow_puts_images_and_labels_inside_each_split(tmp_path):
    for split, scene in {"train": SCENE, "valid": OTHER}.items():
        make.images(tmp_path / split / "images", scene)
        make.yolo_labels(tmp_path / split / "labels", scene)
    make.write(tmp_path / "data.yaml", f"train: ../train/images\nval: ../valid/images\n{NAMES}")
    assert make.scenes_of(read(tmp_path)) == BOTH
    expect(tmp_path / "valid", OTHER)


def test_keypoints_are_refused_from_below_their_data_yaml(root):
    make.write(root / "data.yaml", f"{NAMES}kpt_shape: [2, 2]\n")
    refused(root / "labels/val", "data.yaml", "keypoints")


def test_a_split_may_list_its_images(root):
    text = f"{NAMES}train:\n  - images/train/a.jpg\n  - images/train/c.jpg\nval: images/val\n"
    dataset = read(make.write(root / "data.yaml", text))
    assert make.scenes_of(dataset) == {"train": {"a": SCENE["a"], "c": SCENE["c"]}, "val": OTHER}


def test_an_export_takes_its_own_folders_over_those_of_an_older_one(tmp_path):
    for folder, scene in {tmp_path: OTHER, tmp_path / "newer": SCENE}.items():
        make.images(folder / "train/images", scene)
        make.yolo_labels(folder / "train/labels", scene)
    make.write(tmp_path / "newer/data.yaml", f"train: ../train/images\n{NAMES}")
    assert make.scenes_of(read(tmp_path / "newer")) == {"train": SCENE}


def test_repeated_names_leave_the_ids_of_later_classes_alone(tmp_path):
    make.images(tmp_path, SCENE)
    make.yolo_labels(tmp_path, SCENE, ["-", "-", "cat", "dog"])
    make.write(tmp_path / "obj.names", "-\n-\ncat\ndog\n")
    samples = expect(tmp_path).splits["all"]
    assert samples.classes == ("-", "cat", "dog")
    assert samples.category_ids == {"-": 1, "cat": 3, "dog": 4}


@pytest.mark.parametrize("source", ["", "data.yaml"])
def test_a_folder_that_data_yaml_omits_is_counted(source, root):
    make.images(root / "images/train_night", OTHER)
    make.yolo_labels(root / "labels/train_night", OTHER)
    make.write(root / "data.yaml", NAMES + SPLITS)
    dataset = read(root / source)
    assert (make.scenes_of(dataset), dataset.findings.counts) == (BOTH, {"unlisted": 2})
    assert "train_night" in dataset.findings.examples["unlisted"][0]
