import jax
import jax.numpy as jnp
import numpy as np
import pytest

from detect.engine.origins import find_origin


def masked_first(x):
    harmless = jnp.where(x < 0, jnp.log(-x), x)
    return jnp.sqrt(harmless - 2).sum()


@pytest.mark.parametrize(
    ("function", "kind", "operation", "in_gradient"),
    [
        (masked_first, "a NaN", "sqrt", False),
        (lambda x: jax.jit(jnp.exp)(100 * x).sum() + 1, "an infinity", "exp", False),
        (jax.grad(lambda x: jnp.sqrt(0 * x).sum()), "a NaN", "mul", True),
    ],
)
def test_the_origin_is_what_reaches_the_result(function, kind, operation, in_gradient):
    origin = find_origin(function, np.ones(2, np.float32))
    assert origin[:3] == (kind, operation, in_gradient)
    assert __file__ in [frame.filename for frame in origin.frames]


def test_a_bad_argument_has_no_origin():
    assert find_origin(lambda x: x + 1, np.float32([np.nan])) is None
