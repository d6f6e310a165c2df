"""The weights that a new run starts from."""

from pathlib import Path

from detect import buckets, components, variables
from detect.errors import UserError
from detect.interop import timm
from detect.interop.darknet import import_darknet
from detect.models import build, store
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
    if config["init"]:
        return _stored_donor(config["init"], config)
    source, backbone = config["pretrained"], config["model"].get("backbone", {}).get("fn")
    if source == "none":
        return None
    if source == "auto":
        if backbone not in timm.HUB_MODELS:
            raise UserError(_where_to_get(backbone))
        source = timm.HUB_MODELS[backbone]
    if source.startswith("timm/") and not Path(source).exists():
        return Donor(source, timm.read_backbone(timm.download(source)))
    source = str(buckets.local(source))
    if source.endswith(".safetensors") and Path(source).is_file():
        return Donor(source, timm.read_backbone(Path(source)))
    if not Path(source).exists():
        raise UserError(
            f"pretrained is {source}, which does not exist. It takes auto, none, a file of "
            "weights, a model directory, or a hub name such as timm/vgg16.tv_in1k."
        )
    return _backbone_only(_stored_donor(source, config))


def follow_init(config: Config) -> Config:
    """With `follow_init`, the config with the network of the model that it starts from."""
    if not (config["init"] and config["follow_init"]):
        return config
    spec, ours = _open(config["init"], config).spec, config["model"]
    if spec["fn"] not in USUAL_LOSSES:
        log.info("The backbone is that of %s.", config["init"])
        return config | {"model": ours | {"backbone": spec["backbone"]}}
    log.info("The network and its anchors are those of %s.", config["init"])
    if spec["fn"] != ours["fn"]:
        config["loss"] = components.complete({"fn": USUAL_LOSSES[spec["fn"]]})
    return config | {"model": spec | {"image_size": ours["image_size"] or spec["image_size"]}}


def _open(source: str, config: Config) -> Stored:
    path = buckets.local(source, without="checkpoints")
    if path.is_file():
        return import_darknet(path)
    return store.load(path, trust=set(components.named_in(config)))


def _stored_donor(source: str, config: Config) -> Donor:
    stored = _open(source, config)
    arrays = variables.flatten({"params": stored.params, "stats": stored.stats})
    class_outputs = build(**stored.spec).class_outputs
    whole = Donor(source, arrays, stored.spec["classes"], class_outputs, stored.partial)
    return whole if stored.spec["fn"] == config["model"]["fn"] else _backbone_only(whole)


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
