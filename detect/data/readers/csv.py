"""CSV: a header, then one row per box, with its image, its class and its corners."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from detect.data.classes import class_name
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import NotAnnotations, Object, RawDataset, RawImage, Units, stated_size
from detect.data.names import split_of_folder, stem_of
from detect.data.parsing import to_bool, to_float
from detect.errors import UserError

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
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_MAX_HEADER_LINE = 20
_MAX_FRACTION = 1.5  # A file with no larger coordinate is in fractions, as Open Images is.
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: thousands, or three decimals


class Table(NamedTuple):
    text: str
    delimiter: str
    header: list[str]
    header_line: int
    columns: dict[str, int]


def recognise(text: str, path: Path) -> Table:
    """Finds the header, which may be below a title, and the delimiter."""
    for line_number, line in enumerate(islice(io.StringIO(text, newline=""), _MAX_HEADER_LINE), 1):
        for delimiter in ",;\t|":
            header = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            names = [re.sub(r"[\W_]", "", cell).lower() for cell in header]
            columns = {
                column: names.index(spelling)
                for column, spellings in (_REQUIRED | _OPTIONAL).items()
                for spelling in reversed(spellings)
                if spelling in names
            }
            if columns.keys() >= _REQUIRED.keys():
                return Table(text, delimiter, header, line_number, columns)
    raise NotAnnotations(f"{path}, line 1: no header that names the columns. {_columns_help()}")


def parse(table: Table, path: Path, findings: Findings) -> RawDataset:
    decimal_commas = any(
        "," in row[corner] and (table.delimiter != "," or not _GROUPED.fullmatch(row[corner]))
        for _, row in _rows(table, path, Findings())
        for corner in _CORNERS
    )
    raw_images: dict[tuple[str, str], RawImage] = {}
    for line, row in _rows(table, path, findings):
        name, split = row["filename"], row.get("split", "")
        size = stated_size(*(row.get(side, "").replace(",", ".") for side in ("height", "width")))
        if (name, split) not in raw_images:
            splits = (split_of_folder(split) or split,) if split else ()
            raw_images[name, split] = RawImage(stem_of(name), path, name, size, splits=splits)
        raw = raw_images[name, split]
        try:
            if not name:
                raise UserError("the filename is missing.")
            if size and raw.size and size != raw.size:
                raise UserError("width and height must be the image's, and equal in all its rows.")
            if any(row[corner] for corner in _CORNERS):
                raw.objects.append(_parse_object(row, line, decimal_commas))
        except UserError as error:
            findings.refuse(f"{path}, line {line}: {error}")
    if all(max(item.box) <= _MAX_FRACTION for raw in raw_images.values() for item in raw.objects):
        for raw in raw_images.values():
            raw.units = Units.FRACTIONS
    return RawDataset("csv", list(raw_images.values()))


def _rows(table: Table, path: Path, findings: Findings) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each row's line number and cells by column. Skips empty rows and repeated headers."""
    lines = islice(io.StringIO(table.text, newline=""), table.header_line, None)
    reader = csv.reader(lines, delimiter=table.delimiter, skipinitialspace=True)
    width = max(index for index, cell in enumerate(table.header, 1) if cell.strip())
    try:
        for cells in reader:
            line = table.header_line + reader.line_num
            if cells == table.header or not "".join(cells).strip():
                continue
            if len(cells) < width or "".join(cells[len(table.header) :]).strip():
                findings.refuse(
                    f"{path}, line {line}: {len(cells)} cells under a header of {width} "
                    f"({', '.join(table.header[:width])}). {_columns_help()}"
                )
            else:
                yield line, {column: cells[i].strip() for column, i in table.columns.items()}
    except csv.Error as error:
        line = table.header_line + reader.line_num
        raise UserError(f"{path}, line {line}: broken CSV ({error}).") from None


def _parse_object(row: dict[str, str], line: int, decimal_commas: bool) -> Object:
    if not row["class"]:
        raise UserError("the class is missing.")
    x1, y1, x2, y2 = (_coordinate(row[corner], corner, decimal_commas) for corner in _CORNERS)
    difficult, crowd = to_bool(row.get("difficult")), to_bool(row.get("crowd"))
    return Object(class_name(row["class"]), (x1, y1, x2, y2), line, difficult, crowd)


def _coordinate(cell: str, column: str, decimal_commas: bool) -> float:
    if ("." if decimal_commas else ",") in cell and _GROUPED.fullmatch(cell):
        raise UserError(
            f"{column} is {cell}, which may have three decimals or be above a thousand. Save the "
            "file with decimal points and no thousands separator."
        )
    if cell.count(",") == 1 and "." not in cell:
        cell = cell.replace(",", ".")
    return to_float(cell, column)


def _columns_help() -> str:
    def spell(column: str, spellings: tuple[str, ...]) -> str:
        return f"{column} (or {', '.join(other for other in spellings if other != column)})"

    required = ", ".join(map(spell, _REQUIRED, _REQUIRED.values()))
    return f"The columns are {required}, and optionally {', '.join(_OPTIONAL)}."
