"""Measures streaming and outages against the tests' emulator of Cloud Storage, with 30 ms added.

    PYTHONPATH=. python benchmarks/buckets.py [--images=100000]

The emulator runs in this process and `detect` in another, on the same cores.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from tests.cluster.bucket import Bucket, serving

CACHE_GIGABYTES, OUTAGE, UPLOAD, STEPS = 0.1, 180, 120.0, 300
FETCH = """
import itertools, time
from detect import data
from detect.common.concurrency import prefetch_map
from detect.data.loader import batches
train = data.read("gs://bench/set").splits["train"]
fetched = prefetch_map(lambda x: len(x.read_bytes()), train.pictures[-6400:], workers=64, depth=128)
began = time.perf_counter()
print(len([*fetched]) / (time.perf_counter() - began))
stream = batches(train, 64, longest=500)
next(stream)
began = time.perf_counter()
count = sum(len(batch.extent) for batch in itertools.islice(stream, 100))
print(count / (time.perf_counter() - began))
"""


def store_coco(bucket, split, count):
    """Stores one image of VOC's size and weight under every name."""
    noise = np.random.default_rng(0).integers(256, size=(150, 200, 3), dtype=np.uint8)
    content = cv2.imencode(".jpg", cv2.resize(noise, (500, 375)), [cv2.IMWRITE_JPEG_QUALITY, 75])[1]
    bucket.store(first := f"bench/set/{split}/0.jpg", content.tobytes())
    for n in range(count):  # They share their bytes here, but not their checksums.
        md5 = f"{split[0]}{n:09}".ljust(22, "A") + "=="
        bucket.objects[f"bench/set/{split}/{n}.jpg"] = bucket.objects[first]._replace(md5=md5)
    images = [{"id": n, "file_name": f"{n}.jpg", "height": 375, "width": 500} for n in range(count)]
    boxes = [
        {"id": n, "image_id": n, "category_id": 1, "bbox": [n % 90, 50, 200, 150]}
        for n in range(count)
    ]
    coco = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "thing"}]}
    bucket.store(f"bench/set/annotations/{split}.json", json.dumps(coco).encode())
    return len(content)


def train(bucket, environment, figures):
    """Trains through an outage, and then a slow upload with a second run trying to get in."""
    command = [sys.executable, "-m", "detect", "train", "--config=demo", "--data=gs://bench/set"]
    command += ["--workdir=gs://bench/run", f"--config.train.steps={STEPS}"]
    command += ["--config.train.log_every=1", "--config.train.checkpoint_every=100"]
    down_until, rivals, began = [], [], time.monotonic()

    def fault(method, name):
        if "checkpoints/100/" in name and not down_until:
            down_until.append(time.monotonic() + OUTAGE)
        if down_until and time.monotonic() < down_until[0]:
            return 503
        if method == "POST" and "checkpoints/200/" in name and not rivals:
            elsewhere = environment | {"XDG_CACHE_HOME": environment["XDG_CACHE_HOME"] + "/rival"}
            rivals.append(subprocess.Popen(command, env=elsewhere, stderr=subprocess.PIPE))
            return UPLOAD
        return None

    bucket.fault = fault
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, env=environment, **options) as run:
        for line in run.stderr:
            if line.startswith("step 1 of"):
                figures["Requests by the end of the first step"] = len(bucket.requests)
                figures["Seconds to then"] = round(time.monotonic() - began)
    lines = bucket.objects["bench/run/metrics.jsonl"].content.splitlines()
    figures["Exit status, after the outage and the slow upload"] = run.returncode
    figures["Every step logged once"] = [json.loads(x)["step"] - 1 for x in lines] == [
        *range(STEPS)
    ]
    figures["The second run is refused"] = b"Another run is writing" in rivals[0].communicate()[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--only-fetching", action="store_true", help="do not train")
    args, bucket = parser.parse_args(), Bucket()
    figures = {"Bytes of an image": store_coco(bucket, "train", args.images)}
    store_coco(bucket, "val", 100)
    bucket.latency = 0.03
    with serving(bucket) as variables, tempfile.TemporaryDirectory() as disk:
        variables |= {"XDG_CACHE_HOME": disk, "DETECT_CACHE_GIGABYTES": str(CACHE_GIGABYTES)}
        if not args.only_fetching:
            train(bucket, os.environ | variables, figures)
        speeds = subprocess.check_output([sys.executable, "-c", FETCH], env=os.environ | variables)
        for how, speed in zip(("fetched", "also decoded"), speeds.split(), strict=True):
            figures[f"Images a second, {how}"] = round(float(speed))
        for name, pattern in ("Cache", "objects.*"), ("Skeleton", "data-*/**/*"):
            files = Path(disk, "detect/buckets").glob(pattern)
            figures[f"{name}, MB"] = round(sum(512 * x.stat().st_blocks for x in files) / 1e6, 1)
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
