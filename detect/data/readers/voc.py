"""PASCAL VOC: one XML file an image, and in the devkit's layout one list a split."""

import re
from collections.abc import Sequence
from pathlib import Path

from lxml import etree

from detect.data.classes import class_name
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Object, RawDataset, RawImage, Units, flag, stated_size
from detect.data.names import portable, role, stem_of
from detect.data.parsing import number, read_lines
from detect.errors import UserError

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def parse(root: etree._Element, path: Path, findings: Findings) -> RawDataset:
    """One `<annotation>`. Only an object's own name and box are read, not those of its parts."""
    size = _texts(root.find("{*}size"))
    name, location = (root.findtext(tag, "").strip() for tag in ("{*}filename", "{*}path"))
    entry = RawImage(
        id=path.stem,
        origin=path,
        name=location if location and portable(location).name == name else name,
        size=stated_size(size.get("height"), size.get("width")),
        units=Units.VOC,
    )
    for element in root.iterfind("{*}object"):
        try:
            entry.objects.append(_object(element))
        except UserError as error:
            findings.refuse(f"{path}, line {element.sourceline}: the object's {error}")
    return RawDataset("voc", [entry])


def _object(element: etree._Element) -> Object:
    fields, box = _texts(element), element.find("{*}bndbox")
    if not fields.get("name"):
        raise UserError("<name> is missing.")
    if box is None:
        raise UserError("<bndbox> is missing.")
    corners = _texts(box)
    x1, y1, x2, y2 = (number(corners.get(tag), tag) for tag in _CORNERS)
    difficult = flag(fields.get("difficult"))
    return Object(class_name(fields["name"]), (x1, y1, x2, y2), element.sourceline, difficult)


def _texts(element: etree._Element | None) -> dict[str, str]:
    """The text of each child, by its tag."""
    children = () if element is None else element.iterchildren(etree.Element)
    return {child.tag.rpartition("}")[2]: (child.text or "").strip() for child in children}


def apply_lists(draft: RawDataset, paths: Sequence[Path], findings: Findings) -> None:
    """Splits the entries by lists from `ImageSets`, year by year, and drops the unlisted ones."""
    years = dict.fromkeys(filter(None, map(devkit_of, paths)))
    for year in years:
        own = (e for e in draft.entries if len(years) == 1 or year in Path(e.origin).parents)
        entries = {str(entry.id): entry for entry in own}
        late = _is_2010_or_later(year, entries)
        draft.metric = draft.metric if late else "voc07"
        known = len(entries)
        for path in paths:
            if devkit_of(path) == year:
                with findings.collecting():
                    _apply_list(path, entries, late, findings)
        draft.entries += list(entries.values())[known:]
    if not any(entry.splits for entry in draft.entries):
        return
    for entry in draft.entries:
        if not entry.splits:
            findings.add("unlisted", entry)
    draft.entries = [entry for entry in draft.entries if entry.splits]


def devkit_of(path: Path) -> Path | None:
    """The folder that a list in `ImageSets/Main`, or in `ImageSets` itself, belongs to."""
    if path.suffix.lower() != ".txt":
        return None
    sets = path.parent.parent if path.parent.name.lower() == "main" else path.parent
    return sets.parent if sets.name.lower() == "imagesets" else None


def _is_2010_or_later(year: Path, entries: dict[str, RawImage]) -> bool:
    if re.search(r"VOC.?201\d", year.name, re.IGNORECASE):
        return True
    return any(re.fullmatch(r"201[012]_\d{6}", stem) for stem in entries)


def _apply_list(path: Path, entries: dict[str, RawImage], late: bool, findings: Findings) -> None:
    """Puts the listed entries in a split, adding one for each line that names nothing."""
    lines = [line for _, line in read_lines(path)]
    if "_" in path.stem and all(re.search(r"\s(-1|0|1)$", line) for line in lines):
        return  # One class's list, as `cat_train.txt` is.
    stems = dict.fromkeys(x if x in entries else stem_of(x.removesuffix(".xml")) for x in lines)
    missing = [stem for stem in stems if stem not in entries or not entries[stem].labelled]
    # The test labels of the later challenges are secret, apart from a few for other tasks.
    if role(path.stem) == "test" and (len(missing) == len(stems) or (late and missing)):
        findings.add("unlabelled_split", path)
        return
    if len(missing) == len(stems):
        cause = f"none of its images has an XML file under {devkit_of(path)}"
        raise UserError(f"{path}: {cause if stems else 'it is empty'}. Mend or remove the list.")
    for stem in stems:
        if stem not in entries:
            entries[stem] = RawImage(stem, path, stem, labelled=False)
        entries[stem].splits += (path.stem,)
