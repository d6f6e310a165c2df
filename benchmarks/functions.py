"""Times each pure function alone: compiled, with inputs on the device, waiting for the result."""

import functools

import numpy as np
from harness import Row, attempt, seconds_for

PRIORS = 8732


def boxes(count, seed=0):
    """Generates boxes that crowd around a few objects, as a detector's do."""
    rng = np.random.default_rng(seed)
    objects = np.hstack([rng.uniform(0.2, 0.8, (40, 2)), rng.uniform(0.05, 0.4, (40, 2))])
    centres, sizes = np.hsplit(rng.choice(objects, count), 2)
    centres = centres + sizes * rng.normal(0, 0.25, sizes.shape)
    sizes = sizes * rng.lognormal(0, 0.25, sizes.shape)
    return np.float32(np.hstack([centres - sizes / 2, centres + sizes / 2]))


def scores(*shape):
    return np.float32(np.random.default_rng(1).random(shape))


def inputs():
    """Returns the arguments of the cases that torchvision has too, by (kind, name)."""
    cases = {}
    for n, m in ((100, 10), (PRIORS, 100), (4000, 4000)):
        cases["iou", f"IoU, {n:,} x {m:,}"] = boxes(n), boxes(m, 1)
    for count in (100, 2000, 20_000):
        cases["nms", f"NMS, {count:,} boxes"] = boxes(count), scores(count)
    for classes in (20, 80):
        name = f"NMS, {PRIORS:,} boxes x {classes} classes, the best 200"
        cases["classes", name] = boxes(PRIORS), scores(PRIORS, classes) ** 300
    for count in (5, 100):
        cases["match", f"Matching, {PRIORS:,} x {count}"] = boxes(PRIORS), boxes(count, 1)
    return cases


def of_torchvision():
    import peers
    import torch
    from torchvision import ops
    from torchvision.models.detection._utils import SSDMatcher

    def by_class(boxes, scores):
        rows, labels = torch.where(scores > 0.01)
        return ops.batched_nms(boxes[rows], scores[rows, labels], labels, 0.45)[:200]

    functions = {
        "iou": ops.box_iou,
        "nms": functools.partial(ops.nms, iou_threshold=0.45),
        "classes": by_class,
        "match": lambda priors, boxes: SSDMatcher(0.5)(ops.box_iou(boxes, priors)),
    }
    times = {}
    for (kind, name), arrays in inputs().items():
        tensors = [torch.tensor(array, device=peers.DEVICE) for array in arrays]
        times[name] = peers.seconds(functools.partial(functions[kind], *tensors), at_least=0.3)
    return times


def of_detect():
    import jax
    import jax.numpy as jnp

    from detect import ops

    functions = {
        "iou": ops.iou,
        "nms": ops.nms,
        "classes": functools.partial(ops.nms, score_threshold=0.01, max_detections=200),
        "match": lambda priors, boxes: ops.match_best(priors, boxes, jnp.ones(len(boxes), bool)),
    }
    cases = {name: (functions[kind], *arrays) for (kind, name), arrays in inputs().items()}
    times = {}
    for name, (function, *arrays) in (cases | _without_peers()).items():
        call = functools.partial(jax.jit(function), *jax.device_put(arrays))
        times[name] = seconds_for(lambda call=call: jax.block_until_ready(call()), 0.3)
    return times


def _without_peers():
    import jax

    from detect import losses, ops
    from detect.structures import Example

    def gradient(loss):
        return jax.grad(lambda *arguments: losses.total(loss(*arguments)))

    truth = losses.Targets.from_lists(boxes(100, 1), range(100))
    priors, anchors = boxes(PRIORS), 416 * scores(5, 2)
    example = Example(np.zeros((500, 500, 3), np.uint8), np.array([375, 500]), truth)
    tree = ops.WordTree(np.arange(9418) // 5 - 1)
    cases = {}
    for matcher in (ops.match_bipartite, ops.match_nearest):
        name = f"`{matcher.__name__}`, {PRIORS:,} x 100"
        cases[name] = matcher, priors, truth.boxes, truth.mask
    return cases | {
        f"`encode` and `decode`, {PRIORS:,}": (
            lambda boxes, priors: ops.decode(ops.encode(boxes, priors), priors),
            boxes(PRIORS, 1),
            priors,
        ),
        "`ssd_loss` and its gradient, 100 boxes": (
            gradient(losses.ssd_loss),
            (scores(PRIORS, 4), scores(PRIORS, 101)),
            truth,
            priors,
        ),
        "`yolov2_loss` and its gradient, 100 boxes": (
            gradient(losses.yolov2_loss),
            scores(13, 13, 5, 105),
            truth,
            anchors,
        ),
        "`ssd_augment`, 500 to 300 pixels": (
            functools.partial(ops.ssd_augment, size=(300, 300)),
            jax.random.key(0),
            example,
        ),
        "`kmeans_anchors`, 9 from 50,000": (
            functools.partial(ops.kmeans_anchors, k=9),
            scores(50_000, 2),
        ),
        "`descend`, 867 predictions x 9,418 nodes": (
            functools.partial(ops.descend, tree),
            scores(867, 9418),
        ),
    }


def convolutions(fast):
    """Times the convolutions that `detect` rewrites against XLA's, with their gradients."""
    import jax
    import jax.numpy as jnp

    from detect.nets.convolution import convolve

    def seconds(function, x, kernel):
        options = {"feature_group_count": 1, "rhs_dilation": (1, 1)}
        options["dimension_numbers"] = "NHWC", "HWIO", "NHWC"

        def loss(x, kernel):
            return jnp.square(function(x, kernel, (1, 1), [(1, 1)] * 2, **options)).sum()

        call = jax.jit(jax.grad(loss, 1 if x.shape[-1] == 3 else (0, 1)))
        return seconds_for(lambda: jax.block_until_ready(call(x, kernel)))

    shapes = [(64, 416, 3, 32), (32, 300, 3, 64)] if fast else [(8, 88, 64, 64), (8, 11, 512, 512)]
    times = {}
    for batch, side, channels, filters in shapes:
        x, kernel = (
            jnp.ones(shape, jnp.bfloat16 if fast else jnp.float32)
            for shape in ((batch, side, side, channels), (3, 3, channels, filters))
        )
        name = f"Convolution, {batch} x {side} x {side} x {channels} to {filters}, with gradients"
        times[name] = [seconds(f, x, kernel) for f in (convolve, jax.lax.conv_general_dilated)]
    return times


def pure(bench):
    ours, theirs = (attempt(bench.fresh, side) for side in (of_detect, of_torchvision))
    if isinstance(ours, str):
        yield Row("The pure functions", "ms", ours)
        return
    compared = {name for _, name in inputs()}
    for name, seconds in ours.items():
        peer = ()
        if name in compared:
            peer = "torchvision", theirs if isinstance(theirs, str) else 1000 * theirs[name]
        yield Row(name, "ms", 1000 * seconds, *peer)


def as_in_training(fast):
    from detect.cli import process

    with process.tuned():
        return convolutions(fast)


def layers(bench):
    times = attempt(bench.fresh, as_in_training, bench.fast)
    if isinstance(times, str):
        yield Row("Convolutions", "ms", times)
        return
    for name, (ours, plain) in times.items():
        yield Row(name, "ms", 1000 * ours, "XLA's own", 1000 * plain)
