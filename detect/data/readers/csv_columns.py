"""Finds the delimiter of a CSV file, and what its columns hold."""

import csv
import io
import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from detect.data.ingest.raw import NotAnnotations
from detect.data.names import is_image, portable
from detect.data.parsing import is_number
from detect.errors import UserError

CORNERS = ("xmin", "ymin", "xmax", "ymax")
MORE_CORNERS = ("x3", "y3", "x4", "y4")  # With these, the first two are any two corners.

_FILENAME_ALIASES = ("imagepath", "filepath", "imagename", "image", "file", "path", "imageid")
# The spellings of each column, best first. Case, spaces and punctuation do not matter.
_REQUIRED = {
    "filename": ("filename", *_FILENAME_ALIASES),
    "class": ("classname", "labelname", "class", "label", "category", "name"),
    "xmin": ("xmin", "x1", "left"),
    "ymin": ("ymin", "y1", "top"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
}
_OPTIONAL = {
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
    "difficult": ("difficult",),
    "crowd": ("iscrowd", "isgroupof"),
    "split": ("split", "subset", "set"),
}
_WITHOUT_HEADER = (
    ("filename", *CORNERS, "class"),  # RetinaNet's
    ("filename", "class", *CORNERS),
    ("filename", *CORNERS, "class", "width", "height"),
    ("filename", "width", "height", "class", *CORNERS),
)
_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 20
_SAMPLED_LINES = 200
_MAX_LINE = 10_000


class Table(NamedTuple):
    delimiter: str
    header: list[str]
    lines_above: int  # the title's and the header's
    columns: dict[str, int]
    has_header: bool = True


def recognise(text: str, path: Path) -> Table:
    """Finds the header, which may be below a title, or else a known order of columns."""
    sample = text[: _SAMPLED_LINES * _MAX_LINE]
    lines = [line[:_MAX_LINE] for line in islice(io.StringIO(sample, newline=""), _SAMPLED_LINES)]
    spellings = _REQUIRED | _OPTIONAL | {column: (column,) for column in MORE_CORNERS}
    for number, line in enumerate(lines[:_MAX_HEADER_LINE], 1):
        for delimiter in _DELIMITERS:
            header = _cells(line, delimiter)
            names = [re.sub(r"[\W_]", "", cell).lower() for cell in header]
            columns = {
                column: names.index(spelling)
                for column in spellings
                for spelling in reversed(spellings[column])
                if spelling in names
            }
            if columns.keys() >= _REQUIRED.keys():
                return Table(delimiter, header, number, columns)
    holds_boxes = False
    for delimiter in _DELIMITERS:
        rows = [[cell.strip() for cell in _cells(line, delimiter)] for line in lines]
        # A title may be above the rows, but not an unknown header, which has more cells.
        start = next((n for n, row in enumerate(rows) if not _is_title(row)), 0)
        if order := _order_of_columns(rows[start:]):
            columns = {name: index for index, name in enumerate(order)}
            return Table(delimiter, list(order), start, columns, has_header=False)
        holds_boxes |= any(4 <= sum(map(is_number, row)) < len(row) for row in rows)
    raise (UserError if holds_boxes else NotAnnotations)(
        f"{path}, line 1: no header that names the columns, and they are not plainly in the order "
        f"{', '.join(_WITHOUT_HEADER[0])}. {columns_help()}"
    )


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _is_title(row: list[str]) -> bool:
    return sum(map(bool, row)) <= 2 and not (row and is_image(portable(row[0])))


def _order_of_columns(rows: list[list[str]]) -> tuple[str, ...] | None:
    """Returns the only order that fits the first box, or else that keeps all corners in order."""
    if not rows or not rows[0] or not is_image(portable(rows[0][0])):
        return None

    def corners(row: list[str], order: tuple[str, ...]) -> list[float] | None:
        if len(row) < len(order) or any(row[len(order) :]):
            return None
        cells = [row[order.index(corner)] for corner in CORNERS]
        return [float(x.replace(",", ".")) for x in cells] if all(map(is_number, cells)) else None

    def is_ordered(box: list[float] | None) -> bool:
        return not box or (box[0] <= box[2] and box[1] <= box[3])

    fitting = ([order for order in _WITHOUT_HEADER if corners(row, order)] for row in rows)
    if len(orders := next(filter(None, fitting), [])) > 1:
        orders = [order for order in orders if all(is_ordered(corners(x, order)) for x in rows)]
    return orders[0] if len(orders) == 1 else None


def columns_help() -> str:
    def spell(column: str, spellings: tuple[str, ...]) -> str:
        return f"{column} (or {', '.join(other for other in spellings if other != column)})"

    required = ", ".join(map(spell, _REQUIRED, _REQUIRED.values()))
    return f"The columns are {required}, and optionally {', '.join(_OPTIONAL)}."
