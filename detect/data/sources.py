"""From a path to a draft: recognises the format, finds the pictures and names the splits."""

from pathlib import Path

from detect.data.draft import Draft
from detect.data.files import read_xml, suffix_of
from detect.data.findings import Findings
from detect.data.names import UNSPLIT
from detect.data.pairing import Folder
from detect.data.readers import voc
from detect.errors import UserError


def gather(source: str, images: Path | None, findings: Findings, *, pixels: bool) -> Draft:
    folder = Folder(Path(source).absolute(), images)
    if not folder.root.is_dir():
        raise UserError(f"{source}: no such folder.")
    draft = Draft("voc", [])
    for path in folder.files:
        if suffix_of(path) == ".xml":
            with findings.collecting():
                draft.entries += voc.parse(read_xml(path), path, findings).entries
    folder.pair(draft.entries, findings)
    voc.apply_lists(draft, folder, findings)
    for entry in draft.entries:
        entry.splits = entry.splits or (UNSPLIT,)
    return draft
