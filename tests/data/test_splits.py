from dataclasses import replace

import pytest

from detect.data import Dataset, Samples, choose_splits, evaluation_split, read, training_split
from detect.errors import UserError
from tests.data import make


def samples_of(ids, name="cat"):
    count = len(ids)
    return Samples.from_lists(
        [name], ids, None, [(9, 9)] * count, [[(1, 2, 3, 4)]] * count, [[0]] * count
    )


def dataset(name="cat", **splits):
    """Each letter of a split is one image."""
    return Dataset((name,), {split: samples_of(list(ids), name) for split, ids in splits.items()})


def letters(splits):
    parts = splits.train, splits.validation, splits.test
    return tuple(part and "".join(part.ids) for part in parts)


DEVKIT = dataset(train="ab", val="c", trainval="abc", test="d")
TFDS = dataset(train="ab", validation="c", test="d")
NO_TEST = dataset("dog", train="x", val="y", trainval="xy")


@pytest.mark.parametrize(
    ("sources", "options", "expected"),
    [
        ([DEVKIT], {}, ("ab", "c", "d")),
        ([dataset(train="a", valid="b")], {"val_split": "val"}, ("a", "b", None)),
        ([dataset(train="ab", test="d")], {}, ("ab", None, "d")),
        ([dataset(trainval="ab", test="d")], {}, ("ab", None, "d")),
        ([dataset(trainval="ab", test="d")], {"train_split": "train+val"}, ("ab", None, "d")),
        ([DEVKIT], {"val_split": "test"}, ("ab", None, "d")),
        ([DEVKIT], {"val_split": "val+test", "test_split": "none"}, ("ab", "c", "d")),
        ([DEVKIT], {"val_split": "none", "test_split": "none"}, ("ab", None, None)),
        ([DEVKIT], {"val_split": "none", "test_split": "val"}, ("ab", None, "c")),
        ([DEVKIT], {"train_split": "train+test"}, ("abd", "c", None)),
        ([DEVKIT, NO_TEST], {}, ("abx", "cy", "d")),
        ([DEVKIT, NO_TEST], {"train_split": "trainval"}, ("abcxy", None, "d")),
        ([TFDS, NO_TEST], {"train_split": "trainval"}, ("abcxy", None, "d")),
        (
            [NO_TEST, TFDS],
            {"train_split": "train+val", "test_split": "test"},
            ("xyabc", None, "d"),
        ),
        ([DEVKIT], {"validation": dataset(all="v")}, ("ab", "v", "d")),
        ([dataset(all="abc")], {"validation": NO_TEST}, ("abc", "y", None)),
        ([dataset(all="abc")], {"validation": dataset(test="t")}, ("abc", None, "t")),
        ([dataset(all="abc")], {"val_split": "none"}, ("abc", None, None)),
        ([dataset(all="abc")], {"holdout": 0.0}, ("abc", None, None)),
        ([dataset(all="a")], {}, ("a", None, None)),
    ],
)
def test_which_images_go_where(sources, options, expected):
    assert letters(choose_splits(sources, **options)) == expected


def test_all_parts_share_one_class_list_and_are_described():
    splits = choose_splits([TFDS], validation=replace(NO_TEST, source="more"))
    assert (
        splits.train.classes == splits.validation.classes == splits.test.classes == ("cat", "dog")
    )
    assert splits.validation.labels.tolist() == [1]
    assert "Training on train of the data (2 images)" in splits.description
    assert "validating on val of more" in splits.description


@pytest.mark.parametrize("name", ["all", "train"])
def test_unsplit_data_has_a_seeded_fraction_held_out(name):
    source = dataset(**{name: [str(n) for n in range(100)]})
    first, again, other = (choose_splits([source], seed=seed) for seed in (0, 0, 1))
    assert (len(first.train), len(first.validation)) == (85, 15)
    assert sorted([*first.train.ids, *first.validation.ids]) == sorted(source.splits[name].ids)
    assert first.validation.ids == again.validation.ids != other.validation.ids
    assert "15%" in first.description


def test_copies_of_one_image_stay_on_one_side():
    source = dataset(all=[f"p{n}_jpg.rf.{copy}f{n}" for n in range(20) for copy in "abc"])
    splits = choose_splits([source])
    train, held = ({id_.split(".")[0] for id_ in s.ids} for s in (splits.train, splits.validation))
    assert (len(train), len(held), len(splits.validation)) == (17, 3, 9)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (DEVKIT, {"train_split": "trian"}, "Did you mean train"),
        (NO_TEST, {"test_split": "test"}, "No labelled split"),
        (dataset(train="a", test="b"), {"val_split": "val"}, "'val'"),
        (dataset(test="a"), {}, "only a test split"),
        (dataset(day="a", night="b"), {}, "day, night"),
        (DEVKIT, {"holdout": 1.0}, "data.holdout"),
    ],
)
def test_impossible_choices_are_refused(source, options, cause):
    with pytest.raises(UserError, match=cause):
        choose_splits([source], **options)


def test_training_gives_up_what_it_is_validated_on(tmp_path):
    source = read(make.devkit(tmp_path, train=make.SCENE, val=make.OTHER))
    splits = choose_splits([source], train_split="trainval", val_split="val")
    assert "Training gives up 2 images" in splits.description
    assert not {*splits.train.ids} & {*splits.validation.ids}
    assert "gives up" not in choose_splits([source]).description


@pytest.mark.parametrize("column", ["crowd", "difficult"])
def test_training_needs_a_box_that_is_not_ignored(column):
    samples = samples_of(["a", "b"])
    samples = replace(samples, **{column: ~samples.crowd})
    with pytest.raises(UserError, match="only crowd regions and difficult boxes"):
        choose_splits([Dataset(samples.classes, {"all": samples})])


@pytest.mark.parametrize(
    ("choose", "source", "name", "expected"),
    [
        (evaluation_split, DEVKIT, None, ("test", "d")),
        (evaluation_split, NO_TEST, None, ("val", "y")),
        (evaluation_split, dataset(all="ab"), None, ("all", "ab")),
        (evaluation_split, TFDS, "val+test", ("validation+test", "cd")),
        (training_split, DEVKIT, None, ("train", "ab")),
        (training_split, TFDS, "trainval", ("train+validation", "abc")),
    ],
)
def test_one_split_for_a_command(choose, source, name, expected):
    chosen, samples = choose(source, name)
    assert (chosen, "".join(samples.ids)) == expected


def test_split_data_can_have_a_fraction_of_its_training_images_held_out():
    source = dataset(train="abcdef", val="gh", test="i")
    options = {"val_split": "holdout", "holdout": 0.25, "train_split": "train+val"}
    train, held, test = letters(choose_splits([source], **options))
    assert (len(held), sorted(train + held), test) == (2, list("abcdefgh"), "i")
    named_holdout = dataset(train="ab", holdout="c")
    assert letters(choose_splits([named_holdout], val_split="holdout")) == ("ab", "c", None)
    with pytest.raises(UserError, match="above 0"):
        choose_splits([source], val_split="holdout", holdout=0)
