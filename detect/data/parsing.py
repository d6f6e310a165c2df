"""Lists folders and parses files. All decoding of bytes to text is here."""

import codecs
import gzip
import json
import math
import os
import re
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

import yaml
from lxml import etree

from detect.common.progress import log
from detect.data.ingest.findings import Findings
from detect.data.names import split_of_path
from detect.errors import UserError

MAX_FILE_BYTES = 2**31
MAX_YAML_BYTES = 2**24
MAX_YAML_REPEATED = 10**6  # Characters that aliases may add to a document.

_MAX_NUMBER = 1e15  # Tools write larger ones for "none", and their products overflow.
_NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_CHUNK_BYTES = 2**20
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_EMPTY_TEXTS = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Neither Excel nor Notepad writes these, and a few words in Windows-1252 would pass for them.
_RARE_ENCODINGS = [
    *(f"cp{number}" for number in (437, 720, 737, 775, *range(850, 870), 1006, 1125, 1258)),
    *(f"cp{number}" for number in (273, 424, 500, 875, 1026, 1140)),
    *(f"iso8859-{number}" for number in (3, 4, 10, 14, 15, 16)),
    *("iso-8859-1", "iso-8859-13", "hp-roman8", "maciceland", "maclatin2", "macturkish"),
]


def walk(
    folder: Path,
    *,
    depth: float = math.inf,
    folders: bool = False,
    findings: Findings | None = None,
) -> list[Path]:
    """Lists the non-hidden files under `folder`, following links, in the same order everywhere.

    `depth` limits how many folders down it goes. With `folders`, it lists folders too. A folder
    that several paths lead to is listed once for each split that they name, by its own path if
    possible. What is left out goes to `findings`, or else to the log.
    """

    def skip(path: Path, cause: str | None) -> None:
        if findings is None:
            log.warning("%s is skipped (%s).", path, cause)
        else:
            findings.add_once("skipped_folder", f"{path} ({cause})")

    paths: list[Path] = []
    listed = set()
    pending = deque([(folder, 0)])
    while pending:
        parent, level = pending.popleft()
        real = Path(os.path.realpath(parent))
        above = (Path(os.path.realpath(path)) for path in parent.parents[:level])
        key = real, split_of_path(parent, folder)
        if key in listed or (parent.is_symlink() and any(x.is_relative_to(real) for x in above)):
            skip(parent, f"it leads to {real}")
            continue
        listed.add(key)
        for child in _children(parent, skip):
            path, is_folder = parent / child.name, child.is_dir()
            if folders or not is_folder:
                paths.append(path)
            if is_folder and level < depth:
                enqueue = pending.append if child.is_symlink() else pending.appendleft
                enqueue((path, level + 1))
    return sorted(paths, key=attrgetter("parts"))


def _children(folder: Path, skip: Callable[[Path, str | None], None]) -> list[os.DirEntry]:
    """Returns the entries of a folder, without the hidden ones and the links that never end."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=attrgetter("name"))
    except OSError as error:
        skip(folder, error.strerror)
        return []
    children = []
    for entry in entries:
        if not entry.name.startswith(".") and entry.name not in _SYSTEM_FOLDERS:
            try:
                entry.is_dir()
                children.append(entry)
            except OSError as error:
                skip(folder / entry.name, error.strerror)
    return children


def suffix_of(path: Path) -> str:
    """Returns the suffix in lower case, ignoring a final `.gz`."""
    stem, dot, suffix = path.name.lower().removesuffix(".gz").rpartition(".")
    return dot + suffix if stem else ""


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """Reads an annotation file, and decompresses it if its name ends in `.gz`."""
    try:
        if path.name.lower().endswith(".gz"):
            chunks: list[bytes] = []
            with gzip.open(path) as file:
                while file.tell() <= limit and (chunk := file.read(_CHUNK_BYTES)):
                    chunks.append(chunk)
                if file.tell() <= limit:
                    return b"".join(chunks)
        else:
            with path.open("rb", buffering=0) as file:
                if os.fstat(file.fileno()).st_size <= limit:
                    return file.read()
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{path}: cannot be read ({cause}).") from None
    except MemoryError:
        raise UserError(f"{path}: too large for the memory. Split it into several.") from None
    raise UserError(f"{path}: larger than the limit of {limit >> 20} MiB. Split it into several.")


def read_text(path: Path, findings: Findings | None = None, limit: int = MAX_FILE_BYTES) -> str:
    """Reads text in UTF-8, UTF-16 or a code page. Any but the first is noted in `findings`."""
    from bs4.dammit import UnicodeDammit  # Slow to import, and XML and JSON do without it.

    if (data := read_bytes(path, limit)) in _EMPTY_TEXTS:
        return ""
    decoded = UnicodeDammit(data, user_encodings=["utf-8"], exclude_encodings=_RARE_ENCODINGS)
    text = decoded.unicode_markup
    # UTF-16 with no byte-order mark is valid UTF-8, with NULs.
    if text is None or decoded.contains_replacement_characters or "\0" in text:
        raise UserError(f"{path}: not text in a known encoding. Save it as UTF-8.")
    if findings is not None and decoded.original_encoding != "utf-8":
        findings.add_once("other_encoding", f"{path} (read as {decoded.original_encoding})")
    return text


def read_lines(path: Path, findings: Findings | None = None) -> list[tuple[int, str]]:
    """Returns (line number, stripped text) for each line that is not blank."""
    lines = enumerate(map(str.strip, read_text(path, findings).splitlines()), 1)
    return [(number, line) for number, line in lines if line]


def read_json(path: Path, object_hook: Callable[[dict], Any] | None = None) -> Any:
    try:
        # No variable holds the bytes, so they are freed as soon as they are decoded.
        return json.loads(read_bytes(path), object_hook=object_hook)
    except UserError:
        raise
    except UnicodeDecodeError as error:
        where = f"{path}, line {error.object.count(0x0A, 0, error.start) + 1}"
        raise UserError(f"{where}: the text is in another encoding. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise UserError(f"{path}, {where}: broken JSON ({error.msg}).") from None
    except ValueError as error:
        raise UserError(f"{path}: broken JSON ({error}).") from None
    except RecursionError:
        raise UserError(f"{path}: nested too deeply to be annotations.") from None


def read_xml(path: Path) -> etree._Element:
    """Parses XML and returns the root element. Entities stay unexpanded, and nothing is fetched."""
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        return etree.fromstring(read_bytes(path), parser)
    except etree.XMLSyntaxError as error:
        advice = " Save it as UTF-8." if "encod" in error.msg.lower() else ""
        raise UserError(f"{path}, line {error.lineno}: broken XML ({error.msg}).{advice}") from None


def read_yaml(
    path: Path, findings: Findings | None = None, kind: type[yaml.BaseLoader] = yaml.BaseLoader
) -> Any:
    """Parses YAML with every scalar as a string, so that `no` and `010` stay names."""

    @cache
    def expanded_size(node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return len(node.value) + 1
        is_mapping = isinstance(node, yaml.MappingNode)
        children = [child for pair in node.value for child in pair] if is_mapping else node.value
        return 1 + sum(map(expanded_size, children))

    text = read_text(path, findings, MAX_YAML_BYTES)
    try:
        loader = kind(text)
        if (root := loader.get_single_node()) is None:
            return None
        if expanded_size(root) > 2 * len(text) + MAX_YAML_REPEATED:
            raise UserError(f"{path}: its aliases repeat over {MAX_YAML_REPEATED:,} characters.")
        return loader.construct_document(root)
    except yaml.YAMLError as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f", line {mark.line + 1}" if mark else ""
        raise UserError(f"{path}{where}: broken YAML ({cause}).") from None
    except RecursionError:
        raise UserError(f"{path}: nested too deeply, or an alias contains itself.") from None


def to_float(value: Any, what: str) -> float:
    """Parses a finite number. The error says what is wrong, and the caller adds where."""
    try:
        if abs(result := float(value)) < _MAX_NUMBER:
            return result
    except TypeError, ValueError, OverflowError:
        pass
    if value in (None, ""):
        raise UserError(f"{what} is missing.")
    raise UserError(f"{what} is {value!r:.60}, which is not a finite number.")


def to_floats(values: Sequence[Any], names: Sequence[str] | str) -> list[float]:
    """Parses numbers as `to_float` does, but faster. `names` is one for each, or one for all."""
    try:
        numbers = list(map(float, values))
        if sum(map(abs, numbers)) < _MAX_NUMBER:
            return numbers
    except TypeError, ValueError, OverflowError:
        pass
    return list(map(to_float, values, [names] * len(values) if isinstance(names, str) else names))


def is_number(text: str) -> bool:
    """Tells whether a cell is a number, with a decimal point or a decimal comma."""
    return bool(_NUMBER.fullmatch(text))


def to_bool(value: Any) -> bool:
    """Parses a boolean in the spellings that annotation tools use."""
    return bool(value) and str(value).strip().lower() in ("1", "1.0", "true", "yes")
