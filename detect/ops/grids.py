"""YOLO's grids: which slot answers for which object, and the boxes that slots predict."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from detect.errors import UserError, suggest
from detect.ops.boxes import shape_iou, to_centres, to_corners
from detect.ops.coding import LARGEST_EXPONENT, SMALLEST_SIDE
from detect.structures import Size

CENTRES = ("sigmoid", "anchor")


class Assignment(NamedTuple):
    """For each of an image's padded boxes, its place on the grid."""

    row: Int[Array, " n"]
    column: Int[Array, " n"]
    anchor: Int[Array, " n"]  # 0 in YOLOv1, which has none.
    target: Float[Array, "n 4"]  # What the slot's four box outputs should be.
    mask: Bool[Array, " n"]  # False on padding, and for a box whose slot another one took.


def cell_corners(grid: Size) -> Float[Array, "rows columns 1 2"]:
    """Each cell's (column, row)."""
    columns, rows = jnp.meshgrid(jnp.arange(grid[1]), jnp.arange(grid[0]))
    return jnp.stack([columns, rows], axis=-1)[:, :, None].astype(jnp.float32)


def assign_yolov1(boxes: Float[Array, "n 4"], mask: Bool[Array, " n"], grid: Size) -> Assignment:
    """Each box goes to the cell that holds its centre, and the first box in a cell wins.

    The target is the centre's offset in the cell, then the square roots of width and height.
    """
    row, column, offset, size = _locate(boxes, grid)
    cell = row * grid[1] + column
    beaten = jnp.tril((cell[:, None] == cell) & mask, -1).any(axis=1)
    target = jnp.concatenate([offset, jnp.sqrt(size)], axis=1)
    return Assignment(row, column, jnp.zeros_like(row), target, mask & ~beaten)


def decode_yolov1(
    raw: Float[Array, "rows columns boxes 4"],
) -> Float[Array, "rows columns boxes 4"]:
    """Corners from (x, y, sqrt(w), sqrt(h)), with x and y inside the cell."""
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
    """Each box goes to its centre's cell and the anchor of the nearest shape. The last one wins.

    The target is the centre as `centre_outputs` gives it, then the logarithms of the box's width
    and height over the anchor's.

    Args:
        boxes: Corners.
        mask: False on padding.
        grid: Its (rows, columns).
        anchors: (width, height) in input pixels.
        stride: Input pixels for each cell.
        centres: As for `decode_yolov2`.
        predicted: Decoded boxes whose shapes choose in the anchors' place (darknet's bias_match=0).
    """
    row, column, offset, size = _locate(boxes, grid)
    cells = jnp.array(grid[::-1])
    in_cells = jnp.asarray(anchors) / stride
    if predicted is None:
        anchor = shape_iou(size * cells, in_cells).argmax(axis=1)
    else:
        shapes = to_centres(predicted[row, column])[..., 2:]
        anchor = jax.vmap(shape_iou)(size[:, None], shapes)[:, 0].argmax(axis=1)
    slot = (row * grid[1] + column) * len(in_cells) + anchor
    beaten = jnp.triu((slot[:, None] == slot) & mask, 1).any(axis=1)
    centre = offset if centres == "sigmoid" else (offset - 0.5) / in_cells[anchor]
    target = jnp.concatenate([centre, jnp.log(size * cells / in_cells[anchor])], axis=1)
    return Assignment(row, column, anchor, target, mask & ~beaten)


def centre_outputs(raw: Float[Array, "... 4"], centres: str) -> Float[Array, "... 4"]:
    """A slot's four box outputs as the loss compares them: with a sigmoid on the centre, or not."""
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
    """Corners from (tx, ty, tw, th). Anchors are (width, height) in input pixels.

    With `centres` "sigmoid", a centre stays inside its cell. With "anchor" it moves from the
    cell's middle by t times the anchor's size, as in region proposal networks.
    """
    rows, columns = raw.shape[:2]
    in_cells, offset = jnp.asarray(anchors) / stride, centre_outputs(raw, centres)[..., :2]
    offset = offset if centres == "sigmoid" else 0.5 + offset * in_cells
    size = in_cells * jnp.exp(jnp.minimum(raw[..., 2:], LARGEST_EXPONENT))
    boxes = jnp.concatenate([cell_corners((rows, columns)) + offset, size], axis=-1)
    return to_corners(boxes / jnp.array([columns, rows, columns, rows]))


def _locate(boxes: Array, grid: Size) -> tuple[Array, Array, Array, Array]:
    """Each box's row, column, (x, y) inside that cell, and (width, height)."""
    centre, size = jnp.split(to_centres(boxes), 2, axis=-1)
    cells = jnp.array(grid[::-1])
    cell = jnp.clip(jnp.int32(centre * cells), 0, cells - 1)
    return cell[:, 1], cell[:, 0], centre * cells - cell, jnp.maximum(size, SMALLEST_SIDE)
