"""Our own trained detectors. Their backbones are on the hub, and the rest is in the package."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from detect.common import pytrees
from detect.common.gcs import Location
from detect.interop.backbones import fetch_backbone
from detect.models import store
from detect.models.store import SavedModel

FOLDER = Path(__file__).parents[1] / "weights"
NETWORK_KEYS = ("fn", "backbone", "filters")


def names() -> list[str]:
    """Lists the shipped detectors."""
    return sorted(file.parent.name for file in FOLDER.glob(f"*/{store.SPEC_FILE}"))


def with_network_of(spec: Mapping[str, Any]) -> str | None:
    """Returns the name of the shipped detector that has the same layers as a spec, if any has."""
    for name in names():
        shipped = store.load(FOLDER / name).spec
        if all(shipped.get(key) == spec.get(key) for key in NETWORK_KEYS):
            return name
    return None


def read(name: str) -> SavedModel:
    """Returns a shipped detector, whole. It fetches the backbone unless that is cached."""
    shipped = store.load(FOLDER / name)
    arrays = {path: x.astype(np.float32) for path, x in shipped.arrays.items()}
    tree = pytrees.unflatten({**fetch_backbone(shipped.spec), **arrays})
    return SavedModel(shipped.spec, tree["params"], tree["stats"])


def locate(model: Location) -> Location:
    """Returns a path as it is, and for a name a model directory in the user's cache."""
    if str(model) not in names() or Path(model).exists():
        return model
    checksum = zlib.crc32((FOLDER / str(model) / store.WEIGHTS_FILE).read_bytes())
    folder = platformdirs.user_cache_path("detect", appauthor=False) / f"{model}-{checksum:08x}"
    if not (folder / store.SPEC_FILE).exists():
        whole = read(str(model))
        store.save(folder, whole.spec, *whole.weights)
    return folder


def ship(saved: SavedModel, folder: Path) -> None:
    """Writes a model whose backbone was frozen as the package holds it: the rest, in float16."""

    def shrink(tree: Any) -> Any:
        leaves = pytrees.flatten({key: x for key, x in tree.items() if key != "backbone"})
        # Small variances would vanish in float16.
        kernels = {path: x.astype(np.float16) for path, x in leaves.items() if x.ndim > 1}
        return pytrees.unflatten(leaves | kernels)

    store.save(folder, saved.spec, *map(shrink, saved.weights), partial=True)
