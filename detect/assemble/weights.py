"""The weights that a new run starts from."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detect.assemble.config import Config, complete
from detect.common import components, mirror
from detect.common.progress import log
from detect.data.resize import FILLS
from detect.errors import UserError
from detect.interop import hub, named
from detect.interop.backbones import backbone_of, fetch_backbone, read_backbone
from detect.interop.foreign import read_foreign
from detect.models import build, store
from detect.models.family import family_of
from detect.models.spec import Spec
from detect.models.store import SavedModel
from detect.models.transfer import PretrainedWeights

KEYWORDS = ("auto", "backbone", "none")
"""The values of `pretrained` that are no path."""
WHOLE_IMAGE_AUGMENT = {
    "fn": "detect.ops:darknet_augment",
    **{"hue": 0.03, "saturation": 1.3, "exposure": 1.3},
}
"""Takes the place of crops when a config follows a model that must see whole images."""


class Start(NamedTuple):
    """The saved model that a run starts from, and its local path unless it is a named one."""

    model: SavedModel
    path: Path | None


def load_start(config: Config, classes: Sequence[str] | None = None) -> Start | None:
    """Loads the model that `init` or `pretrained` names, unless that is a timm classifier.

    One with an open vocabulary starts out knowing `classes`.
    """
    source = config["pretrained"]
    if not config["init"] and (
        source in KEYWORDS or source.endswith(".safetensors") or _is_on_the_hub(source)
    ):
        return None
    if named.is_name(source := config["init"] or source):
        return Start(named.open_model(source, classes), None)
    path = _existing(source)
    if path.is_file():
        return Start(read_foreign(path), path)
    saved = store.load(path, trust=set(components.function_names(config)))
    store.check(saved, path)
    return Start(saved, path)


def continues_model(config: Config, start: Start | None) -> bool:
    """Whether the run goes on training a whole model, and not only its backbone."""
    if not (start and config["init"]) or start.model.partial:
        return False
    spec = start.model.spec
    return spec["fn"] == config["model"]["fn"] or (config["follow_init"] and _can_follow(spec))


def pretrained_weights(config: Config, start: Start | None) -> PretrainedWeights | None:
    """Returns the weights of `start`, or else those that `pretrained` stands for."""
    if start:
        saved, arrays = start.model, start.model.arrays
        if not config["init"] or saved.spec["fn"] != config["model"]["fn"]:
            arrays = {path: array for path, array in arrays.items() if "/backbone/" in path}
        name, outputs = config["init"] or config["pretrained"], build(**saved.spec).class_outputs
        return PretrainedWeights(name, arrays, saved.spec["classes"], outputs, saved.partial)

    source, spec = config["pretrained"], config["model"]
    if source == "none":
        return None
    if source == "auto" and (shipped := named.start_for(spec)):
        return shipped
    if source in ("auto", "backbone"):
        if not (repository := backbone_of(spec).hub_repository):
            raise UserError(_how_to_get_weights(spec))
        return PretrainedWeights(repository, fetch_backbone(spec))
    path = hub.weights(source) if _is_on_the_hub(source) else _existing(source)
    return PretrainedWeights(source, read_backbone(path, spec.get("backbone", {})))


def adapt_to_init(config: Config, start: Start | None) -> Config:
    """Returns the config with what it must take from a saved model that it starts from.

    That is the input scaling that the weights expect and, with `follow_init`, the whole network.
    """
    if not start:
        return config
    theirs, ours = start.model.spec, config["model"]
    if not (config["init"] and config["follow_init"]):
        return config | {"model": _with_input_scaling(ours, theirs)}
    if not _can_follow(theirs):
        log.info("The backbone is that of %s.", config["init"])
        return complete(config | {"model": ours | {"backbone": theirs["backbone"]}})
    log.info("The network is that of %s.", config["init"])
    if (loss := family_of(theirs).loss_for(theirs)) != family_of(ours).loss_for(ours):
        config = config | {"loss": {"fn": loss}}
    if config["train"]["crop_size"] is None and not family_of(theirs).learns_from_crops:
        augment = WHOLE_IMAGE_AUGMENT | {"letterbox": theirs["resize"].get("mode") in FILLS}
        config = config | {"augment": augment, "train": config["train"] | {"crop_size": []}}
    image_size = ours["image_size"] or theirs["image_size"]
    network = {key: x for key, x in theirs.items() if key != "threshold"}  # Training moves scores.
    return complete(config | {"model": network | {"image_size": image_size}})


def _with_input_scaling(ours: Spec, theirs: Spec) -> Spec:
    def scaling(spec: Spec) -> dict[str, list[float]]:
        module = components.bind(spec["backbone"])() if "backbone" in spec else None
        return {key: list(getattr(module, key)) for key in ("mean", "std") if hasattr(module, key)}

    expected, current = scaling(theirs), scaling(ours)
    if not expected or not current or expected == current:
        return ours
    if not all(key in ours["backbone"] for key in expected):
        raise UserError(
            f"The starting weights expect pixels scaled by {expected}, and this config's backbone "
            f"scales them by {current}. Use the backbone that they were trained with."
        )
    log.info("Pixels are scaled as the starting weights expect: %s.", expected)
    return ours | {"backbone": ours["backbone"] | expected}


def _can_follow(spec: Spec) -> bool:
    """Whether a network can replace a config's: it is a detector whose usual loss needs no tree."""
    family = family_of(spec)
    return family.kind == "detector" and bool(family.loss) and "tree" not in family.loss_arguments


def _is_on_the_hub(source: str) -> bool:
    return source.startswith("timm/") and not Path(source).exists()


def _existing(source: str) -> Path:
    if not (path := mirror.local(source, without="checkpoints")).exists():
        raise UserError(
            f"There are no weights at {source}. --init takes a run, a model directory or a file. "
            "pretrained also takes auto, backbone, none, or a hub name such as timm/vgg16.tv_in1k."
        )
    return path


def _how_to_get_weights(spec: Spec) -> str:
    options = ["--init=MODEL, a detector or a classifier with this backbone"]
    if published := backbone_of(spec).darknet_weights:
        options += [
            f"--init={published.file_name}, which darknet's author publishes at "
            "https://pjreddie.com/darknet/",
            f"--init=RUN, after `detect train --config={published.config}`",
        ]
    options += [
        "--config.model.backbone.fn=detect.nets:ResNet18, whose weights detect fetches",
        "--config.pretrained=none, to train from scratch, which needs far more data and time",
    ]
    return (
        f"This config starts from a pretrained {spec.get('backbone', {}).get('fn')}, and detect "
        "cannot fetch one. Pass one of:" + "".join(f"\n  {option}" for option in options)
    )
