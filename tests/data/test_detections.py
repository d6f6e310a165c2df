import json
import random
import re
from dataclasses import replace

import numpy as np
import pytest

from detect.data import Results, Samples, format_detections, read_detections
from detect.errors import UserError
from detect.metrics import score
from tests.data import make
from tests.helpers import cli_json, refusal

TRUTH = replace(
    Samples.from_lists(
        ["dog", "hot_dog", "a/b"], ["my pic", 7], None, [(9, 9)] * 2, [[], []], [[], []]
    ),
    category_ids={"dog": 18, "hot_dog": 58, "left out": 60},
)
BOXES = np.array([[0, 1, 5.5, 6], [2, 2, 4, 8], [1, 1, 2, 2]])
RESULTS = Results(np.array([1, 0, 1]), BOXES, np.array([0.25, 1e-7, 0.9]), np.array([0, 1, 2]))


def write_detections(path, results, truth, format):
    for name, content in format_detections(results, truth, format).items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)


def by_label(results):
    return sorted(zip(*(column.tolist() for column in results[::-1]), strict=True))


@pytest.mark.parametrize(("format", "name"), [("voc", "out"), ("coco", "out/results.json")])
@pytest.mark.parametrize("count", [0, 3])
def test_round_trip(format, name, count, tmp_path):
    results = Results(*(column[:count] for column in RESULTS))
    write_detections(tmp_path / name, results, TRUTH, format)
    assert by_label(read_detections(tmp_path / name, TRUTH)) == by_label(results)


def test_voc_files_count_pixels_from_one(tmp_path):
    write_detections(tmp_path, RESULTS, TRUTH, "voc")
    assert (
        tmp_path / "comp4_det_test_dog.txt"
    ).read_bytes().split() == b"7 0.25 1.0 2.0 5.5 6.0".split()
    alone = read_detections(tmp_path / "comp4_det_test_hot_dog.txt", TRUTH)
    assert by_label(alone) == by_label(RESULTS)[1:2]


@pytest.mark.parametrize(
    "classes", [("a/b", "a-b", "a-b~1"), ("Dog", "dog", "DOG"), ("tube", "test_tube", "x")]
)
def test_every_class_gets_a_voc_file_of_its_own(classes, tmp_path):
    truth = replace(TRUTH, classes=classes)
    assert len({name.lower() for name in format_detections(RESULTS, truth, "voc")}) == 3
    write_detections(tmp_path, RESULTS, truth, "voc")
    assert by_label(read_detections(tmp_path, truth)) == by_label(RESULTS)


def test_coco_results_carry_the_original_ids(tmp_path):
    write_detections(
        tmp_path / "x.json", RESULTS, TRUTH.with_classes(["Dog", "x", "hot_dog"]), "coco"
    )
    first, second, third = json.loads((tmp_path / "x.json").read_bytes())
    assert first == {"image_id": 7, "category_id": 18, "bbox": [0, 1, 5.5, 5], "score": 0.25}
    assert (second["image_id"], second["category_id"], third["category_id"]) == ("my pic", 61, 58)


def coco_text(**changes):
    return json.dumps(
        [{"image_id": "7", "category_id": 18, "bbox": [1, 1, 2, 2], "score": 1} | changes]
    )


def test_detections_of_an_excluded_class_are_dropped(tmp_path):
    path = make.write(tmp_path / "x.json", coco_text(category_id=60))
    assert len(read_detections(path, TRUTH).rows) == 0
    assert read_detections(make.write(path, coco_text()), TRUTH).rows.tolist() == [1]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("dog.txt", "7.jpg .5 1 1 2 2\n8 .5 1 1 2 2", "line 2: the split has no image 8"),
        ("dog.txt", "7 1 1 2 2", "line 1: expected"),
        ("dog.txt", "7 nan 1 1 2 2", "the score is 'nan'"),
        ("cow.txt", "", "no result files"),
        ("x.json", "{}", "are a list"),
        ("x.json", coco_text(category_id=0), "detection 1: category 0"),
        ("x.json", coco_text(bbox=[1]), "a bbox of four"),
    ],
)
def test_invalid_detections_are_refused(name, text, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        read_detections(make.write(tmp_path / name, text), TRUTH)


def scene(seed=0, classes=3, ids=range(1, 13), names=()):
    """Twelve images of 200 x 160, with three boxes each."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(20, 90, (12, 3, 2)).round()
    boxes = np.concatenate([corners, corners + rng.uniform(20, 60, (12, 3, 2)).round()], axis=-1)
    labels = rng.integers(0, classes, (12, 3))
    classes = [f"c{n}" for n in range(classes)]
    samples = Samples.from_lists(classes, ids, None, [(160, 200)] * 12, boxes, labels)
    return replace(samples, names=names)


def perfect(truth):
    results = Results(truth.rows, truth.boxes, np.linspace(1, 0.5, len(truth.rows)), truth.labels)
    return json.loads(format_detections(results, truth, "coco")[""])


def changed(records, **functions):
    """The records, with each given key set to what its function makes of the record."""
    return [record | {key: f(record) for key, f in functions.items()} for record in records]


@pytest.fixture
def map_of(tmp_path):
    def evaluate(records, truth, splits=None):
        path = make.write(tmp_path / "found.json", json.dumps(records))
        return score("voc", truth, read_detections(path, truth, splits))["map"]

    return evaluate


STEMS = [f"{n:06}" for n in range(12, 0, -1)]  # As numbers, each is the id of another image.
FILES = [f"{stem}.jpg" for stem in STEMS]


@pytest.mark.parametrize(
    "spell",
    [int, float, str, "{}.jpg".format, "{}.PNG".format, "C:\\data\\val\\{}.jpg".format],
    ids=["int", "float", "stem", "name", "converted", "path"],
)
@pytest.mark.parametrize("truth", [scene(ids=STEMS), scene(names=FILES)], ids=["stems", "numbers"])
def test_an_image_is_found_by_its_stem_or_name(spell, truth, map_of):
    records = perfect(scene())
    assert map_of(changed(records, image_id=lambda r: spell(STEMS[r["image_id"] - 1])), truth) == 1
    assert map_of(perfect(truth), truth) == 1


def test_a_name_is_found_under_an_ascii_locale(map_of):
    undecoded = [f"jetée {n}".encode().decode("ascii", "surrogateescape") for n in range(12)]
    assert map_of(perfect(scene(ids=[f"jetée {n}" for n in range(12)])), scene(ids=undecoded)) == 1


def test_a_file_name_outweighs_an_id(map_of):
    truth = scene(names=FILES)
    named = changed(perfect(truth), file_name=lambda r: FILES[r["image_id"] - 1])
    assert map_of(changed(named, image_id=lambda r: 1), truth) == 1
    assert map_of([{k: v for k, v in r.items() if k != "image_id"} for r in named], truth) == 1
    with pytest.raises(UserError, match=r"detection 1: the split has no image other\.jpg"):
        map_of(changed(named, file_name=lambda r: "other.jpg"), truth)


def test_folders_tell_images_of_one_name_apart(map_of):
    truth = scene(ids=[f"clip{n}/frame.jpg" for n in range(12)])
    records = perfect(truth)
    assert map_of(changed(records, image_id=lambda r: "/mnt/" + r["image_id"]), truth) == 1
    with pytest.raises(UserError, match="several images of the split fit frame"):
        map_of(changed(records, image_id=lambda r: "frame"), truth)


@pytest.mark.parametrize("skipped", [0, 3])
def test_image_ids_from_zero_are_refused_even_if_all_exist(skipped, map_of):
    records = changed(perfect(scene())[skipped:], image_id=lambda r: r["image_id"] - 1)
    with pytest.raises(UserError, match="image ids are one lower"):
        map_of(records, scene())


@pytest.mark.parametrize("ids", [range(1, 13), range(21, 33)], ids=["same_ids", "other_ids"])
def test_detections_of_another_split_are_refused(ids, map_of):
    splits = {"valid": scene(1, ids=ids), "test": scene()}
    assert map_of(perfect(splits["valid"]), splits["valid"], splits) == 1
    with pytest.raises(UserError, match="--split=valid"):
        map_of(perfect(splits["valid"]), splits["test"], splits)


def test_the_command_knows_the_names_and_splits_of_coco_data(tmp_path):
    make.coco(tmp_path / "set/test")
    make.coco(tmp_path / "set/valid", make.OTHER)
    command = "eval", f"--data={tmp_path / 'set'}", f"--detections={tmp_path / 'x.json'}"
    named = changed(make.coco_document()["annotations"], image_id=lambda r: "-abc"[r["image_id"]])
    make.write(tmp_path / "x.json", json.dumps(changed(named, score=lambda r: 1)))
    assert cli_json(*command)["map"] == pytest.approx(1)
    other = changed(make.coco_document(make.OTHER)["annotations"], score=lambda r: 1)
    make.write(tmp_path / "x.json", json.dumps(other))
    assert "--split=valid" in refusal(*command)


GAPS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
COCO_IDS = sorted(set(range(1, 91)) - set(GAPS))


@pytest.mark.parametrize(
    ("ours", "theirs", "cause"),
    [
        (range(1, 81), range(80), "in order from 0"),
        (range(80), range(1, 81), "in order from 1"),
        (COCO_IDS, range(1, 81), "80 classes in order from 1"),
        (COCO_IDS, range(80), "80 classes in order from 0"),
        (COCO_IDS, [n - 1 for n in COCO_IDS], "one lower"),
        (range(1, 81), COCO_IDS, "COCO's original"),
    ],
)
@pytest.mark.parametrize("all_exist", [False, True])
def test_another_numbering_of_the_categories_is_named(ours, theirs, cause, all_exist, map_of):
    truth = scene(classes=80)
    truth = replace(truth, labels=np.r_[0, 11, 79, truth.labels[3:]])
    truth = replace(truth, category_ids=dict(zip(truth.classes, ours, strict=True)))
    records = changed(perfect(truth), category_id=lambda r: theirs[ours.index(r["category_id"])])
    if all_exist:
        records = [record for record in records if record["category_id"] in ours]
    with pytest.raises(UserError, match=f"The category ids .*{cause}"):
        map_of(records, truth)


MISWRITTEN = {
    "fractions": lambda x, y, w, h: [x / 200, y / 160, w / 200, h / 160],
    "corners": lambda x, y, w, h: [x, y, x + w, y + h],
    "centre": lambda x, y, w, h: [x + w / 2, y + h / 2, w, h],
    "y before x": lambda x, y, w, h: [y, x, h, w],
}


@pytest.mark.parametrize("cause", MISWRITTEN)
@pytest.mark.parametrize("count", [1, 36])
def test_boxes_in_another_convention_are_refused(cause, count, map_of):
    records = changed(perfect(scene())[:count], bbox=lambda r: MISWRITTEN[cause](*r["bbox"]))
    with pytest.raises(UserError, match=cause):
        map_of(records, scene())


def test_corners_are_noticed_although_boxes_at_the_origin_fit_either_way(map_of):
    truth = scene()
    truth.boxes[::2, :2] = 0
    records = changed(perfect(truth), bbox=lambda r: MISWRITTEN["corners"](*r["bbox"]))
    with pytest.raises(UserError, match="corners"):
        map_of(records, truth)


@pytest.mark.parametrize(("scale", "cause"), [(1, "wrong convention"), (1 / 200, "fractions")])
def test_voc_rows_with_sizes_are_refused(scale, cause, tmp_path):
    rows = [[r["image_id"], 0.5, *(scale * n for n in r["bbox"])] for r in perfect(scene())]
    path = make.write(tmp_path / "c0.txt", "".join(" ".join(map(str, r)) + "\n" for r in rows))
    with pytest.raises(UserError, match=cause):
        read_detections(path, scene())


def test_poor_detections_score_low_and_are_not_refused(map_of):
    truth, rng = scene(), random.Random(0)
    splits, records = {"train": scene(1), "test": truth}, perfect(truth)
    for poor in (
        [],
        changed(records[:1], category_id=lambda r: r["category_id"] - 1 or 2),
        changed(records, category_id=lambda r: r["category_id"] % 3 + 1),
        changed(records, bbox=lambda r: [r["bbox"][0] + 70, *r["bbox"][1:]]),
        changed(records, bbox=lambda r: [rng.uniform(150, 185), rng.uniform(110, 145), 30, 30]),
        changed(records * 20, bbox=lambda r: [rng.uniform(0, 150) for _ in range(4)]),
        changed(records, image_id=lambda r: rng.randint(1, 12)),
    ):
        assert map_of(poor, truth, splits) < 0.1


ODD_TOKENS = (
    *("", "-1", "0", "1e999", "NaN", "null", "true", "[]", "{}", '"a/b"', "9" * 5000),
    *(" ", "\n", ",", "\0", "²", '"' + "9" * 5000 + '"'),
)


@pytest.mark.parametrize("format", ["voc", "coco"])
def test_damaged_files_give_scores_or_a_refusal(format, tmp_path):
    truth, rng, accepted = scene(names=FILES).take([0, 1]), random.Random(0), 0
    results = Results(truth.rows, truth.boxes, np.full(6, 0.5), truth.labels)
    name, content = max(format_detections(results, truth, format).items(), key=lambda x: len(x[1]))
    for _ in range(300):
        tokens = re.findall(r'[\w."]+|.', content.decode(), re.DOTALL)
        for _ in range(rng.randint(1, 2)):
            tokens[rng.randrange(len(tokens))] = rng.choice([*ODD_TOKENS, rng.choice(tokens)])
        path = make.write(tmp_path / (name or "found.json"), "".join(tokens))
        try:
            found = read_detections(path, truth)
        except UserError:
            continue
        assert 0 <= score("voc", truth, found)["map"] <= 1
        accepted += 1
    assert 0 < accepted < 300
