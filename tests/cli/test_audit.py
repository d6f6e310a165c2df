"""`detect audit`."""

import numpy as np
import pytest
from lxml import etree

import detect
from detect import data
from detect.data import synthetic
from detect.training import folds
from tests.helpers import TINY_FINETUNE, cli_json, flags, refusal, write_voc


def test_a_renamed_and_a_deleted_label_come_first(demo_model, tmp_path):
    folder, page = write_voc(tmp_path / "data", {"val": 12}), tmp_path / "audit.html"
    first, second = files = sorted((folder / "Annotations").iterdir())[:2]
    trees = [etree.parse(file) for file in files]
    name, deleted = trees[0].find("object/name"), trees[1].find("object")
    right, name.text = name.text, next(x for x in synthetic.CLASSES if x != name.text)
    trees[1].getroot().remove(deleted)
    for tree, file in zip(trees, files, strict=True):
        tree.write(file)

    records = cli_json("audit", demo_model, f"--data={folder}", f"--report={page}")

    top = {x["kind"]: x for x in records[:2]}
    assert top.keys() == {"wrong_class", "missing"}
    assert first.stem in top["wrong_class"]["image"] and second.stem in top["missing"]["image"]
    assert (top["wrong_class"]["label"], top["wrong_class"]["suggested_label"]) == (
        name.text,
        right,
    )
    assert top["missing"].keys() == {"image", "kind", "label", "box", "score"}
    assert (np.diff([x["score"] for x in records]) <= 0).all()
    assert all(x.stem.encode() in page.read_bytes() for x in files)


def test_mistakes_are_refused_before_any_work(demo_model, class_folders, tmp_path):
    (page := tmp_path / "mine.html").write_bytes(b"mine")
    assert "overwritten" in refusal("audit", "nowhere", f"--report={page}")
    assert "Name the data" in refusal("audit", demo_model)
    assert "needs data with boxes" in refusal("audit", demo_model, f"--data={class_folders}")


@pytest.mark.slow
def test_no_head_searches_an_image_that_it_has_learnt(photos, tmp_path, monkeypatch):
    cli_json("train", f"--data={photos}", f"--workdir={tmp_path}", *flags(TINY_FINETUNE))
    learnt, searched = [], []
    train, search = folds._Heads.train, folds._Heads.detect

    def spy_on_training(self, rows):
        learnt.append(set(rows.tolist()))
        return train(self, rows)

    def spy_on_searching(self, weights, row):
        assert row not in learnt[-1]
        searched.append(row)
        return search(self, weights, row)

    monkeypatch.setattr(folds._Heads, "train", spy_on_training)
    monkeypatch.setattr(folds._Heads, "detect", spy_on_searching)
    records = detect.audit(tmp_path, epochs=2)

    assert sorted(searched) == list(range(12)) and [*map(len, learnt)] == [14, 14]
    labels = sum(len(x.boxes) for x in data.read(photos).splits.values())
    assert sum(x["kind"] != "missing" for x in records) == labels
