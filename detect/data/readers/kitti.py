"""KITTI: one text file per image, and a row per object, whose fifth to eighth cells are its box."""

from detect.data.classes import class_name
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Object, RawImage
from detect.data.parsing import is_number, to_floats
from detect.errors import UserError

_COLUMNS = 14  # After the class. Results add a score.
_CORNERS = ("left", "top", "right", "bottom")
_ROW_HELP = (
    "A KITTI row is: class, truncated, occluded, alpha, left, top, right, bottom, and 7 more."
)


def recognises(text: str) -> bool:
    name, cells = _split(text)
    if len(cells) - _COLUMNS not in (0, 1) or not all(map(is_number, cells)):
        return False
    # With a number for a class, the row is as long as a YOLO polygon of seven points.
    truncated, occluded, _, *box = (float(cell.replace(",", ".")) for cell in cells[:7])
    return not is_number(name) or (truncated <= 1 and occluded in (0, 1, 2, 3) and max(box) > 2)


def add_row(text: str, line: int, raw: RawImage, findings: Findings) -> None:
    name, cells = _split(text)
    if len(cells) - _COLUMNS not in (0, 1):
        raise UserError(f"{len(cells) + 1} of the {_COLUMNS + 1} values. {_ROW_HELP}")
    x1, y1, x2, y2 = to_floats(cells[3:7], _CORNERS)
    if name.lower() == "dontcare":
        findings.add("ignore_region", raw)
    else:
        raw.objects.append(Object(class_name(name), (x1, y1, x2, y2), line))


def _split(text: str) -> tuple[str, list[str]]:
    """Returns the class, which may be several words, and the cells after it."""
    cells = text.split()
    start = next((n for n in range(1, len(cells)) if is_number(cells[n])), len(cells))
    return " ".join(cells[:start]), cells[start:]
