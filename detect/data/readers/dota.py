"""DOTA: one text file per image, and a row per object, as four corners, class and difficulty."""

from detect.data.classes import class_name
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Object, RawImage
from detect.data.parsing import is_number, to_floats
from detect.data.readers.shapes import enclosing_box
from detect.errors import UserError

_HEADERS = ("imagesource:", "gsd:")


def recognises(text: str) -> bool:
    numeric = [is_number(cell) for cell in text.split()[:9]]
    return text.startswith(_HEADERS) or numeric == [True] * 8 + [False]


def add_row(text: str, line: int, raw: RawImage, findings: Findings) -> None:
    if text.startswith(_HEADERS):
        return
    cells = text.split()
    if len(cells) < 9:
        raise UserError("a DOTA row is: x and y of four corners, class, and 1 if it is difficult.")
    corners, words = to_floats(cells[:8], "a coordinate"), cells[8:]
    difficult = len(words) > 1 and words[-1].isdecimal() and words.pop() != "0"
    findings.add("shape_to_box", raw)
    box = enclosing_box(corners[::2], corners[1::2])
    raw.objects.append(Object(class_name(" ".join(words)), box, line, difficult))
