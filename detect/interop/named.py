"""Our own trained detectors. Their backbones are on the hub, and the rest is in the package."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from detect.common import pytrees
from detect.common.gcs import Location
from detect.interop.backbones import backbone_of, fetch_backbone
from detect.models import build, store
from detect.models.spec import Spec, variable_shapes
from detect.models.store import SavedModel
from detect.models.transfer import PretrainedWeights

FOLDER = Path(__file__).parents[1] / "weights"
NETWORK_KEYS = ("fn", "backbone", "filters")


def names() -> list[str]:
    """Lists the shipped detectors."""
    return sorted(file.parent.name for file in FOLDER.glob(f"*/{store.SPEC_FILE}"))


def start_for(spec: Spec) -> PretrainedWeights | None:
    """Returns a whole network's first weights, if a shipped detector has its layers.

    The network may lack a level, or have a backbone that extends the detector's. Further channels
    start with zero weights, so it begins by computing what the detector does.
    """
    network = spec
    if base := backbone_of(spec).extends:
        network = spec | {"backbone": spec["backbone"] | {"fn": base}}
    for name in names():
        shipped = store.load(FOLDER / name)
        if all(shipped.spec[key] == network.get(key) for key in NETWORK_KEYS):
            arrays, wanted = _with_backbone(shipped, spec), variable_shapes(build(**spec))
            arrays = {
                path: _widen(arrays[path], x.shape) for path, x in pytrees.flatten(wanted).items()
            }
            outputs = build(**shipped.spec).class_outputs
            return PretrainedWeights(name, arrays, shipped.spec["classes"], outputs)
    return None


def locate(model: Location) -> Location:
    """Returns a path as it is, and for a name a model directory in the user's cache."""
    if str(model) not in names() or Path(model).exists():
        return model
    checksum = zlib.crc32((FOLDER / str(model) / store.WEIGHTS_FILE).read_bytes())
    folder = platformdirs.user_cache_path("detect", appauthor=False) / f"{model}-{checksum:08x}"
    if not (folder / store.SPEC_FILE).exists():
        shipped = store.load(FOLDER / str(model))
        whole = pytrees.unflatten(_with_backbone(shipped, shipped.spec))
        store.save(folder, shipped.spec, whole["params"], whole["stats"])
    return folder


def ship(saved: SavedModel, folder: Path) -> None:
    """Writes a model whose backbone was frozen as the package holds it: the rest, in float16."""

    def shrink(tree: Any) -> Any:
        leaves = pytrees.flatten({key: x for key, x in tree.items() if key != "backbone"})
        # Small variances would vanish in float16.
        kernels = {path: x.astype(np.float16) for path, x in leaves.items() if x.ndim > 1}
        return pytrees.unflatten(leaves | kernels)

    store.save(folder, saved.spec, shrink(saved.params), shrink(saved.stats), partial=True)


def _widen(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Pads a convolution's kernel with input channels of zeros. Other arrays stay as they are."""
    if array.ndim != 4:
        return array
    return np.pad(array, [(0, 0), (0, 0), (0, shape[2] - array.shape[2]), (0, 0)])


def _with_backbone(shipped: SavedModel, spec: Spec) -> dict[str, np.ndarray]:
    arrays = {path: array.astype(np.float32) for path, array in shipped.arrays.items()}
    return {**fetch_backbone(spec), **arrays}
