"""An ONNX graph under construction."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 18
BATCH = "batch"
"""The name of the one dimension that is not fixed."""
MAX_REPEATS = 4096
"""A larger constant that repeats one value is stored as that value and an Expand."""

Shape = Sequence[Any]
"""Each dimension is a number, or a multiple of the batch size."""


class Tensor(NamedTuple):
    """An array that the graph computes.

    Its axes may be stored in another order, so that feature maps stay channels-first from one
    convolution to the next, and are transposed only for an operator that needs it.
    """

    name: str
    order: tuple[int, ...] = ()  # The array's axis at each stored position. Empty if in order.
    shape: Shape = ()
    dtype: Any = None


Value = Tensor | np.ndarray


class Graph:
    """Nodes and constants, downstream of one input whose first dimension is the batch size.

    JAX always traces a symbolic batch size, for which networks use their plain convolutions.
    `batch_size` fixes it in the graph.
    """

    def __init__(
        self, name: str, shape: Sequence[int], dtype: Any, batch_size: int | None = None
    ) -> None:
        (self.batch,), self.batch_size = jax.export.symbolic_shape(BATCH), batch_size
        self.input = Tensor(name, shape=(self.batch, *shape), dtype=np.dtype(dtype))
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}
        self._serial = itertools.count()

    def add(self, operator: str, *inputs: Value, **attributes: Any) -> Tensor:
        """Adds a node, and returns its output."""
        return self.add_several(1, operator, *inputs, **attributes)[0]

    def add_several(
        self, count: int, operator: str, *inputs: Value, **attributes: Any
    ) -> list[Tensor]:
        """Adds a node with `count` outputs, and returns them."""
        names = [f"{operator}_{next(self._serial)}" for _ in range(count)]
        reads = [self._name(value) for value in inputs]
        self._nodes.append(helper.make_node(operator, reads, names, names[0], **attributes))
        return [Tensor(name) for name in names]

    def transposed(self, value: Value, axes: Sequence[int]) -> Value:
        """Returns `value.transpose(axes)`. It adds no node if the value is stored that way."""
        if isinstance(value, np.ndarray):
            return value.transpose(axes)
        perm = [value.order.index(axis) if value.order else axis for axis in axes]
        stored = Tensor(value.name)
        return stored if perm == sorted(perm) else self.add("Transpose", stored, perm=perm)

    def cast(self, value: Value, dtype: Any) -> Tensor:
        """Returns `value.astype(dtype)`."""
        return self.add("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshaped(self, value: Value, shape: Shape) -> Value:
        """Returns `value.reshape(shape)`."""
        if isinstance(value, np.ndarray):
            return value.reshape(shape)
        return self.add("Reshape", value, self.shape_vector(shape))

    def shape_vector(self, shape: Shape) -> Value:
        """Returns a shape as a vector, computed from the input if it depends on the batch size."""
        varies = np.array([jax.export.is_symbolic_dim(side) for side in shape], bool)
        factors = ints([s // self.batch if v else s for s, v in zip(shape, varies, strict=True)])
        if self.batch_size or not varies.any():
            return factors * np.where(varies, self.batch_size or 1, 1)
        # TensorRT may refuse any operator but Cast on a uint8 input.
        batch = self.add("Shape", self.cast(self.input, np.float32), end=1)
        return self.add("Mul", factors, self.add("Where", varies, batch, ints(1)))

    def is_one(self, side: Any) -> bool:
        """Whether a dimension is known to be 1."""
        return side == 1 or (side == self.batch and self.batch_size == 1)

    def finish(self, name: str, outputs: Mapping[str, Tensor]) -> onnx.GraphProto:
        """Returns the graph of these outputs, without the nodes that they do not depend on."""
        for output, tensor in outputs.items():
            self._nodes.append(helper.make_node("Identity", [self._name(tensor)], [output]))
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        constants = {key: x for key, x in self._constants.items() if key in needed}
        return helper.make_graph(
            nodes[::-1],
            name,
            [self._declaration(self.input.name, self.input)],
            [self._declaration(output, tensor) for output, tensor in outputs.items()],
            [numpy_helper.from_array(x, key) for key, x in constants.items()],
        )

    def _declaration(self, name: str, tensor: Tensor) -> onnx.ValueInfoProto:
        shape = [str(side) if jax.export.is_symbolic_dim(side) else side for side in tensor.shape]
        if self.batch_size:
            shape = np.asarray(self.shape_vector(tensor.shape)).tolist()
        element = helper.np_dtype_to_tensor_dtype(tensor.dtype)
        return helper.make_tensor_value_info(name, element, shape)

    def _name(self, value: Value) -> str:
        """Returns the name of the value with its axes in their logical order."""
        if isinstance(value, Tensor):
            if value.order:
                return self._name(self.transposed(value, sorted(value.order)))
            return value.name
        if value.size > MAX_REPEATS and (value == value.flat[0]).all():
            return self.add("Expand", np.asarray(value.flat[0]), ints(value.shape)).name
        # Named by its content, so that a table that several nodes read is stored once.
        digest = hashlib.sha256(f"{value.dtype}{value.shape}".encode() + value.tobytes())
        name = f"constant_{digest.hexdigest()[:16]}"
        self._constants[name] = value
        return name


def ints(values: Any) -> np.ndarray:
    """Converts axes, dimensions or indices to int64, as ONNX's operators take them."""
    return np.asarray(values, np.int64)
