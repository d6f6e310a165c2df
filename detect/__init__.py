"""SSD, YOLOv1, YOLOv2 and YOLO9000 in JAX.

    run = detect.train("finetune", data="photos/", workdir="runs/a")
    found = detect.load("runs/a")("dog.jpg")

The pure functions are in `detect.ops` and `detect.losses`.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detect.errors import UserError

if TYPE_CHECKING:
    from detect.api import evaluate, train
    from detect.detector import load

__all__ = ["UserError", "evaluate", "load", "train"]
__version__ = "0.1.0"

# A wheel holds configs/ inside this package. In a clone it lies beside it.
if not Path(__file__).with_name("configs").is_dir():
    __path__.append(str(Path(__file__).parents[1]))


def __getattr__(name: str) -> Any:
    # On first use, so that `detect --help` and `import detect.ops` stay light.
    if name in __all__:
        module = "detect.detector" if name == "load" else "detect.api"
        return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'detect' has no attribute {name!r}")
