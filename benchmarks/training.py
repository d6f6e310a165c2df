"""Training, through `detect train`: the whole step, with augmentation, loss and update."""

import functools
import json
import statistics
import tempfile
from pathlib import Path

import limits
import numpy as np
import photos
from harness import THROUGHPUT, Row, attempt, part

CPU_FREEZE = "backbone/stem*,backbone/stage1_*"
PYRAMID_HEAD = {
    "augment.fn": "detect.ops:darknet_augment",
    "model.head.fn": "detect.nets:pyramid_head",
    "model.head.filters": 128,
    "model.head.depth": 1,
    "model.anchors": 3,
    "model.centres": "anchor",
    "loss.fn": "detect.losses:iou_loss",
    "train.average_decay": 0.99,
}
TREE_NODES = 9418


class Peer:
    """A function of `peers` that returns a throughput. It is timed eager now, compiled later."""

    def __init__(self, bench, name, function, *arguments):
        self._time = functools.partial(attempt, bench.fresh, Peer.call, function, *arguments)
        self.name, self.eager = name, self._time(compiled=False)

    @staticmethod
    def call(function, *arguments, **options):
        """Calls a function of `peers`. Only the process that runs this imports PyTorch."""
        import peers

        return getattr(peers, function)(*arguments, **options)

    def best(self):
        """Returns its name and its better throughput, eager or compiled."""
        if isinstance(self.eager, str):
            return self.name, self.eager
        if isinstance(compiled := self._time(compiled=True), str):
            return f"{self.name}, eager (compiled: {compiled})", self.eager
        throughput, how = max((self.eager, "eager"), (compiled, "compiled"))
        return f"{self.name}, {how}", throughput


def train(bench, config, batch, changes=(), *, data=None, steps=None):
    """Runs a short training. Returns its throughput, time to step 1, total time and directory."""
    steps = steps or bench.pick(max(12_000 // batch, 100), 5)
    # Images stay on the device only if they are visited again.
    data = data or photos.with_boxes(bench.scratch, bench.pick(1024, batch + 2))
    workdir = Path(tempfile.mkdtemp(dir=bench.scratch))
    overrides = {"pretrained": "none", "optimizer.learning_rate": 0.0, "train.multi_scale": ()}
    overrides |= {"data.holdout": 0.0, "train.steps": steps, "train.batch_size": batch}
    overrides |= {"train.log_every": max(steps // 5, 1), "train.checkpoint_every": steps}
    overrides |= {"train.eval_every": steps} | dict(changes)
    flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    seconds, messages = bench.detect(
        "train", f"--config={config}", f"--data={data}", f"--workdir={workdir}", *flags
    )
    entries = map(json.loads, (workdir / "metrics.jsonl").read_bytes().splitlines()[1:])
    return {
        "rate": statistics.median(entry["images_per_second"] for entry in entries),
        "first": next(second for second, line in messages if line.startswith("step 1 ")),
        "seconds": seconds,
        "workdir": workdir,
    }


def resolved(run):
    return json.loads((run["workdir"] / "config.json").read_bytes())


def share(bench, run, throughput, training=True):
    """Returns the fraction of the hardware's limit that a run's network uses at this throughput."""
    if isinstance(run, str) or isinstance(throughput, str):
        return None
    operations = attempt(bench.fresh, limits.operations, resolved(run), training)
    return None if isinstance(operations, str) else throughput * operations / bench.limit


def row(bench, work, run, *peer):
    throughput = part(run, "rate")
    return Row(work, THROUGHPUT, throughput, *peer, share=share(bench, run, throughput))


def layout(config):
    """Returns what `peers.train_bare` needs to build a run's network."""
    import jax

    jax.config.update("jax_platforms", "cpu")

    from detect.models import build
    from detect.models.spec import variable_shapes
    from detect.structures import as_size

    model = build(**config["model"])
    return {
        "backbone": getattr(model.network.backbone, "layers", None),
        "head": model.network.head.layers,
        "stride": model.network.head.stride,
        "size": as_size(config["model"]["image_size"]),
        "batch": config["train"]["batch_size"],
        "frozen": bool(config["train"]["freeze"]),
        "optimizer": config["optimizer"]["fn"],
        "parameters": sum(x.size for x in jax.tree.leaves(variable_shapes(model)["params"])),
    }


def bare(bench, run):
    """Returns the peer that trains only a run's network in PyTorch, at the run's batch size."""
    network = run if isinstance(run, str) else attempt(bench.fresh, layout, resolved(run))
    return Peer(bench, "PyTorch, network alone", "train_bare", network, bench.half)


def resnet18(bench):
    """Times a YOLOv2 head on ResNet-18, with a fine grid and with a coarser one."""
    for side, stride in ((352, 8), (224, 16)):
        changes = {"model.image_size": side, "model.stride": stride, "train.freeze": CPU_FREEZE}
        changes |= PYRAMID_HEAD | {"model.head.finest": stride}
        run = attempt(train, bench, "yolov2_quick", 8, changes, steps=bench.pick(300, 20))
        work = f"ResNet-18 training at {side}, batch 8"
        yield row(bench, work, run, *bare(bench, run).best())


def plain_sum(outputs, targets, anchors, **_):
    from detect.losses import Loss

    return Loss({"sum": outputs.sum(dtype="float32")}, np.float32(1), {})


def yolo9000(bench):
    """Times the tree's loss on its costliest labels, against a plain sum of the same outputs."""
    from detect.data.trees import read_tree
    from detect.ops import WordTree

    tree, node_map = bench.tree or bench.scratch / "drawn.tree", bench.scratch / "classes.map"
    if not bench.tree:  # Siblings in fives, as darknet's are on average.
        parents = np.arange(TREE_NODES) // 5 - 1
        tree.write_text("".join(f"node{k} {x}\n" for k, x in enumerate(parents)), "utf-8")
    costs = WordTree(read_tree(tree).parents).siblings_on_paths.sum(axis=1)
    node_map.write_text("\n".join(map(str, costs.argsort()[-20:])), "utf-8")
    changes = {"data.tree": tree, "data.map": node_map, "data.max_boxes": 64}
    batch = bench.pick(64, 2)
    run = attempt(train, bench, "yolo9000", batch, changes)
    plain = attempt(train, bench, "yolo9000", batch, changes | {"loss.fn": "training:plain_sum"})
    work = f"YOLO9000-544 training, {len(costs):,} nodes, batch {batch}"
    yield row(bench, work, run, "detect, with a sum as loss", part(plain, "rate"))


def other_models(bench):
    count = bench.pick(1024, 20)
    crowded = photos.with_boxes(bench.scratch, count, classes=80, boxes=100)
    labelled = photos.with_labels(bench.scratch, count)
    cases = {
        "SSD512": ("ssd512_voc", bench.pick(32, 2), None),
        "YOLOv1": ("yolov1_voc_darknet", bench.pick(64, 4), None),
        "Darknet-19 classifier": ("darknet19_imagenet", bench.pick(128, 16), labelled),
        "SSD300, 80 classes and 100 boxes": ("ssd300_quick", bench.pick(32, 4), crowded),
        "YOLOv2-416, 80 classes and 100 boxes": ("yolov2_coco", bench.pick(64, 8), crowded),
    }
    for name, (config, batch, data) in cases.items():
        run = attempt(train, bench, config, batch, data=data)
        yield row(bench, f"{name}, training, batch {batch}", run)


def multi_scale(bench):
    """Times a run that compiles all ten sizes, with a cold and with a warm cache."""
    config, batch = bench.pick(("yolov2_voc", 64), ("yolov2_tiny_voc", 1))
    changes = {"train.multi_scale": (320 / 416, 608 / 416)}
    changes |= {"seed": 1525}  # Its ten draws and the final steps cover every size.
    for cache in ("cold", "warm"):
        run = attempt(train, bench, config, batch, changes, steps=100)
        work = f"`{config}`, 100 steps of {batch} at ten sizes, {cache}"
        yield Row(work, "s", part(run, "seconds"))
