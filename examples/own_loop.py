"""A training loop of your own, with the package's data, network, loss and scoring as its parts.

    python examples/own_loop.py runs/own_loop [STEPS]

It trains the demo's SSD on drawn shapes, saves a model directory and prints its score. `detect
predict` and `detect export` take that directory. There are no checkpoints and no report.
"""

import argparse
import itertools
from pathlib import Path

import jax
import optax

import detect
from detect import losses, models, ops
from detect.assemble import load_config
from detect.data import loader, sources
from detect.models import store

DATA = "drawn:shapes"
BATCH_SIZE = 16


def train(model, split, size, steps):
    """Returns the (params, stats) after that many steps."""
    optimizer = optax.adamw(optax.warmup_cosine_decay_schedule(0, 0.005, steps // 10, steps))

    def objective(params, stats, examples, key, images_seen):
        augment_keys, network_keys = jax.random.split(key, (2, BATCH_SIZE))
        images, targets = jax.vmap(lambda k, x: ops.flip_augment(k, x, size))(
            augment_keys, examples
        )
        outputs, stats = model.apply(params, stats, images, network_keys)
        of_images = jax.vmap(lambda x, y: model.loss(losses.ssd_loss, x, y, size, images_seen))
        return losses.total(of_images(outputs, targets)), stats

    @jax.jit
    def update(params, stats, state, *batch):
        (loss, stats), gradient = jax.value_and_grad(objective, has_aux=True)(params, stats, *batch)
        changes, state = optimizer.update(gradient, state, params)
        return optax.apply_updates(params, changes), stats, state, loss

    init_key, key = jax.random.split(jax.random.key(0))
    params, stats = model.init(init_key)
    state = optimizer.init(params)
    batches = loader.batches(split, BATCH_SIZE, longest=max(size))
    for step, examples in enumerate(itertools.islice(batches, steps)):
        batch = examples, jax.random.fold_in(key, step), step * BATCH_SIZE
        params, stats, state, loss = update(params, stats, state, *batch)
        if (step + 1) % 100 == 0:
            print(f"step {step + 1} of {steps}: loss {loss:.3f}")
    return params, stats


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the model is saved")
    parser.add_argument("steps", type=int, nargs="?", default=500, help="by default %(default)s")
    arguments = parser.parse_args()

    data = sources.open_source(DATA)
    spec = load_config("demo")["model"] | {"classes": list(data.classes)}
    size = (spec["image_size"],) * 2
    params, stats = train(models.build(**spec), data.splits["train"], size, arguments.steps)
    store.save(arguments.folder, spec, params, stats)
    print(f"map {detect.evaluate(arguments.folder, DATA)['map']:.3f}")


if __name__ == "__main__":
    main()
