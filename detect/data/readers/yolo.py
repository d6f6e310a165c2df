"""YOLO text: one file per image and one row per box, as class and normalised centre and size."""

import re

from detect.data.ingest.conventions import looks_like_keypoints
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Object, RawImage
from detect.data.parsing import is_number, to_float, to_floats
from detect.data.readers.class_lists import Names, name_of
from detect.data.readers.shapes import centred_box, enclosing_box
from detect.errors import UserError

_MAX_FRACTION = 2.0  # A larger size is in pixels.
_ROW_HELP = "A row is: class, centre x, centre y, width, height, as fractions of the image."


def recognises(text: str) -> bool:
    cells = text.split()
    return len(cells) >= 5 and all(map(is_number, cells))


def resembles(text: str) -> bool:
    """Tells whether a row was meant as YOLO's, so that its mistake is worth a message."""
    numeric = [is_number(cell) for cell in re.split(r"[\s,;]+", text)]
    return sum(numeric) >= 3 and (numeric[0] or len(numeric) <= 6)


def add_row(text: str, line: int, raw: RawImage, findings: Findings, names: Names | None) -> None:
    cells = text.replace(",", ".").split()
    if len(cells) < 5:
        raise UserError(f"{len(cells)} of the 5 values, which spaces must separate. {_ROW_HELP}")
    index, values = to_float(cells[0], "the class"), to_floats(cells[1:], "a coordinate")
    if index < 0 or not index.is_integer():
        raise UserError(f"the class is {cells[0]}, but must be an integer from 0. {_ROW_HELP}")
    if len(cells) == 6:
        raise UserError(f"six columns; one is probably a confidence or a track id. {_ROW_HELP}")
    if len(values) > 4 and (len(values) % 2 or _has_flags(values)):
        raise UserError(f"{len(cells)} columns, probably a box followed by keypoints. {_ROW_HELP}")
    if max(values[2:]) > _MAX_FRACTION:
        raise UserError(f"{max(values):g} is probably in pixels. {_ROW_HELP}")
    name = name_of(int(index), names)
    if len(values) == 4:
        raw.objects.append(Object(name, centred_box(*values), line))
    else:
        findings.add("shape_to_box", raw)
        box = enclosing_box(values[::2], values[1::2])
        raw.objects.append(Object(name, box, line, maybe_keypoints=looks_like_keypoints(values)))


def _has_flags(values: list[float]) -> bool:
    """Detects keypoints, (x, y, flag of 0, 1 or 2). A border polygon has a few 0s and 1s too."""
    flags = values[6::3]
    return len(values) % 3 == 1 and {*flags} <= {0, 1, 2} and (2 in flags or len(flags) > 3)
