"""Numbers of things, in words for people."""


def counted(count: int, noun: str) -> str:
    """Such as "1 class" or "9,418 classes"."""
    ending = "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending * (count != 1)}"
