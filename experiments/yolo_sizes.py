"""How does one multi-scale YOLOv2 trade speed for accuracy? (Redmon and Farhadi, 2017, table 3)

It is the last variant of yolo_path.py, whose runs it reuses if --workdir is the same. A model that
was trained smaller than 416 is tested at sizes that are smaller in proportion.
"""

import time

import numpy as np
import yolo_path

import detect
from detect.cli.experiment import main
from detect.common.text import markdown_table
from detect.sweeps import spread

PUBLISHED = {288: 0.690, 352: 0.737, 416: 0.768, 480: 0.778, 544: 0.786}
IMAGES_TIMED = 64


def images_per_second(run, side):
    detector = detect.load(run.workdir, image_size=side)
    images = [np.zeros((375, 500, 3), np.uint8)] * IMAGES_TIMED
    detector(images)  # This compiles.
    start = time.perf_counter()
    detector(images)
    return IMAGES_TIMED / (time.perf_counter() - start)


def table(rows):
    runs, lines = list(rows[0].runs.values()), {}
    if not runs:
        return "Every run diverged."
    for size, published in PUBLISHED.items():
        side = 32 * round(size / 416 * runs[0].config["model"]["image_size"] / 32)
        if side not in lines:
            scores = [detect.evaluate(run.workdir, image_size=side) for run in runs]
            lines[side] = {
                "Size": side,
                "mAP": spread([one["map"] for one in scores]),
                "recall at any score": spread([one["recall"] for one in scores]),
                "Images per second": round(images_per_second(runs[0], side)),
                "Published": f"{published:.3f} at {size}",
            }
    return markdown_table(list(lines.values()))


if __name__ == "__main__":
    main(__doc__, lambda args: yolo_path.variants(args)[-1:], table=table)
