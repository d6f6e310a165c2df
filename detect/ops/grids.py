"""YOLO's grids: assigns ground-truth boxes to cells and anchors, and decodes predictions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from detect.errors import UserError, suggest
from detect.ops.boxes import shape_iou, to_centres, to_corners
from detect.ops.coding import MAX_EXPONENT, MIN_SIDE
from detect.structures import Size

CENTRES = ("sigmoid", "anchor")


class Assignment(NamedTuple):
    """The cell and anchor assigned to each of an image's padded boxes."""

    row: Int[Array, " n"]
    column: Int[Array, " n"]
    anchor: Int[Array, " n"]  # 0 in YOLOv1, which has none.
    target: Float[Array, "n 4"]  # The regression target of the four box outputs.
    mask: Bool[Array, " n"]  # False on padding, and for a box whose anchor went to another box.


def cell_corners(grid: Size) -> Float[Array, "rows columns 1 2"]:
    """Returns each cell's (column, row)."""
    columns, rows = jnp.meshgrid(jnp.arange(grid[1]), jnp.arange(grid[0]))
    return jnp.stack([columns, rows], axis=-1)[:, :, None].astype(jnp.float32)


def assign_yolov1(boxes: Float[Array, "n 4"], mask: Bool[Array, " n"], grid: Size) -> Assignment:
    """Assigns each box to the cell that contains its centre. The first box in a cell wins.

    The target is the centre's offset in the cell, then the square roots of width and height.
    """
    row, column, offset, size = _locate(boxes, grid)
    cell = row * grid[1] + column
    displaced = jnp.tril((cell[:, None] == cell) & mask, -1).any(axis=1)
    target = jnp.concatenate([offset, jnp.sqrt(size)], axis=1)
    return Assignment(row, column, jnp.zeros_like(row), target, mask & ~displaced)


def decode_yolov1(
    raw: Float[Array, "rows columns boxes 4"],
) -> Float[Array, "rows columns boxes 4"]:
    """Decodes (x, y, sqrt(w), sqrt(h)) to corners. x and y are offsets inside the cell."""
    rows, columns = raw.shape[:2]
    centres = (cell_corners((rows, columns)) + raw[..., :2]) / jnp.array([columns, rows])
    return to_corners(jnp.concatenate([centres, jnp.square(raw[..., 2:])], axis=-1))


def assign_yolov2(
    boxes: Float[Array, "n 4"],
    mask: Bool[Array, " n"],
    grid: Size,
    anchors: Float[Array, "anchors 2"],
    *,
    stride: int = 32,
    centres: str = "sigmoid",
    predicted: Float[Array, "rows columns anchors 4"] | None = None,
) -> Assignment:
    """Assigns each box to its centre's cell and the anchor closest in shape. The last box wins.

    The target is the centre as `centre_outputs` gives it, then the logarithms of the box's width
    and height over the anchor's.

    Args:
        boxes: Corners.
        mask: False on padding.
        grid: The grid's (rows, columns).
        anchors: (width, height) in input pixels.
        stride: Input pixels per cell.
        centres: As for `decode_yolov2`.
        predicted: Decoded boxes whose shapes are matched instead (darknet's bias_match=0).
    """
    row, column, offset, size = _locate(boxes, grid)
    cells = jnp.array(grid[::-1])
    anchor_sizes = jnp.asarray(anchors) / stride
    if predicted is None:
        anchor = shape_iou(size * cells, anchor_sizes).argmax(axis=1)
    else:
        shapes = to_centres(predicted[row, column])[..., 2:]
        anchor = jax.vmap(shape_iou)(size[:, None], shapes)[:, 0].argmax(axis=1)
    flat_index = (row * grid[1] + column) * len(anchor_sizes) + anchor
    displaced = jnp.triu((flat_index[:, None] == flat_index) & mask, 1).any(axis=1)
    centre = offset if centres == "sigmoid" else (offset - 0.5) / anchor_sizes[anchor]
    target = jnp.concatenate([centre, jnp.log(size * cells / anchor_sizes[anchor])], axis=1)
    return Assignment(row, column, anchor, target, mask & ~displaced)


def centre_outputs(raw: Float[Array, "... 4"], centres: str) -> Float[Array, "... 4"]:
    """Returns the four box outputs as the loss compares them: the centre with a sigmoid, or raw."""
    if centres not in CENTRES:
        raise UserError(f"centres cannot be {centres!r}. {suggest(centres, CENTRES)}")
    centre = jax.nn.sigmoid(raw[..., :2]) if centres == "sigmoid" else raw[..., :2]
    return jnp.concatenate([centre, raw[..., 2:]], axis=-1)


def decode_yolov2(
    raw: Float[Array, "rows columns anchors 4"],
    anchors: Float[Array, "anchors 2"],
    *,
    stride: int = 32,
    centres: str = "sigmoid",
) -> Float[Array, "rows columns anchors 4"]:
    """Decodes (tx, ty, tw, th) to corners. Anchors are (width, height) in input pixels.

    With `centres` "sigmoid", a centre stays inside its cell. With "anchor" it moves from the
    cell's middle by t times the anchor's size, as in region proposal networks.
    """
    rows, columns = raw.shape[:2]
    anchor_sizes, offset = jnp.asarray(anchors) / stride, centre_outputs(raw, centres)[..., :2]
    offset = offset if centres == "sigmoid" else 0.5 + offset * anchor_sizes
    size = anchor_sizes * jnp.exp(jnp.minimum(raw[..., 2:], MAX_EXPONENT))
    boxes = jnp.concatenate([cell_corners((rows, columns)) + offset, size], axis=-1)
    return to_corners(boxes / jnp.array([columns, rows, columns, rows]))


def _locate(boxes: Array, grid: Size) -> tuple[Array, Array, Array, Array]:
    """Returns each box's row, column, (x, y) inside that cell, and (width, height)."""
    centre, size = jnp.split(to_centres(boxes), 2, axis=-1)
    cells = jnp.array(grid[::-1])
    cell = jnp.clip(jnp.int32(centre * cells), 0, cells - 1)
    return cell[:, 1], cell[:, 0], centre * cells - cell, jnp.maximum(size, MIN_SIDE)
