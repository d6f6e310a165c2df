"""One record for each backbone: where its pretrained weights are, and how to fine-tune it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from detect.common import components
from detect.errors import UserError
from detect.interop import hub, timm
from detect.interop.state_dicts import read_state_dict
from detect.interop.timm import Arrays
from detect.nets.state import stored_path


class FinetuneDefaults(NamedTuple):
    """Fine-tuning defaults of a pretrained backbone.

    Attributes:
        learning_rate_factor: Multiplies the learning rate of the backbone's parameters.
        frozen_on_cpu: Patterns for the layers that do not train on a CPU.
        frozen_on_accelerator: The same for a GPU or TPU.
        head_rate: If the later layers need their own factor on the learning rate, that factor.
    """

    learning_rate_factor: float = 1.0
    frozen_on_cpu: tuple[str, ...] = ()
    frozen_on_accelerator: tuple[str, ...] = ()
    head_rate: float | None = None


class DarknetWeights(NamedTuple):
    """A backbone's weights as darknet's author published them."""

    file_name: str
    payload_bytes: int  # The length after the header, which identifies a file with no .cfg.
    config: str  # The shipped config that trains an equivalent.


class Backbone(NamedTuple):
    """What is known about a backbone beyond its Flax module. An instance can decorate the module.

    Attributes:
        hub_repository: The Hugging Face repository with its usual weights. Keys of the
            backbone's config fill its fields, as in `timm/resnet{depth}.a1_in1k`.
        convert: (a PyTorch state dict, the backbone's config) -> its variables by path, or None
            if the state dict is of another architecture.
        darknet_weights: Its published darknet file.
        cost: Its compute time per pixel, relative to a ResNet.
        finetune: Its fine-tuning defaults.
        parts: Other backbones that it holds, by the names of their submodules.
        extends: The backbone whose feature maps are the first channels of its own.
    """

    hub_repository: str | None = None
    convert: Callable[[Arrays, Mapping[str, Any]], Arrays | None] | None = None
    darknet_weights: DarknetWeights | None = None
    cost: float = 1.0
    finetune: FinetuneDefaults = FinetuneDefaults()
    parts: Mapping[str, str] = {}
    extends: str | None = None

    def __call__[Module: Callable[..., Any]](self, module: Module) -> Module:
        module.backbone_record = self  # type: ignore[attr-defined]
        return module


# The largest feature maps cost a CPU most, and need to change least.
_RESNET_FINETUNE = FinetuneDefaults(frozen_on_cpu=("backbone/stem*", "backbone/stage1_*"))
_DETR_FROZEN = (*_RESNET_FINETUNE.frozen_on_cpu, "backbone/*_norm")
_FUSED_FROZEN = (*_DETR_FROZEN, "backbone/vit/stem*", "backbone/vit/block[1-6]")
# A higher learning rate harms DINOv2, and training half of it doubles a step's cost.
_VIT_FINETUNE = FinetuneDefaults(0.015, ("backbone",), ("backbone/stem*", "backbone/block[1-6]"))

BACKBONES = {
    "detect.nets:VGG16": Backbone("timm/vgg16.tv_in1k", timm.convert_vgg16),
    "detect.nets:ResNet18": Backbone(
        "timm/resnet18.a1_in1k", timm.convert_resnet, finetune=_RESNET_FINETUNE
    ),
    "detect.nets:ResNet50": Backbone(
        "timm/resnet50.a1_in1k", timm.convert_resnet, finetune=_RESNET_FINETUNE
    ),
    "detect.nets:ResNet": Backbone(
        "timm/resnet{depth}.a1_in1k", timm.convert_resnet, finetune=_RESNET_FINETUNE
    ),
    "detect.nets:ConvNeXt": Backbone(
        "timm/convnext_{size}.fb_in1k",
        timm.convert_convnext,
        cost=2.4,
        finetune=_RESNET_FINETUNE._replace(learning_rate_factor=0.05),
    ),
    "detect.nets:ViT": Backbone(
        "timm/vit_{size}_patch16_224.augreg_in21k_ft_in1k",
        timm.convert_vit,
        cost=2.4,
        finetune=_VIT_FINETUNE,
    ),
    "detect.nets:DetrResNet50": Backbone(
        "facebook/detr-resnet-50",
        timm.convert_detr,
        # DETR trained it with fixed batch norms, whose statistics are therefore not its own.
        finetune=FinetuneDefaults(0.05, _DETR_FROZEN, _DETR_FROZEN),
    ),
    "detect.nets:DINOv2": Backbone(
        "timm/vit_small_patch14_dinov2.lvd142m",
        timm.convert_vit,
        cost=2.4,
        finetune=_VIT_FINETUNE,
    ),
    "detect.nets:DetrDINOv2": Backbone(
        "facebook/detr-resnet-50",
        cost=3.4,
        finetune=FinetuneDefaults(0.015, ("backbone",), _FUSED_FROZEN),
        parts={"vit": "detect.nets:DINOv2"},
        extends="detect.nets:DetrResNet50",
    ),
    "detect.nets:OwlViT": Backbone(
        cost=2.3, finetune=FinetuneDefaults(0.01, ("backbone",), ("backbone/stem*",), 0.25)
    ),
    "detect.nets:darknet19": Backbone(
        darknet_weights=DarknetWeights("darknet19_448.conv.23", 79_327_104, "darknet19_imagenet")
    ),
    "detect.nets:extraction": Backbone(
        darknet_weights=DarknetWeights("extraction.conv.weights", 70_830_848, "extraction_imagenet")
    ),
}


def backbone_of(spec: Mapping[str, Any]) -> Backbone:
    """Returns the record of a model's backbone, or the defaults for one that has no record."""
    config = spec.get("backbone")
    if not (isinstance(config, Mapping) and "fn" in config):
        return Backbone()
    own = getattr(components.lookup(config["fn"]), "backbone_record", Backbone())
    record = BACKBONES.get(config["fn"], own)
    if not record.hub_repository:
        return record
    keys = components.defaults(config["fn"]) | dict(config)
    return record._replace(hub_repository=record.hub_repository.format_map(keys))


def fetch_backbone(spec: Mapping[str, Any]) -> Arrays:
    """Returns the usual weights of a model's backbone, which must have a `hub_repository`."""
    backbone = backbone_of(spec)
    assert backbone.hub_repository
    arrays = dict(read_backbone(hub.weights(backbone.hub_repository), spec["backbone"]))
    for name, fn in backbone.parts.items():
        part = fetch_backbone({"backbone": {"fn": fn}})
        arrays |= {path.replace("/backbone/", f"/backbone/{name}/"): x for path, x in part.items()}
    return arrays


def read_backbone(path: Path, config: Mapping[str, Any]) -> Arrays:
    """Reads a PyTorch file with the backbone's own converter, or the first that recognises it."""
    state = read_state_dict(path)
    for backbone in (backbone_of({"backbone": config}), *BACKBONES.values()):
        if backbone.convert and (arrays := backbone.convert(state, config)):
            return {stored_path(name): array for name, array in arrays.items()}
    raise UserError(
        f"{path} does not hold a VGG-16, ResNet, ConvNeXt, plain ViT, DETR or DINOv2 from PyTorch. "
        "Any other backbone needs a converter: see docs/research.md."
    )
