"""SSD, YOLOv1, YOLOv2 and YOLO9000 in JAX.

    run = detect.train("finetune", data="photos/", workdir="runs/a")
    prediction = detect.load("runs/a")("dog.jpg")

The pure functions are in `detect.ops` and `detect.losses`.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detect.errors import UserError

if TYPE_CHECKING:
    from detect.api import audit, export, train
    from detect.interop.loading import load
    from detect.training.evaluation import evaluate

__all__ = ["UserError", "audit", "evaluate", "export", "load", "train"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `detect --help` and `import detect.ops` stay fast.
    if name in __all__:
        without_jax = {"load": "interop.loading", "evaluate": "training.evaluation"}
        return getattr(importlib.import_module(f"detect.{without_jax.get(name, 'api')}"), name)
    raise AttributeError(f"module 'detect' has no attribute {name!r}")


def _register_configs_of_clone() -> None:
    """Makes a clone's top-level configs/ importable as `detect.configs`, as it is in a wheel."""
    location = Path(__file__).parents[1] / "configs" / "__init__.py"
    spec = importlib.util.spec_from_file_location("detect.configs", location)
    assert spec and spec.loader
    spec.loader = importlib.util.LazyLoader(spec.loader)
    globals()["configs"] = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


if not Path(__file__).with_name("configs").is_dir():
    _register_configs_of_clone()
