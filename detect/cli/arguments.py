"""Defines the command line's arguments. It imports nothing heavy, so that `--help` is instant."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detect import __version__
from detect.cli import peers

CONFIG = "a name from `detect configs`, or a config file"
DATA = "a folder, an annotation file, a data.yaml or tfds:NAME"
MODEL = "a run directory, a model directory or a name from `detect models`"
OVERRIDE = "--config."


def split_overrides(argv: Sequence[str] | None = None) -> tuple[dict[str, str], list[str]]:
    """Separates every `--config.KEY=VALUE`, by its key, from the other words of a command line."""
    overrides, rest = {}, []
    words = iter(sys.argv[1:] if argv is None else argv)
    for word in words:
        if word.startswith(OVERRIDE):
            key, equals, value = word.removeprefix(OVERRIDE).partition("=")
            overrides[key] = value if equals else next(words, "")
        else:
            rest.append(word)
    return overrides, rest


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parses the arguments, with every `--config.KEY=VALUE` in the dictionary `overrides`."""
    parser, (overrides, rest) = _parser(), split_overrides(argv)
    if rest and (advice := peers.advice(rest[0], rest[1:])):
        parser.exit(2, f"detect: {advice}\n")
    args = parser.parse_args(rest)
    if overrides and not hasattr(args, "config"):
        parser.error(f"`detect {args.command}` takes no {OVERRIDE}KEY")
    args.overrides = overrides
    return args


def _image_size(text: str) -> int | tuple[int, ...]:
    sides = text.split(",")
    if len(sides) > 2 or not all(side.isdigit() and int(side) for side in sides):
        raise argparse.ArgumentTypeError(f"{text!r} is not a side in pixels, or HEIGHT,WIDTH")
    return int(text) if len(sides) == 1 else tuple(map(int, sides))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "detect", description="Train, score and run object detectors. Try `detect demo`."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, module: str | None = None) -> Any:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("--json", action="store_true", help="print the result as JSON")
        sub.set_defaults(module=module or name)
        return sub.add_argument

    def config(add: Any, default: str = "") -> None:
        add("--config", help=f"{CONFIG}{default}; change any key with {OVERRIDE}KEY=VALUE")

    def images(add: Any) -> None:
        add("--images", metavar="DIR", help="the images, if apart from their annotations")

    def trust(add: Any) -> None:
        text = "code that the stored model or config may import"
        add("--trust", action="append", default=[], metavar="MODULE", help=text)

    def model_options(add: Any) -> None:
        add("--classes", metavar="A,B", help="find only these; for an open vocabulary, any names")
        add("--image-size", type=_image_size, metavar="N", help="the input's side, or HEIGHT,WIDTH")
        trust(add)

    def runtime(add: Any) -> None:
        text = "default: jax, or for an .onnx file the first of the others that is installed"
        add("--runtime", choices=["jax", "onnxruntime", "openvino"], help=text)

    def sources(add: Any, flag: str, text: str) -> None:
        add(flag, action="extend", nargs="+", metavar="DATA", help=text)

    def out(add: Any, metavar: str, text: str, required: bool = False) -> None:
        add("--out", type=Path, metavar=metavar, help=text, required=required)

    add = command("demo", "Train a small detector on drawn shapes, with no files or network.")
    add("--workdir", type=Path, default=Path("runs/demo"), metavar="DIR", help="default: runs/demo")
    add("--config", default="demo", help=argparse.SUPPRESS)

    command("configs", "List the shipped configs.")
    command("models", "List the named models, which need no training.")

    add = command("train", "Train a model. The same command, or --workdir alone, resumes it.")
    config(add, "; default: finetune")
    sources(add, "--data", f"{DATA}; several are joined")
    add("--val-data", metavar="DATA", help="validate on this, not on a split of --data")
    images(add)
    add("--workdir", type=Path, required=True, metavar="DIR", help="where the run is kept")
    add("--minutes", type=float, metavar="M", help="how long to take in all; for finetune, 5")
    add("--epochs", type=float, metavar="N", help="or how many times to go through the images")
    add(
        "--distributed",
        action="store_true",
        help="join the other hosts of a TPU pod or a Slurm job",
    )
    add("--init", metavar="MODEL", help=f"start from {MODEL}, or darknet's weights")
    sources(add, "--label-data", "YOLO9000: images with only a label")
    add("--tree", metavar="FILE", help="YOLO9000: the classes' hierarchy, as .yaml, .tree or .txt")
    trust(add)

    add = command("replay", "Take the step at which a run diverged again, to find the NaN's line.")
    add("run", type=Path, metavar="RUN", help="a run directory")
    trust(add)

    add = command("eval", "Score a model, or stored detections.", "evaluate")
    add("model", nargs="?", metavar="MODEL", help=f"an .onnx file, {MODEL}")
    add(
        "--detections",
        metavar="PATH",
        help="VOC result files or a COCO results file, in place of MODEL",
    )
    add("--data", help=f"{DATA}; default: the run's own")
    images(add)
    add("--split", metavar="NAME", help="default: test, else validation, else the only one")
    add(
        "--metric",
        choices=["voc07", "voc", "coco"],
        help="default: the run's, or the data's usual one",
    )
    add(
        "--map",
        dest="node_map",
        metavar="FILE",
        help="YOLO9000: the node of each of the data's classes",
    )
    add(
        "--save-detections",
        metavar="PATH",
        help="write a COCO .json file, or a folder of VOC files",
    )
    add("--tile", action="store_true", help="score as `predict --tile` finds")
    add("--report", type=Path, metavar="FILE", help="also write a page of the mistakes, as HTML")
    runtime(add)
    model_options(add)

    add = command("predict", "Find objects in images, videos and live video.")
    add("model", metavar="MODEL", help=f"an .onnx file, {MODEL}")
    add(
        "inputs",
        nargs="+",
        metavar="SOURCE",
        help="an image, a video, a folder, a camera's number or a stream's URL",
    )
    add(
        "--threshold",
        type=float,
        metavar="T",
        help="the score that an object must pass; default: the model's best on validation, or 0.3",
    )
    add(
        "--hierarchy-threshold",
        type=float,
        metavar="T",
        help="YOLO9000: higher gives more general labels",
    )
    out(add, "DIR", "write drawn copies and the detections here")
    add(
        "--format",
        choices=["json", "yolo", "voc", "cvat", "labelstudio"],
        default="json",
        help="of the detections in --out",
    )
    add("--tile", action="store_true", help="also search large images in tiles, for small objects")
    add("--track", action="store_true", help="follow objects from frame to frame, and count them")
    runtime(add)
    model_options(add)

    add = command("audit", "Rank the labels that are probably wrong or missing.")
    add("model", metavar="MODEL", help=MODEL)
    add("--data", help=f"{DATA}; default: the run's own")
    images(add)
    add("--split", metavar="NAME", help="default: all")
    add("--classes", metavar="A,B", help="look only at these")
    add("--epochs", type=int, metavar="N", help="of each head that is cross-validated")
    add("--report", type=Path, metavar="FILE", help="also write a page of crops, as HTML")
    trust(add)

    add = command("check", "Say what a data set holds, and what was repaired or refused.")
    add("data", metavar="DATA", help=DATA)
    images(add)
    config(add)
    add("--report", type=Path, metavar="FILE", help="also write a page about it, as HTML")

    add = command("anchors", "List a config's anchors, or fit some to data.")
    config(add)
    add("--data", help=DATA)
    images(add)
    add("--split", metavar="NAME", help="default: train, else the only one")
    add("-k", type=int, metavar="N", help="how many to fit; default: 5")
    add(
        "--distance",
        choices=["iou", "euclidean"],
        default="iou",
        help="of k-means; default: 1 - IoU",
    )
    add("--plot", type=Path, metavar="FILE", help="draw them, as PNG, SVG or PDF")

    add = command("import", "Turn another framework's weights into a model directory.", "importing")
    add(
        "weights",
        type=Path,
        metavar="WEIGHTS",
        help="darknet's .weights, or a PyTorch SSD300's .safetensors or .pth",
    )
    add("--cfg", type=Path, metavar="FILE", help="darknet's .cfg; default: the one beside WEIGHTS")
    add("--names", type=Path, metavar="FILE", help="the classes, one on each line")
    add("--resize", choices=["stretch", "letterbox"], help="default: as the darknet that wrote it")
    out(add, "DIR", "the model directory to make", required=True)

    add = command("export", "Write a model for another runtime, and check it against the source.")
    add("model", metavar="MODEL", help=MODEL)
    add("--format", required=True, choices=["onnx", "stablehlo", "darknet"])
    out(add, "PATH", "the file to write; for darknet, a .weights file or a folder", required=True)
    add(
        "--precision",
        choices=["float32", "float16", "int8"],
        default="float32",
        help="of an ONNX file's weights",
    )
    add("--data", help="to calibrate and score that precision on; for int8, default: the run's own")
    images(add)
    text = "write a plain ONNX graph, for OpenCV or TensorRT"
    add("--no-nms", dest="nms", action="store_false", help=text)
    model_options(add)

    add = command("report", "Write a page about a run, or one that compares several.")
    add("runs", nargs="+", type=Path, metavar="RUN", help="a run directory")
    out(add, "FILE", "default: RUN/report.html, or comparison.html for several")
    return parser
