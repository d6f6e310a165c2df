"""`detect.load`: a detector from its path or its name."""

from collections.abc import Collection, Sequence

from detect.common import mirror
from detect.common.gcs import Location
from detect.data.classes import class_list
from detect.errors import UserError
from detect.inference.detector import Detector
from detect.inference.onnx_runtime import OnnxRuntime, choose_engine, engine_unless_jax, is_onnx
from detect.structures import as_size


def load(
    model: Location,
    *,
    classes: str | Sequence[str] | None = None,
    image_size: int | Sequence[int] | None = None,
    runtime: str | None = None,
    precision: str = "auto",
    hierarchy_threshold: float | None = None,
    trust: Collection[str] = (),
) -> Detector:
    """Opens a trained detector.

    Args:
        model: A run directory, a model directory, an exported .onnx file, or a name: `voc`,
            `owlvit` or `hf:REPO`.
        classes: Those to find, among the model's own. For an open vocabulary they are any names,
            by default COCO's 80.
        image_size: The input's side or (height, width), if not the one that it was trained at.
        runtime: "jax", "onnxruntime" or "openvino". The default is JAX, or for a file the first
            of the others that is installed. They take any other model by exporting it first.
        precision: "bfloat16", "float32", or "auto" for bfloat16 wherever JAX is faster in it.
        hierarchy_threshold: For a model with a tree: the higher, the more general its labels.
        trust: Modules outside `detect` that the model may import.
    """
    classes = class_list(classes)
    if is_onnx(model):
        if hierarchy_threshold is not None:
            raise UserError("An export's hierarchy threshold is fixed. Open the model itself.")
        return Detector(open_onnx(model, classes, image_size, runtime, precision))
    engine = engine_unless_jax(runtime)

    from detect.inference.jax_runtime import JaxRuntime  # A file runs without JAX.
    from detect.inference.pipeline import Pipeline
    from detect.interop import named

    saved = named.open_model(model, classes, trust)
    spec = saved.spec
    if hierarchy_threshold is not None:
        if not spec.get("tree") or not 0 <= hierarchy_threshold <= 1:
            raise UserError(
                "A hierarchy threshold runs from 0 to 1, and needs a model with a tree."
            )
        spec = spec | {"hierarchy_threshold": hierarchy_threshold}
    pipeline = Pipeline.of(spec, precision, image_size).only(classes)
    if engine:
        from detect.interop.exporting import in_engine

        return Detector(in_engine(pipeline, saved.weights, engine, precision))
    return Detector(JaxRuntime(pipeline, saved.weights))


def open_onnx(
    file: Location,
    classes: Sequence[str] | None,
    image_size: int | Sequence[int] | None,
    runtime: str | None,
    precision: str = "auto",
) -> OnnxRuntime:
    """Opens an exported file. The arguments are those of `load`."""
    engine = choose_engine(runtime)
    if not (path := mirror.local(file)).exists():
        raise UserError(f"There is no model at {file}: no such file.")
    content = path.read_bytes()
    opened = OnnxRuntime(content, engine, source=str(file), classes=classes, precision=precision)
    if image_size and as_size(image_size) != opened.size:
        height, width = opened.size
        raise UserError(
            f"{file} takes only the size {height},{width}. Export it again with --image-size."
        )
    return opened
