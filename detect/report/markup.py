"""HTML and SVG built from calls. Every string is escaped unless it was made here."""

import html
from collections.abc import Iterable
from typing import Any


class Html(str):
    """Markup, as against text."""


def join(content: Any) -> Html:
    """Text, numbers, markup or nested iterables of them as markup. None and False give nothing."""
    if isinstance(content, Html):
        return content
    if content is None or content is False:
        return Html()
    if isinstance(content, Iterable) and not isinstance(content, str):
        return Html("".join(map(join, content)))
    return Html(html.escape(str(content)))


def tag(name: str, /, *content: Any, **attributes: Any) -> Html:
    """An element. `class_` gives `class`, `aria_label` gives `aria-label`, and None is left out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(_spell(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    end = "" if name == "meta" else f"{join(content)}</{name}>"
    return Html(f"<{name}{written}>{end}")


def _spell(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)
