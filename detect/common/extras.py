"""The optional dependencies."""

import importlib.util

from detect.errors import UserError


def require(extra: str, *packages: str, purpose: str) -> None:
    """Raises a `UserError` unless these packages of an extra are installed."""
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise UserError(
            f"{purpose} needs {' and '.join(missing)}. Install the {extra} extra: "
            f'pip install ".[{extra}]" in a clone of detect, or pip install {" ".join(missing)}.'
        )
