"""Counts and tables, formatted for people."""

from collections.abc import Mapping, Sequence


def pluralise(count: int, noun: str) -> str:
    """Formats a count with its noun, as in "1 class" or "9,418 classes"."""
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending}"


def first_few(names: Sequence[str], shown: int) -> str:
    """Lists the first names and counts the rest, as in "cat, dog and 3 more"."""
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def markdown_table(rows: Sequence[Mapping[str, object]]) -> str:
    """Formats rows as an aligned table with a column for each key. A row may lack some keys."""
    titles = list(dict.fromkeys(title for row in rows for title in row))
    lines = [titles, *([str(row.get(title, "")) for title in titles] for row in rows)]
    lines = [[cell.replace("|", r"\|") for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
