"""Can YOLO9000 find five VOC classes of which it is given only image labels?

The data has the devkit's layout, with train and test splits. A training image that shows one of
the five loses all its boxes and keeps that label.
"""

from statistics import fmean

import jax
import numpy as np
import optax
import yaml
from sizes import SHRUNK

from detect import data
from detect.cli.experiment import main
from detect.common import gcs, mirror
from detect.common.progress import track
from detect.common.text import markdown_table
from detect.data.parsing import walk
from detect.sweeps import Variant, spread

WITHOUT_BOXES = ("bird", "bus", "cow", "motorbike", "sofa")
TRAINING_LIST = "boxes/ImageSets/Main/train.txt"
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
    """Computes the log probability with an independent sigmoid for each class, and no tree."""
    one_hot = jax.nn.one_hot(label, tree.size)
    return -optax.sigmoid_binary_cross_entropy(logits.astype("float32"), one_hot).sum(axis=-1)


def prepare(args):
    """Writes tree.yaml, boxes/ without the five classes in training, and labels/CLASS/."""
    folder = gcs.path(args.workdir) / "data"
    if (folder / "tree.yaml").exists():
        return
    source = mirror.local(args.data)
    train = data.read(source).splits["train"]
    hidden = np.isin(train.labels, np.flatnonzero(np.isin(train.classes, WITHOUT_BOXES)))
    copies = {f"boxes/{file.relative_to(source).as_posix()}": file for file in walk(source)}
    copies.pop(TRAINING_LIST, None)
    for box in np.flatnonzero(hidden & ~train.difficult):
        image = train.pictures[train.rows[box]]
        copies[f"labels/{train.classes[train.labels[box]]}/{image.name}"] = image

    def write(name, content):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)

    for name, file in track(copies.items(), "Copying", len(copies)):
        write(name, file.read_bytes())
    write(TRAINING_LIST, "\n".join(np.delete(np.array(train.ids), train.rows[hidden])).encode())
    write("tree.yaml", yaml.safe_dump(TREE).encode())


def variants(args):
    folder = gcs.path(args.workdir) / "data"
    control = {"train.steps": 4000} | SHRUNK[args.size]
    control |= {"data.sources": [folder / "boxes"], "data.tree": folder / "tree.yaml"}
    joint = control | {"data.label_sources": [folder / "labels"]}
    by_label = joint | {"loss.choose_by_parent": False}
    sigmoids = {
        "data.tree": None,
        "model.softmax": False,
        "loss.log_probability": {"fn": sigmoid_log_probability},
    }
    changes = {
        "tree": joint,
        "tree_anchor_by_label": by_label,
        "sigmoids": by_label | sigmoids,
        "no_labels": control,
        "all_boxes": control | {"data.sources": [args.data]},
    }
    return [Variant(name, "yolo9000_quick", overrides) for name, overrides in changes.items()]


def table(rows):
    def mean_ap(run, hidden):
        scored = run.scores["per_class"].items()
        return fmean(
            ap for name, ap in scored if (name in WITHOUT_BOXES) == hidden and ap is not None
        )

    lines = [{"Variant": row.variant.name, "Runs": len(row.runs)} for row in rows]
    for line, row in zip(lines, rows, strict=True):
        if row.runs:
            for title, hidden in (("The five", True), ("The rest", False)):
                line[title] = spread([mean_ap(run, hidden) for run in row.runs.values()])
    return markdown_table(lines)


if __name__ == "__main__":
    main(__doc__, variants, seeds=[0], prepare=prepare, table=table)
