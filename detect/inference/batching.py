"""The one loop that feeds a compiled function with batches."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import jax

from detect.common import pytrees
from detect.structures import Tree

BATCH_ON_ACCELERATOR = 32


def map_batches(
    forward: Callable[[Tree], Tree],
    examples: Iterable[Tree],
    batch_size: int,
    fetch: Callable[[Tree], Tree] = jax.device_get,
) -> Iterator[Tree]:
    """Applies `forward` to stacked examples, and yields the results one example at a time.

    Each batch is fetched only after the next has been launched, so the device never idles. The
    last batch is padded with its last example, and the caller drops those extra results.
    """
    in_flight = None
    for batch in itertools.batched(examples, batch_size):
        padding = [batch[-1]] * (batch_size - len(batch))
        previous, in_flight = in_flight, forward(pytrees.stack([*batch, *padding]))
        if previous is not None:
            yield from pytrees.unstack(fetch(previous))
    if in_flight is not None:
        yield from pytrees.unstack(fetch(in_flight))
