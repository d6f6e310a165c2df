"""The shipped configs, by name. Listing them imports nothing heavy."""

import ast
import importlib.resources


def shipped_configs() -> dict[str, str]:
    """Each shipped config's name, with the first line of its description."""
    found = {}
    for file in importlib.resources.files("detect.configs").iterdir():
        name, _, suffix = file.name.partition(".")
        if suffix == "py" and name not in ("__init__", "base"):
            found[name] = (ast.get_docstring(ast.parse(file.read_bytes())) or "").partition("\n")[0]
    return dict(sorted(found.items()))
