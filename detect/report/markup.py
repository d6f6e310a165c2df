"""Builds HTML and SVG. Every string is escaped unless it is already `Html`."""

import html
from collections.abc import Iterable
from typing import Any


class Html(str):
    """Markup, which is not escaped again."""


def join(content: Any) -> Html:
    """Converts text, numbers, markup or nested iterables to markup. None and False are dropped."""
    if isinstance(content, Html):
        return content
    if content is None or content is False:
        return Html()
    if isinstance(content, Iterable) and not isinstance(content, str):
        return Html("".join(map(join, content)))
    return Html(html.escape(str(content)))


def tag(name: str, /, *content: Any, **attributes: Any) -> Html:
    """Builds an element. `class_` is `class`, `aria_label` is `aria-label`, and None is omitted."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(_format(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    end = "" if name == "meta" else f"{join(content)}</{name}>"
    return Html(f"<{name}{written}>{end}")


def _format(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)
