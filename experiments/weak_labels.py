"""Can YOLO9000 find five VOC classes of which it is given only picture labels?

    python experiments/weak_labels.py VOC_FOLDER WORKDIR [--only NAME] [--config.KEY=VALUE ...]

The folder has the devkit's layout, with train and test splits. A training picture that shows one
of the five loses all its boxes and keeps that label. Finished runs are not repeated.
"""

import argparse
import shutil
from pathlib import Path

import jax
import numpy as np
import optax
import yaml

import detect
from detect import data, settings
from detect.cli.arguments import split_overrides

WITHOUT_BOXES = ("bird", "bus", "cow", "motorbike", "sofa")
TREE = {
    "person": [],
    "animal": ["bird", {"pet": ["cat", "dog"]}, {"hoofed": ["cow", "horse", "sheep"]}],
    "vehicle": [
        "aeroplane",
        "boat",
        {"two-wheeler": ["bicycle", "motorbike"]},
        {"heavy": ["bus", "car", "train"]},
    ],
    "indoor": [
        "bottle",
        "pottedplant",
        "tvmonitor",
        {"furniture": ["chair", "diningtable", "sofa"]},
    ],
}


def sigmoid_log_probability(tree, logits, label):
    """One independent sigmoid for each class, in place of the tree."""
    wanted = jax.nn.one_hot(label, tree.size)
    return -optax.sigmoid_binary_cross_entropy(logits.astype("float32"), wanted).sum(axis=-1)


def prepare(source: Path, folder: Path) -> None:
    """Writes tree.yaml, boxes/ without the five classes in training, and labels/CLASS/."""
    if (folder / "tree.yaml").exists():
        return
    train = data.read(source).splits["train"]
    shutil.copytree(source, folder / "boxes", dirs_exist_ok=True, copy_function=shutil.copyfile)
    hidden = np.isin(train.labels, [train.classes.index(name) for name in WITHOUT_BOXES])
    kept = np.delete(np.array(train.ids), train.rows[hidden])
    (folder / "boxes/ImageSets/Main/train.txt").write_text("\n".join(kept), "utf-8")
    for row, label in zip(
        *(x[hidden & ~train.difficult] for x in (train.rows, train.labels)), strict=True
    ):
        (named := folder / "labels" / train.classes[label]).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(train.pictures[row], named / train.pictures[row].name)
    (folder / "tree.yaml").write_text(yaml.safe_dump(TREE), "utf-8")


def variants(source: Path, folder: Path) -> dict[str, dict]:
    control = {"data.sources": [folder / "boxes"], "data.tree": folder / "tree.yaml"}
    joint = control | {"data.label_sources": [folder / "labels"]}
    by_label = joint | {"loss.choose_by_parent": False}
    sigmoids = {
        "data.tree": None,
        "model.softmax": False,
        "loss.log_probability": {"fn": sigmoid_log_probability},
    }
    return {
        "tree": joint,
        "tree_slot_by_label": by_label,
        "sigmoids": by_label | sigmoids,
        "no_labels": control,
        "all_boxes": control | {"data.sources": [source]},
    }


if __name__ == "__main__":
    overrides, words = split_overrides()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("source", type=Path)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--only", help="run one variant")
    args = parser.parse_args(words)
    prepare(args.source, args.workdir / "data")

    print(
        f"{'variant':20} {'the five':>9} {'the rest':>9}", *(f"{name:>9}" for name in WITHOUT_BOXES)
    )
    for name, changes in variants(args.source, args.workdir / "data").items():
        if args.only in (None, name):
            changes |= {"train.steps": 4000} | settings.typed(overrides)
            scores = detect.train(
                "yolo9000_quick", workdir=args.workdir / name, overrides=changes
            ).scores
            five = [scores["per_class"].pop(name) for name in WITHOUT_BOXES]
            row = np.mean(five), np.mean(list(scores["per_class"].values())), *five
            print(f"{name:20}", *(f"{value:9.3f}" for value in row), flush=True)
