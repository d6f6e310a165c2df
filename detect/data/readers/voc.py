"""PASCAL VOC: one XML file per image and, in the devkit's layout, one list per split."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from lxml import etree

from detect.data.classes import class_name
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Box, Object, RawDataset, RawImage, Units, stated_size
from detect.data.names import portable, role, stem_of
from detect.data.parsing import read_lines, to_bool, to_float, to_floats
from detect.data.readers.shapes import centred_box, rotated_box
from detect.errors import UserError

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ROTATED = ("cx", "cy", "w", "h", "angle")


def parse(root: etree._Element, path: Path, findings: Findings) -> RawDataset:
    """Parses one `<annotation>`. Reads each object's name and box, but not those of its parts."""
    size = _texts(root.find("{*}size"))
    name, location = (root.findtext(tag, "").strip() for tag in ("{*}filename", "{*}path"))
    raw = RawImage(
        id=path.stem,
        origin=path,
        name=location if location and portable(location).name == name else name,
        size=stated_size(size.get("height"), size.get("width")),
        units=Units.VOC,
    )
    for element in root.iterfind("{*}object"):
        try:
            raw.objects.append(_parse_object(element, raw, findings))
        except UserError as error:
            findings.refuse(f"{path}, line {element.sourceline}: the object's {error}")
    return RawDataset("voc", [raw])


def _parse_object(element: etree._Element, raw: RawImage, findings: Findings) -> Object:
    fields = _texts(element)
    if not fields.get("name"):
        raise UserError("<name> is missing.")
    box, degrees = _box_and_rotation(element, fields)
    if degrees:
        findings.add("shape_to_box", raw)
        x1, y1, x2, y2 = rotated_box((box[0] - 1, box[1] - 1, box[2], box[3]), degrees)
        box = x1 + 1, y1 + 1, x2, y2
    difficult = to_bool(fields.get("difficult"))
    return Object(class_name(fields["name"]), box, element.sourceline, difficult)


def _box_and_rotation(element: etree._Element, fields: dict[str, str]) -> tuple[Box, float]:
    """Returns an object's box in VOC's pixels, and the degrees that it turns about its centre."""
    if "bndbox" in fields:
        x1, y1, x2, y2 = _numbers(element, "{*}bndbox", _CORNERS)
        path = "{*}attributes/{*}attribute[{*}name='rotation']/{*}value"  # CVAT's
        rotation = "attributes" in fields and element.findtext(path)
        return (x1, y1, x2, y2), to_float(rotation or 0, "rotation")
    if "robndbox" in fields:  # roLabelImg's
        *centre_and_size, radians = _numbers(element, "{*}robndbox", _ROTATED)
        x1, y1, x2, y2 = centred_box(*centre_and_size)
        return (x1 + 1, y1 + 1, x2, y2), math.degrees(radians)
    raise UserError("<bndbox> is missing.")


def _numbers(element: etree._Element, child: str, tags: tuple[str, ...]) -> list[float]:
    texts = _texts(next(element.iterchildren(child)))
    return to_floats(list(map(texts.get, tags)), tags)


def _texts(element: etree._Element | None) -> dict[str, str]:
    """Returns the text of each child element, by tag."""
    children = () if element is None else element.iterchildren(etree.Element)
    return {child.tag.rpartition("}")[2]: (child.text or "").strip() for child in children}


def apply_lists(dataset: RawDataset, paths: Sequence[Path], findings: Findings) -> None:
    """Assigns splits from the lists in `ImageSets`, year by year, and drops unlisted images."""
    years = dict.fromkeys(filter(None, map(devkit_of, paths)))
    for year in years:
        in_year = (x for x in dataset.images if len(years) == 1 or year in Path(x.origin).parents)
        by_id = {str(raw.id): raw for raw in in_year}
        since_2010 = _is_2010_or_later(year, by_id)
        if dataset.format == "voc" and not since_2010:
            dataset.metric = "voc07"
        known = len(by_id)
        for path in paths:
            if devkit_of(path) == year:
                with findings.collecting():
                    _apply_list(path, by_id, since_2010, findings)
        dataset.images += list(by_id.values())[known:]
    if not any(raw.splits for raw in dataset.images):
        return
    for raw in dataset.images:
        if not raw.splits:
            findings.add("unlisted", raw)
    dataset.images = [raw for raw in dataset.images if raw.splits]


def devkit_of(path: Path) -> Path | None:
    """Returns the devkit folder of a list in `ImageSets/Main` or `ImageSets`, else None."""
    if path.suffix.lower() != ".txt":
        return None
    sets = path.parent.parent if path.parent.name.lower() == "main" else path.parent
    return sets.parent if sets.name.lower() == "imagesets" else None


def _is_2010_or_later(year: Path, by_id: dict[str, RawImage]) -> bool:
    if re.search(r"VOC.?201\d", year.name, re.IGNORECASE):
        return True
    return any(re.fullmatch(r"201[012]_\d{6}", stem) for stem in by_id)


def _apply_list(
    path: Path, by_id: dict[str, RawImage], since_2010: bool, findings: Findings
) -> None:
    """Adds the listed images to a split, creating a record for each line that matches none."""
    lines = [line for _, line in read_lines(path, findings)]
    if "_" in path.stem and all(re.search(r"\s(-1|0|1)$", line) for line in lines):
        return  # A per-class list, such as `cat_train.txt`.
    stems = dict.fromkeys(x if x in by_id else stem_of(x.removesuffix(".xml")) for x in lines)
    missing = [stem for stem in stems if stem not in by_id or not by_id[stem].labelled]
    # The test labels of the later challenges are not public, apart from a few for other tasks.
    if role(path.stem) == "test" and (len(missing) == len(stems) or (since_2010 and missing)):
        findings.add("unlabelled_split", path)
        return
    if len(missing) == len(stems):
        cause = f"none of its images has an XML file or other label under {devkit_of(path)}"
        raise UserError(f"{path}: {cause if stems else 'it is empty'}. Fix or remove the list.")
    for stem in stems:
        if stem not in by_id:
            by_id[stem] = RawImage(stem, path, stem, labelled=False)
        by_id[stem].splits += (path.stem,)
