"""The other commands from start to exit, on small and large data, with a warm cache."""

import photos
from harness import Row, attempt, part
from training import PYRAMID_HEAD, train


def timed(bench, work, *words, repeats=2):
    return Row(work, "s", attempt(lambda: min(bench.detect(*words)[0] for _ in range(repeats))))


def start_up(bench):
    yield timed(bench, "`detect --help`", "--help", repeats=5)


def on_data(bench):
    for count in (100, 20_000):
        data, of = photos.with_boxes(bench.scratch, count, 80, 7), f"{count:,} images"
        splits = photos.with_splits(bench.scratch, count)
        yield timed(bench, f"`detect check`, {of}", "check", data)
        yield timed(bench, f"`detect check` of two splits, {of}", "check", splits)
        yield timed(bench, f"`detect anchors -k 9`, {of}", "anchors", f"--data={data}", "-k", 9)


def on_a_model(bench):
    changes = {"model.image_size": 224, "model.stride": 16} | PYRAMID_HEAD
    data = photos.with_splits(bench.scratch, 100)  # None of the images that are scored below.
    run = attempt(train, bench, "yolov2_quick", 8, changes, data=data, steps=2)
    if isinstance(run, str):
        yield Row("The commands on a model", "s", run)
        return
    model = part(run, "workdir")
    for count in bench.pick((100, 20_000), (10, 500)):
        data = photos.with_boxes(bench.scratch, count)
        work = f"`detect eval` of a YOLOv2 on ResNet-18 at 224, {count:,} images"
        yield timed(bench, work, "eval", model, f"--data={data}")
    yield timed(bench, "`detect report`", "report", model)
    for format_ in ("onnx", "stablehlo"):
        words = (
            "export",
            model,
            f"--format={format_}",
            f"--out={bench.scratch / f'model.{format_}'}",
        )
        yield timed(bench, f"`detect export --format={format_}`, with its check", *words, repeats=1)
