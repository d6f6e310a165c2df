"""Makes an ONNX file smaller, by rounding its kernels. Boxes are still decoded in float32."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from detect import metrics
from detect.common.progress import log, track
from detect.data import Samples
from detect.data.splits import with_only
from detect.errors import UserError
from detect.inference.detector import Detector
from detect.inference.onnx_runtime import OnnxRuntime, import_onnxruntime

MAX_LOSS = 0.02
CALIBRATED, SCORED = 64, 300
"""The most images that are used for each purpose."""
PRODUCTS = ("Conv", "MatMul", "Gemm")
BETWEEN_PRODUCTS = ("Add", "Relu", "LeakyRelu", "MaxPool", "Concat")
"""What can stay in int8 from one convolution to the next."""


def rounded(
    content: bytes, precision: str, splits: tuple[Samples, Samples] | None
) -> tuple[bytes, dict[str, Any]]:
    """Returns the file in float16 or int8 and, if there is data, the scores before and after.

    Raises:
        UserError: If a score falls by more than `MAX_LOSS`.
    """
    if splits is None:
        return to_float16(content), {}
    original = OnnxRuntime(content)
    calibration, validation = _some(splits[0], CALIBRATED), with_only(splits[1], original.classes)
    validation = _some(validation, SCORED).with_classes(original.classes)
    before = _scores(original, validation)
    if max(before.values()) <= MAX_LOSS:
        raise UserError(
            f"The model finds next to nothing in this data, so it cannot show what {precision} "
            "loses. Name labelled images like those that the model is for: --data=DIR."
        )
    if precision == "int8":
        log.info("Calibrating on %d images.", len(calibration))
        files = track(calibration.pictures or (), "Calibrating", len(calibration))
        content = to_int8(content, (original.as_input(original.preprocess(x)[0]) for x in files))
    else:
        content = to_float16(content)
    after = _scores(OnnxRuntime(content), validation)
    for name in before:
        if before[name] - after[name] > MAX_LOSS:
            raise UserError(
                f"In {precision}, {name} falls from {before[name]:.3f} to {after[name]:.3f} on "
                f"{len(validation)} images, which is more than {MAX_LOSS}, so nothing was written. "
                f"Use --precision={'float16' if precision == 'int8' else 'float32'}."
            )
    return content, {"images": len(validation), "scores": {"float32": before, precision: after}}


def _some(samples: Samples, count: int) -> Samples:
    return samples.take(np.sort(np.random.default_rng(0).permutation(len(samples))[:count]))


def _scores(runtime: OnnxRuntime, samples: Samples) -> dict[str, float]:
    results = Detector(runtime).results(samples)
    if (samples.image_labels >= 0).all():
        return {"top1": metrics.score("top1", samples, results)["top1"]}
    ap, ap50, *_ = metrics.score("coco", samples, results)["stats"]
    return {"AP50": ap50, "AP": ap}


def to_float16(content: bytes) -> bytes:
    """Stores kernels in float16, unless they would overflow. Runtimes widen them as they load."""
    model = onnx.load_from_string(content)
    kernels = {node.input[1] for node in model.graph.node if node.op_type in PRODUCTS}
    for tensor in (x for x in model.graph.initializer if x.name in kernels):
        name, values = tensor.name, numpy_helper.to_array(tensor)
        if np.abs(values).max() <= np.finfo(np.float16).max:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}_float16"))
            widen = helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, widen)
    return model.SerializeToString()


def to_int8(content: bytes, inputs: Iterable[np.ndarray]) -> bytes:
    """Quantises the network, with the ranges that its values have on these batches."""
    import_onnxruntime()
    from onnxruntime import quantization

    feed = ({"images": batch} for batch in inputs)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feed, None)

    original = onnx.load_from_string(content)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float32.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(content)
        quantization.quant_pre_process(source, source, skip_symbolic_shape=True)
        quantization.quantize_static(
            source,
            target,
            Reader(),
            op_types_to_quantize=[*PRODUCTS, *BETWEEN_PRODUCTS],
            nodes_to_quantize=_hidden_layers(onnx.load(source).graph),
            per_channel=True,
            # Kernels get seven bits, or sums would saturate on x86 processors without VNNI.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        original.graph.CopyFrom(onnx.load(target).graph)
    return original.SerializeToString()


def _hidden_layers(graph: onnx.GraphProto) -> list[str]:
    """Names the layers whose results go on to a convolution.

    That leaves out those that give the outputs, whose boxes need more than eight bits.
    """
    feeds_convolution, hidden = set[str](), []
    for node in reversed(graph.node):
        is_hidden = not feeds_convolution.isdisjoint(node.output)
        if is_hidden or node.op_type == "Conv":
            feeds_convolution.update(node.input)
        if is_hidden:
            hidden.append(node.name)
    return hidden
