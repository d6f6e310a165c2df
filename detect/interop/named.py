"""Opens a model by its path or its name.

Our own detectors have their backbones on the hub, and the rest in the package.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detect.common import pytrees
from detect.common.gcs import Location
from detect.errors import UserError, suggest
from detect.interop.backbones import backbone_of, fetch_backbone
from detect.interop.catalogue import HUB_PREFIX, MODELS
from detect.interop.classes import COCO
from detect.models import build, store
from detect.models.spec import Spec, variable_shapes
from detect.models.store import SavedModel
from detect.models.transfer import PretrainedWeights

FOLDER = Path(__file__).parents[1] / "weights"
NETWORK_KEYS = ("fn", "backbone", "filters")


def is_name(model: Location) -> bool:
    """Whether a model is given by its name. A path that exists wins."""
    return (str(model) in MODELS or str(model).startswith(HUB_PREFIX)) and not Path(model).exists()


def is_open_vocabulary(model: Location) -> bool:
    """Whether a model's classes are whichever names it is opened with."""
    return is_name(model) and (str(model) not in MODELS or MODELS[str(model)].open_vocabulary)


def open_model(
    model: Location, classes: Sequence[str] | None = None, trust: Collection[str] = ()
) -> SavedModel:
    """Reads a model that can run. An open vocabulary becomes `classes`, by default COCO's."""
    name = str(model)
    if is_open_vocabulary(model):
        from detect.interop.owl import read_owl  # No other model needs a tokenizer.

        repository = MODELS[name].repository if name in MODELS else name.removeprefix(HUB_PREFIX)
        return read_owl(repository, classes or COCO)
    if is_name(model):
        shipped = store.load(FOLDER / name)
        whole = pytrees.unflatten(_with_backbone(shipped, shipped.spec))
        return SavedModel(shipped.spec, whole["params"], whole["stats"])
    if Path(model).name == name and not Path(model).exists():
        raise UserError(f"There is no model at {name}, or of that name. {suggest(name, MODELS)}")
    return store.load_complete(Path(model), trust)


def start_for(spec: Spec) -> PretrainedWeights | None:
    """Returns a whole network's first weights, if a shipped detector has its layers.

    The network may lack a level, or have a backbone that extends the detector's. Further channels
    start with zero weights, so it begins by computing what the detector does.
    """
    network = spec
    if base := backbone_of(spec).extends:
        network = spec | {"backbone": spec["backbone"] | {"fn": base}}
    for folder in sorted(file.parent for file in FOLDER.glob(f"*/{store.SPEC_FILE}")):
        shipped = store.load(folder)
        if all(shipped.spec[key] == network.get(key) for key in NETWORK_KEYS):
            arrays, wanted = _with_backbone(shipped, spec), variable_shapes(build(**spec))
            arrays = {
                path: _widen(arrays[path], x.shape) for path, x in pytrees.flatten(wanted).items()
            }
            outputs = build(**shipped.spec).class_outputs
            return PretrainedWeights(folder.name, arrays, shipped.spec["classes"], outputs)
    return None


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
