"""Two ways to move a feature map's positions into its channels, for YOLOv2's passthrough layer."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def space_to_depth(
    x: Float[Array, "... h w c"], stride: int = 2
) -> Float[Array, "... h/stride w/stride c*stride*stride"]:
    """Stacks each block of positions along the channels, row by row, as the paper describes."""
    *batch, height, width, channels = x.shape
    blocks = x.reshape(-1, height // stride, stride, width // stride, stride, channels)
    return blocks.swapaxes(2, 3).reshape(*batch, height // stride, width // stride, -1)


def reorg(
    x: Float[Array, "... h w c"], stride: int = 2
) -> Float[Array, "... h/stride w/stride c*stride*stride"]:
    """Applies darknet's reorg layer, which its published weights need.

    It reinterprets the channels-first memory as a feature map with fewer channels and more
    positions, folds that, and reshapes again. So it also moves values between distant positions.
    """
    *batch, height, width, channels = x.shape
    memory = jnp.moveaxis(x, -1, -3).reshape(
        -1, channels // stride**2, height, stride, width, stride
    )
    folded = memory.transpose(0, 3, 5, 1, 2, 4)
    return jnp.moveaxis(folded.reshape(*batch, -1, height // stride, width // stride), -3, -1)
