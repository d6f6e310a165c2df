import shutil
from dataclasses import replace

import numpy as np
import pytest

from detect.data import Samples, read
from detect.errors import UserError
from tests.data import make
from tests.data.make import OTHER, SCENE, scene_of


def samples_of(scene, classes=("cat", "dog")):
    boxes = [[box for _, *box in objects] for objects in scene.values()]
    labels = [[classes.index(name) for name, *_ in objects] for objects in scene.values()]
    return Samples.from_lists(classes, list(scene), None, [(50, 80)] * len(scene), boxes, labels)


@pytest.mark.parametrize("rows", [[], [3], [2, 0], [1, 1, 3, 0], [True, False, False, True]])
def test_take(rows):
    scene = {"empty": [], **SCENE}
    stems = np.array(list(scene))[rows].tolist()
    taken = samples_of(scene).take(rows)
    assert taken.ids == stems
    assert scene_of(taken) == {stem: scene[stem] for stem in stems}
    assert len(taken.areas) == len(taken.crowd) == len(taken.boxes) == taken.offsets[-1]


def test_with_classes_matches_by_name_then_ignoring_case():
    samples = samples_of(SCENE, ("cat", "unused", "dog"))
    assert samples.with_classes(["Dog", "x", "cat", "Cat"]).labels.tolist() == [2, 0, 0, 2]
    with pytest.raises(UserError, match=r"'dog'.*Did you mean dogs"):
        samples.with_classes(["cat", "dogs"])
    with pytest.raises(UserError, match="'cat'"):
        samples.with_classes(["Cat", "CAT", "dog"])


def test_concatenate_joins_classes_by_name():
    labelled = Samples.from_lists(
        ["bird", "Dog"], ["x", "y"], None, [(9, 9)] * 2, [[], []], [[], []], [0, 1]
    )
    joined = Samples.concatenate([samples_of(SCENE), samples_of(OTHER, ("dog", "cat")), labelled])
    assert joined.classes == ("cat", "dog", "bird")
    assert scene_of(joined) == {**SCENE, **OTHER, "x": [], "y": []}
    assert joined.image_labels.tolist() == [-1] * 5 + [2, 1]


def test_from_lists_refuses_lists_that_do_not_match():
    with pytest.raises(UserError, match="as many labels"):
        Samples.from_lists(["x"], [1], None, [(9, 9)], [[(1, 2, 3, 4)]], [[]])


def test_the_digest_follows_the_content_and_not_the_folder(tmp_path):
    samples = read(make.voc(tmp_path / "here")).splits["all"]
    moved = read(shutil.copytree(tmp_path / "here", tmp_path / "there")).splits["all"]
    assert moved.digest() == samples.digest()
    (tmp_path / "there/a.jpg").write_bytes(b"another image")
    changed = [
        moved,
        samples.take([1, 0, 2]),
        replace(samples, boxes=samples.boxes + 0.01),
        replace(samples, difficult=~samples.difficult),
        replace(samples, classes=("dog", "cat")),
    ]
    assert len({other.digest() for other in [samples, *changed]}) == 6
