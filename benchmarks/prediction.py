"""Prediction with NMS, through `detect.load` and `detect predict`, resizing and copies included."""

import photos
from harness import attempt, seconds_for

DETECTIONS = 20
"""The weights are random, so the threshold is set to let about this many through."""


def in_python(model, count):
    import detect

    detector, images = detect.load(model), [photos.image(seed) for seed in range(8)]
    threshold = float(detector(images[0], 0.0).scores[DETECTIONS])
    many = (images * count)[:count]
    return {
        "threshold": threshold,
        "one": 1000 * seconds_for(lambda: detector(images[0], threshold)),
        "rate": count / seconds_for(lambda: detector(many, threshold)),
    }


def from_folder(bench, model, threshold):
    """Returns the seconds of a command on a few images, and its throughput on further ones."""
    counts = bench.pick((32, 20_000), (1, 61))
    few, many = (
        bench.detect("predict", model, folder, f"--threshold={threshold}", "--json")[0]
        for folder in [photos.images(bench.scratch / f"plain-{n}", n) for n in counts]
    )
    return {"start": few, "rate": (counts[1] - counts[0]) / (many - few)}


def measure(bench, run):
    """Returns the results of `in_python` and `from_folder` for a run, or why there are none."""
    if isinstance(run, str):
        return run, run
    arrays = attempt(bench.fresh, in_python, run["workdir"], bench.pick(2048, 8))
    if isinstance(arrays, str):
        return arrays, arrays
    return arrays, attempt(from_folder, bench, run["workdir"], arrays["threshold"])
