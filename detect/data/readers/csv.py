"""CSV: one row per box, with its image, its class and its corners, usually below a header."""

import csv
import io
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

from detect.data.classes import class_name
from detect.data.ingest.conventions import MAX_FRACTION
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Object, RawDataset, RawImage, Units, stated_size
from detect.data.names import split_of_folder, stem_of
from detect.data.parsing import read_text, to_bool, to_floats
from detect.data.readers.csv_columns import CORNERS, MORE_CORNERS, Table, columns_help
from detect.data.readers.shapes import enclosing_box
from detect.errors import UserError

_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # 123,456: thousands, or three decimals
_THOUSANDS = re.compile(r"-?[1-9][.,]\d{3}")  # 1,234: as likely as the other, in pixels


def parse(table: Table, path: Path, findings: Findings) -> RawDataset:
    raw_images: dict[tuple[str, str], RawImage] = {}
    marks = _DecimalMarks(table.delimiter)
    is_quadrilateral = table.columns.keys() >= {*MORE_CORNERS}
    corners = CORNERS + MORE_CORNERS if is_quadrilateral else CORNERS
    for line, row in _rows(table, path, findings):
        name, split = row["filename"], row.get("split", "")
        size = _stated_size(row.get("height", ""), row.get("width", ""))
        if (name, split) not in raw_images:
            splits = (split_of_folder(split) or split,) if split else ()
            raw_images[name, split] = RawImage(stem_of(name), path, name, size, splits=splits)
        raw, cells = raw_images[name, split], [row[corner] for corner in corners]
        try:
            if not name:
                raise UserError("the filename is missing.")
            if size and raw.size and size != raw.size:
                raise UserError("width and height must be the image's, and equal in all its rows.")
            if any(cells):
                raw.objects.append(_parse_object(row, marks.numbers(cells, corners, line), line))
                if is_quadrilateral:
                    findings.add("shape_to_box", raw)
        except UserError as error:
            findings.refuse(f"{path}, line {line}: {error}")
    for doubt in marks.doubts():
        findings.refuse(f"{path}, {doubt}")
    if all(max(item.box) <= MAX_FRACTION for raw in raw_images.values() for item in raw.objects):
        for raw in raw_images.values():
            raw.units = Units.FRACTIONS
    is_open_images = {"ImageID", "LabelName"} <= {cell.strip() for cell in table.header}
    return RawDataset("csv", list(raw_images.values()), is_catalogue=is_open_images)


class _DecimalMarks:
    """Parses numbers with a decimal point or comma, and notices a mark that may group thousands."""

    def __init__(self, delimiter: str):
        # Where commas separate the cells, one in a number is the less likely to be decimal.
        self._unproven = {".": _THOUSANDS, ",": _GROUPED if delimiter == "," else _THOUSANDS}
        self._doubts: dict[str, str] = {}

    def numbers(self, cells: list[str], columns: tuple[str, ...], line: int) -> list[float]:
        text = "".join(cells)
        for mark in [mark for mark in self._unproven if mark in text]:
            marked = [(name, x) for name, x in zip(columns, cells, strict=True) if mark in x]
            if all(self._unproven[mark].fullmatch(cell) for _, cell in marked):
                self._doubts.setdefault(mark, "line {}: {} is {}".format(line, *marked[0]))
            else:
                del self._unproven[mark]
        if "," in text:
            cells = [
                x.replace(",", ".") if x.count(",") == 1 and "." not in x else x for x in cells
            ]
        return to_floats(cells, columns)

    def doubts(self) -> list[str]:
        """Returns a refusal for each mark that no cell has shown to be decimal."""
        return [
            f"{place}, which may have three decimals or be above a thousand. Save the file with "
            "decimal points and no thousands separator."
            for mark, place in self._doubts.items()
            if mark in self._unproven
        ]


def _rows(table: Table, path: Path, findings: Findings) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each row's line number and cells by column. Skips empty rows and repeated headers."""
    lines = islice(io.StringIO(read_text(path, findings), newline=""), table.lines_above, None)
    reader = csv.reader(lines, delimiter=table.delimiter, skipinitialspace=True)
    width = max(index for index, cell in enumerate(table.header, 1) if cell.strip())
    try:
        for cells in reader:
            line = table.lines_above + reader.line_num
            if cells == table.header or not "".join(cells).strip():
                continue
            if len(cells) < width or "".join(cells[len(table.header) :]).strip():
                findings.refuse(
                    f"{path}, line {line}: {len(cells)} cells for the {width} columns "
                    f"{', '.join(table.header[:width])}. {columns_help()}"
                )
            else:
                yield line, {column: cells[i].strip() for column, i in table.columns.items()}
    except csv.Error as error:
        line = table.lines_above + reader.line_num
        raise UserError(f"{path}, line {line}: broken CSV ({error}).") from None


@lru_cache(1024)
def _stated_size(height: str, width: str) -> tuple[int, int] | None:
    return stated_size(height.replace(",", "."), width.replace(",", "."))


def _parse_object(row: dict[str, str], values: list[float], line: int) -> Object:
    if not row["class"]:
        raise UserError("the class is missing.")
    x1, y1, x2, y2 = values if len(values) == 4 else enclosing_box(values[::2], values[1::2])
    difficult, crowd = to_bool(row.get("difficult")), to_bool(row.get("crowd"))
    return Object(class_name(row["class"]), (x1, y1, x2, y2), line, difficult, crowd)
