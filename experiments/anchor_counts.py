"""How well do k anchors fit the boxes? (Redmon and Farhadi, 2017, figure 2 and table 1)

It trains nothing, and takes seconds.
"""

import argparse
import sys

import numpy as np
from yolo_path import picked_anchors

from detect import assemble, data, ops
from detect.assemble.anchors import box_sizes, fit_anchors
from detect.cli import Outcome, execute
from detect.common.text import markdown_table

PUBLISHED = {("1 - IoU", 5): 0.610, ("1 - IoU", 9): 0.672, ("Euclidean", 5): 0.587}
PUBLISHED |= {("Picked", 9): 0.609}
DISTANCES = {"1 - IoU": "iou", "Euclidean": "euclidean"}


def run(source, counts):
    _, samples = data.training_split(assemble.read_source(source, pixels=False), None)
    sizes, lines = box_sizes(samples), []
    for k in counts:
        fits = {name: fit_anchors(sizes, k, how) for name, how in DISTANCES.items()}
        if k == 9:
            fits["Picked"] = np.array(picked_anchors(1))
        lines.append({"k": k})
        for name, anchors in fits.items():
            published = f" (published {PUBLISHED[name, k]:.3f})" if (name, k) in PUBLISHED else ""
            lines[-1][name] = f"{ops.mean_iou(sizes, anchors):.3f}{published}"
    return Outcome(lines, markdown_table(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="its training split's boxes are used")
    parser.add_argument("-k", type=int, nargs="+", default=[1, 2, 3, 5, 7, 9, 12, 15])
    args = parser.parse_args()
    sys.exit(execute(lambda: run(args.data, args.k), as_json=False))
