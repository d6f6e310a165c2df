"""Reads the files of PyTorch before 1.6, which torch 2.16 opens only by running their code.

Such a file is five pickles (a magic number, a version, the writer's system, the content and the
keys of its storages), then each storage's length and values.
"""

import math
import pickle
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
DTYPES: dict[str, Any] = {
    "Double": "f8",
    "Float": "f4",
    "Half": "f2",
    "BFloat16": jnp.bfloat16,
    "Bool": "?",
}
DTYPES |= {"Long": "i8", "Int": "i4", "Short": "i2", "Char": "i1", "Byte": "u1"}


class Tensor(NamedTuple):
    """Where a tensor's values are. All counts are of values."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def array(self, storages: dict[str, np.ndarray]) -> np.ndarray:
        """Returns its values. NumPy refuses a view that reaches outside the storage."""
        values = storages[self.storage]
        if math.prod(self.shape) > values.size:
            raise ValueError("a tensor is larger than its storage")
        strides = [4 * stride for stride in self.strides]
        return np.ndarray(self.shape, np.float32, values, 4 * self.offset, strides)


class _Unpickler(pickle.Unpickler):
    """Builds containers and `Tensor`s, and imports nothing."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="utf-8")
        self.dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        return {
            "collections.OrderedDict": OrderedDict,
            "argparse.Namespace": SimpleNamespace,
            "torch._utils._rebuild_tensor": lambda *fields: Tensor(*fields),
            "torch._utils._rebuild_tensor_v2": lambda *fields: Tensor(*fields[:4]),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            **{f"torch.{kind}Storage": kind for kind in DTYPES},
        }[f"{module.replace('torch.cuda', 'torch')}.{name}"]

    def persistent_load(self, pid: Any) -> str:
        _, kind, key, _, _, view = pid
        if view is not None:
            raise ValueError("a storage is a view of another")
        self.dtypes[key] = np.dtype(DTYPES[kind])
        return key


def is_legacy(path: Path) -> bool:
    """Whether a file is in this format."""
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def load(path: Path) -> tuple[Any, dict[str, np.ndarray]]:
    """Returns the content, with a `Tensor` for each tensor, and the storages as float32."""
    with path.open("rb") as file:
        for _ in range(3):
            _Unpickler(file).load()
        content = (reader := _Unpickler(file)).load()
        storages, size = {}, path.stat().st_size
        for key in _Unpickler(file).load():
            dtype, count = reader.dtypes[key], int.from_bytes(file.read(8), "little")
            values = file.read(min(count * dtype.itemsize, size))
            storages[key] = np.frombuffer(values, dtype, count).astype(np.float32)
    return content, storages
