"""Backbones and heads, defined as tables of darknet's layers."""

import functools
from collections.abc import Sequence

from detect.errors import UserError, suggest
from detect.nets.darknet import REORGS, Darknet
from detect.nets.tables import Layer, conv, dense, dropout, local, maxpool, reorg, route, upsample

POOL = None
"""In the lists below, 2 x 2 max pooling. Every other entry is a convolution's (filters, size)."""

DARKNET19 = [
    *[(32, 3), POOL, (64, 3), POOL],
    *[(128, 3), (64, 1), (128, 3), POOL],
    *[(256, 3), (128, 1), (256, 3), POOL],
    *[(512, 3), (256, 1), (512, 3), (256, 1), (512, 3), POOL],
    *[(1024, 3), (512, 1), (1024, 3), (512, 1), (1024, 3)],
]
EXTRACTION = [
    *[(64, 7, 2), POOL, (192, 3), POOL],
    *[(128, 1), (256, 3), (256, 1), (512, 3), POOL],
    *[(256, 1), (512, 3)] * 4,
    *[(512, 1), (1024, 3), POOL],
    *[(512, 1), (1024, 3)] * 2,
]
TINY = [(16, 3), POOL, (32, 3), POOL, (64, 3), POOL, (128, 3), POOL, (256, 3), POOL, (512, 3)]
PASSTHROUGHS = ("paper", "darknet", "none")


def _table(rows: Sequence[Sequence[int] | None], batch_norm: bool) -> list[Layer]:
    return [conv(*row, batch_norm=batch_norm) if row else maxpool() for row in rows]


def darknet19(batch_norm: bool = True) -> Darknet:
    """Builds Darknet-19 without its classifier (Redmon and Farhadi, 2017, table 6)."""
    return Darknet(_table(DARKNET19, batch_norm))


def extraction(
    batch_norm: bool = True, signed_input: bool = False, init_std: float = 0.0
) -> Darknet:
    """Builds YOLOv1's first 20 convolutions, which darknet calls Extraction.

    With `signed_input` it reads pixels from -1 to 1, rather than from 0 to 1.
    """
    mean, std = (127.5, 127.5) if signed_input else (0.0, 255.0)
    return Darknet(_table(EXTRACTION, batch_norm), init_std, (mean,) * 3, (std,) * 3)


def tiny_darknet(last_stride: int = 1) -> Darknet:
    """Builds Tiny YOLO's seven convolutions. The last pool has stride 1 in YOLOv2, 2 in YOLOv1."""
    return Darknet([*_table(TINY, True), maxpool(2, last_stride), conv(1024, 3)])


def small_darknet(filters: Sequence[int] = (16, 32, 64, 128), repeats: int = 1) -> Darknet:
    """Builds a network that a CPU can train from scratch in a minute.

    Each of `filters` is a stage that halves the feature map's size. From stride 8 on, each stage
    has `repeats` more 3 x 3 convolutions.
    """
    layers = [conv(filters[0], 3, stride=2)]
    for stage, width in enumerate(filters[1:], 2):
        layers.append(conv(width, 3, stride=2))
        if stage >= 3:
            layers += [conv(width, 3)] * repeats
    return Darknet(layers, mean=(127.5,) * 3, std=(64.0,) * 3)


def yolov1_head(
    convolutions: Sequence[Sequence[int]] = ((1024, 3), (1024, 3, 2), (1024, 3), (1024, 3)),
    batch_norm: bool = False,
    local_filters: int = 0,
    dense_units: Sequence[int] = (4096,),
    dropout_rate: float = 0.5,
) -> list[Layer]:
    """Returns the layers between YOLOv1's backbone and its output. The defaults are the paper's.

    Args:
        convolutions: Each one's (filters, size), or (filters, size, stride).
        batch_norm: Whether the convolutions have batch norm.
        local_filters: The width of darknet's locally connected layer; 0 for none.
        dense_units: The width of each hidden dense layer.
        dropout_rate: The dropout probability before the output; 0 for none.
    """
    layers = _table(convolutions, batch_norm)
    if local_filters:
        layers.append(local(local_filters, 3))
    layers += [dense(units) for units in dense_units]
    if dropout_rate:
        layers.append(dropout(dropout_rate))
    return layers


def yolov2_head(
    filters: int = 1024,
    depth: int = 2,
    passthrough: str = "paper",
    order: str = "space_to_depth",
    fine_stride: int = 16,
    batch_norm: bool = True,
) -> list[Layer]:
    """Returns the layers between YOLOv2's backbone and its output. The defaults are the paper's.

    Args:
        filters: The width of the 3 x 3 convolutions.
        depth: How many come before the passthrough joins. One more follows it.
        passthrough: The finer feature map is folded with all its channels ("paper"), reduced to 64
            channels first ("darknet"), or left out ("none").
        order: How it is folded: "space_to_depth", or by "darknet"'s reorg.
        fine_stride: The stride of that feature map, which is half the head's.
        batch_norm: Whether the convolutions have batch norm.
    """
    for value, choices in ((passthrough, PASSTHROUGHS), (order, REORGS)):
        if value not in choices:
            raise UserError(f"YOLOv2's head has no choice {value!r}. {suggest(value, choices)}")
    block = functools.partial(conv, batch_norm=batch_norm)
    layers = [block(filters, 3)] * depth
    if passthrough != "none":
        bottleneck = [block(64, 1)] if passthrough == "darknet" else []
        fine = [route(fine_stride), *bottleneck, reorg(2, order)]
        layers += [*fine, route(-1, -1 - len(fine) if depth else 2 * fine_stride)]
    return [*layers, block(filters, 3)]


def pyramid_head(
    filters: int = 256, depth: int = 1, finest: int = 16, context: int = 0
) -> list[Layer]:
    """Returns a top-down head with a grid at stride `finest`, for small and crowded objects.

    From stride 32 down, each feature map is upsampled and concatenated with the backbone's next.
    `depth` 3 x 3 convolutions of `filters` follow. Unless `context` is 0, a narrow branch with a
    kernel of that odd size joins at stride 16, so that the receptive field covers large objects.
    """
    if context and context % 2 == 0:
        raise UserError(f"The head's context is {context}, but must be odd, or 0 for none.")
    layers = [route(32), conv(filters, 1)]
    for stride in (16, 8, 4):
        if stride >= finest:
            layers += [upsample(), route(-1, stride), conv(filters, 1)]
            if context and stride == 16:
                layers += [conv(filters // 4, 1), conv(filters // 2, context), route(-1, -3)]
    return layers + [conv(filters, 3)] * depth
