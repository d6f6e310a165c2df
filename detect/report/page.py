"""The parts that every page is made of. A page is one file, with no script and no link out."""

import importlib.resources
import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from detect.common.files import write_atomic
from detect.errors import UserError
from detect.report.markup import Html, join, tag

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
LONGEST_VALUE = 160


class Section(NamedTuple):
    """A part of a page. One with no content is left out."""

    title: str
    about: Any
    content: Any


def document(kind: str, title: str, lead: Any, sections: Iterable[Section]) -> Html:
    """A whole page: `lead` under the title, a list of the sections, and then those."""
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
    """Writes a page. Its suffix keeps a slip from overwriting a file of another kind."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"A report is a page, and {path} does not end in .html. Name such a file.")
    write_atomic(path, page.encode(errors="backslashreplace"))  # A file's name need not be Unicode.


def paragraph(*content: Any) -> Html:
    """A few words of explanation."""
    return tag("p", content, class_="about")


def tiles(figures: Mapping[str, str]) -> Html:
    """Headline figures, by what they are."""
    cells = (tag("div", tag("dt", name), tag("dd", value)) for name, value in figures.items())
    return tag("dl", cells, class_="tiles")


def grid(figures: Iterable[Html | None], kind: str = "charts") -> Html | None:
    """Figures in as many columns as fit, if there are any."""
    content = join(figures)
    return tag("div", content, class_=kind) if content else None


def table(head: Sequence[Any], rows: Iterable[Iterable[Any]], kind: str = "numbers") -> Html | None:
    """A table, if it has rows. A long one scrolls."""
    if not (body := join(tag("tr", (tag("td", cell) for cell in row)) for row in rows)):
        return None
    titles = tag("thead", tag("tr", (tag("th", title) for title in head)))
    return tag("div", tag("table", titles, tag("tbody", body), class_=kind), class_="scroll")


def bar(share: float | None, text: str | None = None) -> Html:
    """A number beside a bar that is `share` of its greatest length."""
    length = tag("i", style=f"width:{max(share or 0, 0):.1%}")
    return tag("span", tag("span", length), text or score(share), class_="bar")


def score(value: float | None) -> str:
    """A score from 0 to 1, or a dash for none."""
    return "\N{EN DASH}" if value is None else f"{value:.3f}"


def setting(value: Any) -> str:
    """A config's value. A long one is cut, with a checksum that tells it from others."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) <= LONGEST_VALUE:
        return text
    size = f"{len(value):,} items, " if isinstance(value, list) else ""
    return f"{text[:LONGEST_VALUE]}... ({size}checksum {zlib.crc32(ascii(value).encode()):08x})"
