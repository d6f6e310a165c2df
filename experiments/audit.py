"""How many spoilt labels does `detect audit` put at the top of its list?

    python experiments/audit.py RUN --data=DATA --workdir=runs/audit

RUN is a model that was trained on DATA, so the audit cross-validates. Of the training boxes, 5% are
spoilt, equally in each way: removed, given another class, copied to the emptiest of 50 places, or
moved to an IoU of 0.3 to 0.6. The audit's heads learn the spoilt labels.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import detect
from detect import data, ops
from detect.cli import process
from detect.common.text import markdown_table
from detect.data import writers
from detect.metrics.audit import KINDS

SHARE = 0.05


def overlaps(box, boxes):
    return np.asarray(ops.paired_iou(box, np.reshape(boxes, (-1, 4))))


def spoil(samples, rng):
    """Returns each image's spoilt labels, and the (row, kind, box) that an audit should find."""
    kinds = [kind for kind in KINDS if kind != "wrong_class" or len(samples.used_labels) > 1]
    rows, boxes, labels = (x.tolist() for x in (samples.rows, samples.boxes, samples.labels))
    faults = []
    for count, index in enumerate(rng.permutation(len(boxes))[: round(SHARE * len(boxes))]):
        kind, row, box = kinds[count % len(kinds)], rows[index], np.array(boxes[index])
        size, sides = np.tile(samples.sizes[row, ::-1], 2), np.tile(box[2:] - box[:2], 2)
        if kind == "missing":
            rows[index] = -1
        elif kind == "wrong_class":
            labels[index] = rng.choice([x for x in samples.used_labels if x != labels[index]])
        elif kind == "poor_box":
            tries = np.clip(box + sides * rng.uniform(-0.5, 0.5, (500, 4)), 0, size)
            box = boxes[index] = tries[np.argmax(np.abs(overlaps(box, tries) - 0.45) < 0.15)]
        else:
            corners = np.tile(rng.uniform(0, 1, (50, 2)), 2) * (size - sides) + sides * [0, 0, 1, 1]
            touched = np.asarray(ops.iou(corners, samples.take([row]).boxes)).max(axis=1)
            box = corners[touched.argmin()]
            rows.append(row), boxes.append(box), labels.append(labels[index])
        faults.append((row, kind, box))
    rows, boxes, labels = map(np.array, (rows, boxes, labels))
    spoilt = [
        writers.Labelled(file, tuple(size), boxes[rows == row], labels[rows == row])
        for row, (file, size) in enumerate(
            zip(samples.pictures, samples.sizes.tolist(), strict=True)
        )
    ]
    return spoilt, faults


def shares_found(samples, faults, records):
    """Returns the share of each kind of fault that the records point to, under whichever kind."""
    found = {}
    for row, kind, box in faults:
        listed = [x["box"] for x in records if x["image"] == samples.names[row]]
        for key in (kind, "all"):
            found.setdefault(key, []).append(overlaps(box, listed).max(initial=0) > 0.5)
    return {key: f"{np.mean(found[key]):.0%}" if key in found else "" for key in (*KINDS, "all")}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run")
    parser.add_argument("--data", required=True)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    _, samples = data.training_split(data.read(args.data))
    spoilt, faults = spoil(samples, np.random.default_rng(args.seed))
    args.workdir.mkdir(parents=True, exist_ok=True)
    (labels := args.workdir / "spoilt.json").write_bytes(writers.coco_json(spoilt, samples.classes))
    with process.tuned():
        records = detect.audit(args.run, labels, report=args.workdir / "audit.html")
    (args.workdir / "audit.json").write_text(json.dumps(records), "utf-8")
    tops = {"of the list": len(records) // 10, "of the number of labels": len(samples.boxes) // 10}
    lines = [
        {"The first tenth": f"{name}: {top}"} | shares_found(samples, faults, records[:top])
        for name, top in tops.items()
    ]
    print(f"Spoilt: {len(faults)} of {len(samples.boxes)} boxes.\n\n{markdown_table(lines)}")


if __name__ == "__main__":
    main()
