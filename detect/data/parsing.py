"""Lists folders and parses files. All decoding of bytes to text is here."""

import gzip
import json
import math
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from lxml import etree

from detect.common.progress import log
from detect.errors import UserError

MAX_FILE_BYTES = 2**31
MAX_YAML_BYTES = 2**24

_MAX_NUMBER = 1e15  # Tools write larger ones for "none", and their products overflow.
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def walk(folder: Path, *, depth: float = math.inf, folders: bool = False) -> list[Path]:
    """Lists the non-hidden files under `folder`, following links, in the same order everywhere.

    `depth` limits how many folders down it goes. With `folders`, it lists folders too.
    """
    paths: list[Path] = []

    def visit(folder: Path, ancestors: frozenset[Path]) -> None:
        if (real := folder.resolve()) in ancestors:
            return
        try:
            with os.scandir(folder) as listing:
                children = sorted((child.name, child.is_dir()) for child in listing)
        except OSError as error:
            log.warning("%s is skipped: it cannot be listed (%s).", folder, error.strerror)
            return
        for name, is_folder in children:
            if name.startswith(".") or name in _SYSTEM_FOLDERS:
                continue
            if folders or not is_folder:
                paths.append(folder / name)
            if is_folder and len(ancestors) < depth:
                visit(folder / name, ancestors | {real})

    visit(folder, frozenset())
    return paths


def suffix_of(path: Path) -> str:
    """Returns the suffix in lower case, ignoring a final `.gz`."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix == ".gz" else suffix


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """Reads an annotation file, and decompresses it if its name ends in `.gz`."""
    try:
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as file:
                data = file.read(limit + 1)
            if len(data) <= limit:
                return data
        elif path.stat().st_size <= limit:
            return path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{path}: cannot be read ({cause}).") from None
    raise UserError(f"{path}: larger than the limit of {limit >> 20} MiB. Split it into several.")


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error.object, error.start) from None
    if "\0" in text:  # UTF-16 with no byte-order mark is valid UTF-8.
        raise _not_utf8(path, text.encode(), text.index("\0"))
    return text


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Returns (line number, stripped text) for each line that is not blank."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    return [(number, line) for number, line in lines if line]


def read_json(path: Path, object_hook: Callable[[dict], Any] | None = None) -> Any:
    try:
        # No variable holds the bytes, so they are freed as soon as they are decoded.
        return json.loads(read_bytes(path), object_hook=object_hook)
    except UserError:
        raise
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error.object, error.start) from None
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


def read_yaml(path: Path) -> Any:
    """Parses YAML with every scalar as a string, so that `no` and `010` stay names."""
    try:
        return yaml.load(read_text(path, MAX_YAML_BYTES), yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f", line {mark.line + 1}" if mark else ""
        raise UserError(f"{path}{where}: broken YAML ({cause}).") from None
    except RecursionError:
        raise UserError(f"{path}: nested too deeply to describe a data set.") from None


def to_float(value: Any, what: str) -> float:
    """Parses a finite number. The error says what is wrong, and the caller adds where."""
    try:
        if abs(result := float(value)) < _MAX_NUMBER:
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    if value in (None, ""):
        raise UserError(f"{what} is missing.")
    raise UserError(f"{what} is {value!r:.60}, which is not a finite number.")


def to_bool(value: Any) -> bool:
    """Parses a boolean in the spellings that annotation tools use."""
    return bool(value) and str(value).strip().lower() in ("1", "1.0", "true", "yes")


def _not_utf8(path: Path, data: bytes, position: int) -> UserError:
    line = data.count(b"\n", 0, position) + 1
    return UserError(f"{path}, line {line}: the text is in another encoding. Save it as UTF-8.")
