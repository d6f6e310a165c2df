"""Random damage to each format ends in a right reading or a refusal, never in a crash."""

import json
import random
import re

import numpy as np
import pytest

from detect import UserError
from detect.data import check, read
from tests.data import make
from tests.data.make import SCENE

TRIES = 60
TOKENS = [
    *("", " ", "\n", ",", ";", '"', "<", "[", "{", "*a", "%", "\\", "\0", "é", "²", "../x"),
    *("0", "-1", "0.5", "1e999", "nan", "9" * 400, "null", "true", "[]", "{}"),
]
VALUES = [None, True, -1, 0.5, 1e300, 10**400, "", "x", "\0", [], [[]], [None], {}, {"x": {}}, [{}]]


def data_yaml(folder):
    make.yolo(folder / "pets")
    make.write(folder / "train.txt", "pets/a.jpg\npets/b.jpg\npets/c.jpg\n")
    make.write(folder / "data.yaml", "train: train.txt\nnc: 2\nnames:\n  0: cat\n  1: dog\n")
    return folder


def damage_bytes(data, rng):
    start = rng.randrange(len(data))
    end = start + rng.choice([0, 1, 5, len(data)])
    return data[:start] + rng.choice([b"", rng.randbytes(2), data[start:end] * 2]) + data[end:]


def damage_token(data, rng):
    parts = re.split(rb"([\w.]+)", data)
    parts[rng.randrange(len(parts))] = rng.choice(TOKENS).encode()
    return b"".join(parts)


def damage_value(data, rng):
    """Replaces or removes one value, and leaves the JSON sound."""

    def places(node):
        keys = node if isinstance(node, dict) else range(len(node))
        for key in keys:
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    is_lines = data.startswith(b'{"file_name"')
    documents = [json.loads(text) for text in (data.splitlines() if is_lines else [data])]
    node, key = rng.choice(list(places(documents)))
    node[key] = rng.choice(VALUES)
    if rng.random() < 0.2:
        del node[key]
    return "\n".join(map(json.dumps, documents)).encode()


@pytest.mark.parametrize("write", [*make.FORMATS, *make.MORE_FORMATS, data_yaml])
def test_random_damage(write, tmp_path):
    rng, outcomes = random.Random(write.__name__), set()
    files = [path for path in make.label_files(write(tmp_path)) if path.is_file()]
    for _ in range(TRIES):
        path = rng.choice(files)
        original = path.read_bytes()
        damages = [damage_bytes, damage_token] + [damage_value] * 2 * ("json" in path.suffix)
        path.write_bytes(damaged := rng.choice(damages)(original, rng))
        try:
            dataset = read(tmp_path)
        except UserError as error:
            assert str(tmp_path) in str(error), damaged
            outcomes.add("refused")
        else:
            assert_sound(dataset, path, damaged)
            outcomes.add("read")
        path.write_bytes(original)
    assert outcomes == {"read", "refused"}


def assert_sound(dataset, path, damaged):
    """Asserts that the boxes are usable, and that the damage has not spread to other images."""
    json.dumps(check(dataset, overlap=False), allow_nan=False)
    [samples] = dataset.splits.values()
    assert (samples.boxes[:, :2] >= 0).all() and (samples.boxes[:, 2:] <= (80, 50)).all(), damaged
    assert (samples.boxes[:, :2] < samples.boxes[:, 2:]).all(), damaged
    assert np.isfinite(samples.areas).all(), damaged
    scene = make.scene_of(samples)
    changed = {stem for stem in SCENE if scene.get(stem) != SCENE[stem]}
    if path.stem in SCENE:
        assert changed <= {path.stem}, damaged
    # An image may vanish only with a word in the report.
    assert scene.keys() == SCENE.keys() or dataset.findings.counts, damaged
