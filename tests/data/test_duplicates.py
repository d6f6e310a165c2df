"""Near-duplicates are told by their pixels, and kept on one side of every split."""

import dataclasses
import shutil

import cv2
import numpy as np
import pytest

from detect.data import Dataset, Samples, check, choose_splits, decode, duplicates, read, synthetic
from detect.data.duplicates import Fingerprints, find_copies
from detect.data.holdout import select
from detect.data.splits import given_splits

SIZE = 128


@dataclasses.dataclass(frozen=True)
class Jpeg:
    content: bytes

    def read_bytes(self):
        return self.content


def scenes(name, count):
    """(pixels, boxes) of unrelated drawn images."""
    drawn = synthetic.draw_samples(name, count)
    return [
        (
            cv2.resize(decode(one.pictures[0]), (SIZE, SIZE)),
            one.boxes * SIZE / np.tile(one.sizes[0, ::-1], 2),
        )
        for one in (drawn.take([row]) for row in range(count))
    ]


def as_samples(items, ids=None):
    files = [Jpeg(cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes()) for pixels, _ in items]
    boxes = [np.clip(boxes, 0, SIZE) for _, boxes in items]
    sizes, labels = [(SIZE, SIZE)] * len(items), [[0] * len(x) for x in boxes]
    return Samples.from_lists(["a"], ids or range(len(items)), files, sizes, boxes, labels)


def warped(scene, angle=0, zoom=1, shift=0):
    matrix = cv2.getRotationMatrix2D((SIZE / 2, SIZE / 2), angle, zoom)
    matrix[:, 2] += shift
    pixels = cv2.warpAffine(scene[0], matrix, (SIZE, SIZE), borderMode=cv2.BORDER_REFLECT)
    return pixels, scene[1] + shift


def noisy(scene):
    noise = np.random.default_rng(0).normal(0, 10, scene[0].shape)
    return np.uint8(np.clip(scene[0] + noise, 0, 255)), scene[1]


def dataset(**splits):
    return Dataset(("a",), splits)


CHANGES = {
    "mirrored": lambda x: (
        x[0][:, ::-1],
        SIZE - x[1][:, [2, 3, 0, 1]] * (1, -1, 1, -1) - (0, SIZE) * 2,
    ),
    "mirrored, with stale boxes": lambda x: (x[0][::-1], x[1]),
    "turned": lambda x: (np.rot90(x[0]), x[1]),
    "darker": lambda x: (np.uint8(0.6 * x[0]), x[1]),
    "noisy": noisy,
    "shifted": lambda x: warped(x, shift=5),
    "zoomed": lambda x: warped(x, zoom=1.1),
    "rotated": lambda x: warped(x, angle=6),
}


@pytest.fixture(scope="module")
def originals():
    return scenes("originals", 60)


@pytest.mark.parametrize("change", CHANGES)
def test_an_augmented_copy_finds_its_original_and_a_stranger_finds_none(change, originals):
    queries = [*map(CHANGES[change], originals[:20]), *scenes("strangers", 20)]
    twins = find_copies(*(Fingerprints.of(as_samples(x)) for x in (queries, originals)))
    assert twins.tolist() == [*range(20), *[-1] * 20]


def test_a_large_set_is_searched_in_windows(originals, monkeypatch):
    monkeypatch.setattr(duplicates, "MAX_COMPARED", 20)
    monkeypatch.setattr(duplicates, "BLOCK", 4)
    copies = [*map(CHANGES["turned"], originals)]
    twins = find_copies(*(Fingerprints.of(as_samples(x)) for x in (copies, originals)))
    assert twins.tolist() == list(range(60))


def test_a_fixed_camera_with_other_objects_is_no_duplicate(originals):
    def with_object(x, y):
        pixels = originals[0][0].copy()
        pixels[y : y + 10, x : x + 10] = 255
        return pixels, np.array([[x, y, x + 10, y + 10]])

    frames = [with_object(x, y) for x, y in ((20, 20), (22, 21), (90, 30), (40, 95))]
    groups = duplicates.group_copies(Fingerprints.of(as_samples(frames)), [None] * 4)
    assert groups[0] == groups[1] and len(set(groups)) == 3


@pytest.mark.parametrize("seed", range(3))
def test_the_frames_of_a_clip_stay_on_one_side_whatever_they_are_called(seed, originals):
    frames = [noisy(warped(scene, shift=2 * t)) for scene in originals[:10] for t in range(6)]
    order = np.random.default_rng(seed).permutation(60).tolist()
    splits = choose_splits([dataset(all=as_samples([frames[i] for i in order], order))], seed=seed)
    train, held = ({id_ // 6 for id_ in part.ids} for part in splits.parts[:2])
    assert not train & held and len(splits.train) + len(splits.validation) == 60
    assert len(splits.validation) in (6, 12)


def test_one_long_video_is_cut_and_training_gives_up_the_frames_at_the_cut(originals):
    strip = np.hstack([pixels for pixels, _ in originals[:5]])
    frames = [(strip[:, x : x + SIZE], originals[0][1]) for x in range(0, 400, 4)]
    splits = choose_splits([dataset(all=as_samples(frames))])
    distances = np.abs(np.subtract.outer(splits.train.ids, splits.validation.ids))
    assert len(splits.validation) == 15 and len(splits.train) > 40 and distances.min() > 1


def test_renaming_and_adding_images_keeps_the_holdout(originals):
    def held_out(items, ids):
        validation = choose_splits([dataset(all=as_samples(items, ids))]).validation
        return {file.content for file in validation.pictures}

    first = held_out(originals[:54], range(54))
    assert held_out(originals[:54][::-1], range(100, 154)) == first
    assert len(held_out(originals, range(60)) & first) >= len(first) - 2


def test_training_gives_way_to_given_splits_and_check_counts_the_overlap(originals):
    validation = [*originals[40:45], *map(noisy, originals[:3])]
    source = dataset(train=as_samples(originals[:30]), val=as_samples(validation))
    splits = choose_splits([source])
    assert splits.train.ids == list(range(3, 30)) and len(splits.validation) == 8
    assert [overlap["images"] for overlap in check(source)["overlap"]] == [3]


@pytest.mark.parametrize("twin", ["val", "test"])
def test_one_folder_as_two_splits_has_a_share_held_out(twin, originals):
    same = as_samples(originals[:20])
    splits = choose_splits([dataset(train=same, **{twin: same})])
    assert sorted([*splits.train.ids, *splits.validation.ids]) == list(range(20))
    assert len(splits.validation) == 3 and splits.test is None


def test_a_test_split_that_is_the_validation_split_is_not_reported_as_a_test(originals):
    scored = as_samples(originals[50:])
    splits = choose_splits([dataset(train=as_samples(originals[:20]), val=scored, test=scored)])
    assert splits.test is None and len(splits.validation) == 10


def test_copies_of_a_single_image_give_no_score(originals):
    splits = choose_splits([dataset(all=as_samples(originals[:1] * 9))])
    assert len(splits.train) == 9 and splits.validation is None


def test_new_images_do_not_join_a_given_validation_split(originals):
    given = dataset(train=as_samples(originals[:20]), val=as_samples(originals[20:25]))
    splits = choose_splits([given, dataset(all=as_samples(originals[30:]))])
    assert (len(splits.train), len(splits.validation)) == (50, 5)


def test_what_a_starting_model_has_seen_is_neither_held_out_nor_scored(originals):
    source = dataset(
        train=as_samples(originals[:50]), test=as_samples(originals[50:], range(50, 60))
    )
    given, seen = given_splits([source]), Fingerprints.of(as_samples(originals[20:53]))
    selection = select(given, Fingerprints.of(given.pooled()), 0.15, 0, seen, needs_holdout=True)
    splits = given.apply(selection)
    assert 3 <= len(splits.validation) <= 7 and max(splits.validation.ids) < 20
    assert splits.test.ids == list(range(53, 60))


def test_splits_that_are_left_unused_are_named(originals):
    names = {"train": originals[:9], "train_night": originals[9:13], "val": originals[13:15]}
    source = dataset(**{name: as_samples(items) for name, items in names.items()})
    assert "Not used: train_night (4 images)." in choose_splits([source]).description


@pytest.mark.slow
@pytest.mark.parametrize("name", ["apples", "cards", "diagrams", "thermal"])
def test_real_images_that_only_look_alike_keep_their_holdout(name, reference_data, tmp_path):
    shutil.unpack_archive(reference_data / f"suite-{name}.tar.gz", tmp_path, filter="data")
    pool = Samples.concatenate(list(read(tmp_path / "suite" / name).splits.values()))
    splits = choose_splits([Dataset(pool.classes, {"all": pool})])
    assert 0.14 < len(splits.validation) / len(pool) < 0.16 and len(splits.train) > 0.82 * len(pool)
