"""Pure losses. Each takes one picture's outputs and `Targets`; `jax.vmap` adds the batch."""

from detect.losses.reduction import total
from detect.losses.ssd import ssd_loss
from detect.structures import Loss, Targets

__all__ = ["Loss", "Targets", "ssd_loss", "total"]
