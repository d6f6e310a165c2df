"""What training differentiates: augmentation, the network, and the loss with all it asks for."""

import functools
import zlib
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array

from detect.assemble.config import Config
from detect.common import components, pytrees
from detect.engine import devices
from detect.errors import UserError
from detect.interop import named
from detect.models import build
from detect.models.family import family_of
from detect.models.store import SavedModel
from detect.structures import Example, Loss, Model, Size, Targets, Tree, Weights

ON_REQUEST = {"image", "teacher", "ema", "weights", "ema_weights"}
"""What a loss gets by naming it as a keyword-only argument with no default."""


def requests(config: Config) -> set[str]:
    """Returns what the config's loss asks for, of `ON_REQUEST`."""
    wanted = components.required_keywords(components.bind(config["loss"]))
    return (wanted & ON_REQUEST) - {*family_of(config["model"]).loss_arguments}


def needs_images(config: Config) -> bool:
    """Whether the user's own code looks at pixels, for which stored features cannot stand in."""
    return bool(config["task"] or config["teacher"] or "image" in requests(config))


def load_teacher(config: Config) -> SavedModel | None:
    """Reads the model that `teacher` names, which must have the run's classes."""
    if not config["teacher"]:
        if "teacher" in requests(config):
            raise UserError("The loss takes a teacher. Name its model: --config.teacher=MODEL.")
        return None
    if "teacher" not in requests(config) and not config["task"]:
        raise UserError(
            f"{config['loss']['fn']} would not use the teacher. Choose a loss with the "
            "keyword-only argument teacher."
        )
    classes, trust = config["model"].get("classes"), set(components.function_names(config))
    try:
        teacher = named.open_model(config["teacher"], classes, trust)
    except UserError as error:
        raise UserError(f"The teacher cannot be opened. {error}") from error
    if classes and (theirs := teacher.spec["classes"]) != classes:
        raise UserError(
            f"The teacher's classes are {theirs!s:.300}, and the run's are {classes!s:.300}. Use a "
            "teacher for this data, or put them in one order with data.classes."
        )
    return teacher


def teacher_checksum(config: Config) -> str | None:
    """Tells one teacher from another, wherever it is kept."""
    if named.is_name(config["teacher"] or "") or not (teacher := load_teacher(config)):
        return config["teacher"]
    arrays = (x.tobytes() for x in teacher.arrays.values())
    return f"{functools.reduce(lambda total, x: zlib.crc32(x, total), arrays, 0):08x}"


def augment_batch(
    config: Config, keys: Array, examples: Example, size: Size
) -> tuple[Array, Targets, Array]:
    """Returns the network's images, their targets, and the keys that are left for the network."""
    dtype = devices.compute_dtype(config["train"]["precision"])
    augment = functools.partial(components.bind(config["augment"]), dtype=dtype)
    augment_keys, network_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
    images, targets = jax.vmap(lambda key, one: augment(key, one, size))(augment_keys, examples)
    return images.astype(dtype), targets, network_keys


def batch_loss(
    config: Config,
    prepare: Callable[..., tuple[Tree, Targets, Array]] = augment_batch,
    teacher: Model | None = None,
) -> Callable[..., tuple[Loss, Tree]]:
    """Returns a task's `loss`. `prepare` turns its examples into the network's inputs.

    The task's constants are the weights of `teacher`.
    """
    model, loss_function = build(**config["model"]), components.bind(config["loss"])
    freeze, wanted = config["train"]["freeze"], requests(config)

    def loss(
        params: Tree,
        stats: Tree,
        examples: Tree,
        keys: Tree,
        images_seen: Tree,
        size: Size,
        *,
        constants: Any,
        ema_weights: Weights,
    ) -> tuple[Loss, Tree]:
        def outputs_of(other: Model, weights: Weights) -> Tree:
            """Runs a model as in prediction, and returns what its own loss would be given."""

            def as_given(outputs: Tree, targets: Targets) -> Tree:
                return other.loss(lambda x, *_, **__: x, outputs, targets, size, images_seen)

            return jax.vmap(as_given)(other.apply(*weights, inputs)[0], targets)

        def image_loss(outputs: Tree, targets: Targets, of_image: dict[str, Tree]) -> Loss:
            offered = of_image | {"weights": (params, stats), "ema_weights": ema_weights}
            function = functools.partial(loss_function, **{x: offered[x] for x in wanted})
            return model.loss(function, outputs, targets, size, images_seen)

        frozen = {k: v for k, v in pytrees.flatten(stats).items() if pytrees.matches(k, freeze)}
        with devices.matmul_precision(config["train"]["precision"]):
            inputs, targets, keys = prepare(config, keys, examples, size)
            seen = {"targets": targets} if components.names(model.apply, "targets") else {}
            outputs, new_stats = model.apply(
                params, stats, inputs, keys, pytrees.unflatten(frozen), **seen
            )
            of_images = {"image": inputs} if "image" in wanted else {}
            if "ema" in wanted:
                of_images["ema"] = outputs_of(model, ema_weights)
            if teacher and "teacher" in wanted:
                of_images["teacher"] = outputs_of(teacher, constants)
        return jax.vmap(image_loss)(outputs, targets, of_images), new_stats

    needed = {"constants": "teacher" in wanted, "ema_weights": wanted & {"ema", "ema_weights"}}
    unused: dict[str, Any] = {name: None for name in needed if not needed[name]}
    return functools.partial(loss, **unused)
