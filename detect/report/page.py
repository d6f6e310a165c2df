"""The building blocks of every page. A page is one file, with no script and no external link."""

import importlib.resources
import json
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from detect.common.files import write_atomic
from detect.common.outputs import require_signed
from detect.errors import UserError
from detect.report.markup import Html, join, tag

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
MAX_VALUE_LENGTH = 160


class Section(NamedTuple):
    """A part of a page. One with no content is left out."""

    title: str
    about: Any
    content: Any


def document(kind: str, title: str, lead: Any, sections: Iterable[Section]) -> Html:
    """Builds a complete page: the title, `lead`, links to the sections, and the sections."""
    filled = (section._replace(content=join(section.content)) for section in sections)
    shown = {"-".join(one.title.lower().split()): one for one in filled if one.content}
    style = importlib.resources.files(__package__).joinpath("style.css").read_text("utf-8")
    head = (
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("title", f"{title}: {kind}"),
        tag("style", Html(style)),
    )
    body = (
        tag("header", tag("p", kind, class_="kind"), tag("h1", title), lead),
        tag("nav", (tag("a", one.title, href=f"#{name}") for name, one in shown.items())),
        (
            tag("section", tag("h2", one.title), paragraph(one.about), one.content, id=name)
            for name, one in shown.items()
        ),
    )
    return Html("<!doctype html>\n" + tag("html", tag("head", head), tag("body", body), lang="en"))


def save(path: Path, page: Html) -> None:
    """Writes a page, in the place of nothing but an earlier page of the same kind."""
    header = re.search('<header><p class="kind">(.*?)</p>', page)
    assert header
    check_free(path, header[1])
    write_atomic(path, page.encode(errors="backslashreplace"))  # A file's name need not be Unicode.


def check_free(path: Path, kind: str) -> None:
    """Refuses a path at which a page of this kind may not be written."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"A report is HTML, but {path} does not end in .html. Choose another name.")
    signature = f'<header><p class="kind">{kind}</p>'.encode()
    require_signed(path, f"a {kind.lower()} page", signature)


def paragraph(*content: Any) -> Html:
    """Builds a paragraph of explanation."""
    return tag("p", content, class_="about")


def tiles(figures: Mapping[str, str]) -> Html:
    """Builds a row of headline figures, each with its name."""
    cells = (tag("div", tag("dt", name), tag("dd", value)) for name, value in figures.items())
    return tag("dl", cells, class_="tiles")


def grid(figures: Iterable[Html | None], kind: str = "charts") -> Html | None:
    """Lays out figures in as many columns as fit. Returns None if there are none."""
    content = join(figures)
    return tag("div", content, class_=kind) if content else None


def table(head: Sequence[Any], rows: Iterable[Iterable[Any]], kind: str = "numbers") -> Html | None:
    """Builds a table, which scrolls if it is long. Returns None if it has no rows."""

    def line(row: Iterable[Any]) -> Html:
        """On a phone, each row of the kind `cards` is a list of its cells, under their titles."""
        titles = head if "cards" in kind else [None] * len(head)
        return tag("tr", (tag("td", x, data_title=y) for x, y in zip(row, titles, strict=True)))

    if not (body := join(map(line, rows))):
        return None
    titles = tag("thead", tag("tr", (tag("th", title) for title in head)))
    return tag("div", tag("table", titles, tag("tbody", body), class_=kind), class_="scroll")


def bar(share: float | None, text: str | None = None) -> Html:
    """Builds a number next to a bar that fills the fraction `share` of its width."""
    length = tag("i", style=f"width:{max(share or 0, 0):.1%}")
    return tag("span", tag("span", length), text or score(share), class_="bar")


def score(value: float | None) -> str:
    """Formats a score from 0 to 1, or a dash for None."""
    return "\N{EN DASH}" if value is None else f"{value:.3f}"


def setting(value: Any) -> str:
    """Formats a config value. A long one is truncated, with a checksum to tell it from others."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) <= MAX_VALUE_LENGTH:
        return text
    size = f"{len(value):,} items, " if isinstance(value, list) else ""
    return f"{text[:MAX_VALUE_LENGTH]}... ({size}checksum {zlib.crc32(ascii(value).encode()):08x})"
