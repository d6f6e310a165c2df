"""The hardware's peak speed, and the number of operations that a network needs."""

import os

from harness import seconds_for


def hardware():
    """Returns a description, whether it is an accelerator or has bfloat16, and its FLOP/s."""
    import jax
    import jax.numpy as jnp

    from detect.engine import devices

    fast, dtype = devices.is_accelerator(), devices.compute_dtype()
    side = 16384 if fast else 3072
    matrix, product = jax.random.normal(jax.random.key(0), (side, side), dtype), jax.jit(jnp.dot)
    limit = 2 * side**3 / seconds_for(lambda: product(matrix, matrix).block_until_ready())
    name = f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, jax {jax.__version__}"
    description = f"{name}: {limit / 1e12:.3g} TFLOP/s in a large {dtype} matrix product"
    return description, fast, fast or devices.fastest("auto") != "auto", limit


def operations(config, training):
    """Counts the FLOPs of one image with plain convolutions, for a run's resolved config."""
    import jax

    jax.config.update("jax_platforms", "cpu")

    from detect.common import pytrees
    from detect.models import build
    from detect.models.spec import variable_shapes
    from detect.structures import as_size

    model = build(**config["model"])
    shapes = variable_shapes(model)
    frozen = pytrees.mask(shapes["params"], config["train"]["freeze"])

    def forward(params, stats, images):
        params = jax.tree.map(lambda x, off: jax.lax.stop_gradient(x) if off else x, params, frozen)
        outputs, _ = model.apply(params, stats, images)
        return sum(leaf.sum(dtype="float32") for leaf in jax.tree.leaves(outputs))

    # In bfloat16, every layer is XLA's own convolution.
    images = jax.ShapeDtypeStruct((1, *as_size(config["model"]["image_size"]), 3), "bfloat16")
    program = jax.jit(jax.value_and_grad(forward) if training else forward)
    return program.lower(shapes["params"], shapes["stats"], images).cost_analysis()["flops"]
