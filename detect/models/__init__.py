"""One builder for each family. A config or a stored model names one as `detect.models:NAME`."""

from detect.models.spec import build
from detect.models.ssd import ssd

__all__ = ["build", "ssd"]
