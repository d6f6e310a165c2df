"""The weights that a new run starts from."""

from pathlib import Path

from detect import buckets, components, variables
from detect.errors import UserError
from detect.interop import timm
from detect.interop.foreign import read_foreign
from detect.models import build, store
from detect.models.spec import Spec
from detect.models.store import Stored
from detect.models.transfer import Donor
from detect.progress import log
from detect.settings import Config

USUAL_LOSSES = {
    f"detect.models:{name}": f"detect.losses:{name}_loss" for name in ("ssd", "yolov1", "yolov2")
}
DARKNET_BACKBONES = {
    "detect.nets:darknet19": ("darknet19_448.conv.23", "darknet19_imagenet"),
    "detect.nets:extraction": ("extraction.conv.weights", "extraction_imagenet"),
}
"""The file that darknet's author published for each, and the config that trains its like."""


def donor(config: Config) -> Donor | None:
    """The weights of `init`, or else those of a pretrained backbone, unless that is turned off."""
    if stored := _stored_start(config):
        arrays = variables.flatten({"params": stored.params, "stats": stored.stats})
        name, outputs = config["init"] or config["pretrained"], build(**stored.spec).class_outputs
        whole = Donor(name, arrays, stored.spec["classes"], outputs, stored.partial)
        same_family = config["init"] and stored.spec["fn"] == config["model"]["fn"]
        return whole if same_family else _backbone_only(whole)

    source, backbone = config["pretrained"], config["model"].get("backbone", {})
    if source == "none":
        return None
    if source == "auto":
        if backbone.get("fn") not in timm.HUB_MODELS:
            raise UserError(_where_to_get(backbone.get("fn")))
        source = timm.HUB_MODELS[backbone["fn"]]
    path = timm.download(source) if _is_on_the_hub(source) else _existing(source)
    return Donor(source, timm.read_backbone(path, fc=backbone.get("fc", True)))


def suited_to_start(config: Config) -> Config:
    """The config with what it must take from a stored model that it starts from.

    That is the input scaling that the weights expect and, with `follow_init`, the whole network.
    """
    if not (stored := _stored_start(config)):
        return config
    spec, ours = stored.spec, config["model"]
    if not (config["init"] and config["follow_init"]):
        return config | {"model": _with_scaling_of(spec, ours)}
    if spec["fn"] not in USUAL_LOSSES:
        log.info("The backbone is that of %s.", config["init"])
        return config | {"model": ours | {"backbone": spec["backbone"]}}
    log.info("The network and its anchors are those of %s.", config["init"])
    # A loss is made for one family, and for one way of placing a box's centre.
    if (spec["fn"], spec.get("centres")) != (ours["fn"], ours.get("centres")):
        config["loss"] = components.complete({"fn": USUAL_LOSSES[spec["fn"]]})
    return config | {"model": spec | {"image_size": ours["image_size"] or spec["image_size"]}}


def _with_scaling_of(theirs: Spec, ours: Spec) -> Spec:
    def scaling(spec: Spec) -> dict[str, list[float]]:
        module = components.bind(spec["backbone"])() if "backbone" in spec else None
        return {key: list(getattr(module, key)) for key in ("mean", "std") if hasattr(module, key)}

    wanted, own = scaling(theirs), scaling(ours)
    if not wanted or not own or wanted == own:
        return ours
    if not all(key in ours["backbone"] for key in wanted):
        raise UserError(
            f"The starting weights expect pixels scaled by {wanted}, and this config's backbone "
            f"scales them by {own}. Use the backbone that they were trained with."
        )
    log.info("Pixels are scaled as the starting weights expect: %s.", wanted)
    return ours | {"backbone": ours["backbone"] | wanted}


def _stored_start(config: Config) -> Stored | None:
    """The model that `init` or `pretrained` names, unless that is one of timm's classifiers."""
    source = config["pretrained"]
    if not config["init"] and (
        source in ("auto", "none") or source.endswith(".safetensors") or _is_on_the_hub(source)
    ):
        return None
    path = _existing(config["init"] or source)
    return (
        read_foreign(path) if path.is_file() else store.load(path, set(components.named_in(config)))
    )


def _is_on_the_hub(source: str) -> bool:
    return source.startswith("timm/") and not Path(source).exists()


def _existing(source: str) -> Path:
    if not (path := buckets.local(source, without="checkpoints")).exists():
        raise UserError(
            f"There are no weights at {source}. --init takes a run, a model directory or a file. "
            "pretrained also takes auto, none, or a hub name such as timm/vgg16.tv_in1k."
        )
    return path


def _backbone_only(whole: Donor) -> Donor:
    return whole._replace(arrays={k: v for k, v in whole.arrays.items() if "/backbone/" in k})


def _where_to_get(backbone: str) -> str:
    ways = ["--init=MODEL, a detector or a classifier with this backbone"]
    if backbone in DARKNET_BACKBONES:
        file, recipe = DARKNET_BACKBONES[backbone]
        ways += [
            f"--init={file}, which darknet's author publishes at https://pjreddie.com/darknet/",
            f"--init=RUN, after `detect train --config={recipe}`",
        ]
    ways += [
        "--config.model.backbone.fn=detect.nets:ResNet18, whose weights detect fetches",
        "--config.pretrained=none, to train from nothing, which needs far more data and time",
    ]
    return (
        f"This config starts from a pretrained {backbone}, and detect cannot fetch one. Pass one "
        "of:" + "".join(f"\n  {way}" for way in ways)
    )
