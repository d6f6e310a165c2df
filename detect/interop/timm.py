"""Pretrained backbones from timm's and torchvision's safetensors files."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from detect.nets.vit import PATCH

Arrays = Mapping[str, np.ndarray]

VGG_CONVOLUTIONS = {
    f"conv{stage}_{layer}": f"features.{index}"
    for stage, indices in enumerate([(0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)], 1)
    for layer, index in enumerate(indices, 1)
}
CONVNEXT_LAYERS = {"conv_dw": "depthwise", "mlp.fc1": "mlp_in", "mlp.fc2": "mlp_out"}
VIT_STEM = ("cls_token", "pos_embed", "patch_embed.proj", "norm")
VIT_LAYERS = {
    "attention_norm": "norm1",
    "qkv": "attn.qkv",
    "attention_out": "attn.proj",
    "mlp_norm": "norm2",
    "mlp_in": "mlp.fc1",
    "mlp_out": "mlp.fc2",
}


def dense_or_norm(state: Arrays, ours: str, theirs: str) -> dict[str, np.ndarray]:
    """Converts PyTorch's Linear or LayerNorm of the name `theirs` to Flax's at the path `ours`."""
    weight = state[f"{theirs}.weight"]
    name = "scale" if weight.ndim == 1 else "kernel"
    return {f"{ours}/{name}": weight.T, f"{ours}/bias": state[f"{theirs}.bias"]}


def _convolution(name: str, kernel: np.ndarray, bias: np.ndarray | None) -> dict[str, np.ndarray]:
    arrays = {f"params/backbone/{name}/kernel": kernel.transpose(2, 3, 1, 0)}
    return arrays if bias is None else arrays | {f"params/backbone/{name}/bias": bias}


def convert_vgg16(state: Arrays, config: Mapping[str, Any]) -> Arrays | None:
    """Converts a VGG-16, with fc6 and fc7 unless the config turns `fc` off."""
    if "features.28.weight" not in state:
        return None

    def layer(name: str) -> tuple[np.ndarray, np.ndarray]:
        return state[f"{name}.weight"], state[f"{name}.bias"]

    arrays: dict[str, np.ndarray] = {}
    for ours, theirs in VGG_CONVOLUTIONS.items():
        arrays |= _convolution(ours, *layer(theirs))
    for first, second in [("pre_logits.fc1", "pre_logits.fc2"), ("classifier.0", "classifier.3")]:
        if not config.get("fc", True) or f"{first}.weight" not in state:
            continue
        (fc6, fc6_bias), (fc7, fc7_bias) = layer(first), layer(second)
        if len(fc6) == 4096:  # Not yet decimated: keep every fourth unit and every third tap.
            fc6, fc6_bias = fc6.reshape(4096, 512, 7, 7)[::4, :, ::3, ::3], fc6_bias[::4]
            fc7, fc7_bias = fc7.reshape(4096, 4096, 1, 1)[::4, ::4], fc7_bias[::4]
        arrays |= _convolution("fc6", fc6, fc6_bias) | _convolution("fc7", fc7, fc7_bias)
    return arrays


def convert_resnet(state: Arrays, config: Mapping[str, Any]) -> Arrays | None:
    """Converts a ResNet of any depth."""
    if "layer4.0.conv1.weight" not in state:
        return None
    arrays: dict[str, np.ndarray] = {}
    for key, kernel in state.items():
        if kernel.ndim != 4:
            continue
        theirs = key.removesuffix(".weight")
        norm = theirs.replace("conv", "bn").replace("downsample.0", "downsample.1")
        ours = "stem"
        if match := re.fullmatch(r"layer(\d)\.(\d+)\.(.+)", theirs):
            part = match[3].replace("downsample.0", "shortcut")
            ours = f"stage{match[1]}_{int(match[2]) + 1}/{part}"
        arrays |= _convolution(ours, kernel, None)
        arrays |= {
            f"params/backbone/{ours}_norm/scale": state[f"{norm}.weight"],
            f"params/backbone/{ours}_norm/bias": state[f"{norm}.bias"],
            f"stats/backbone/{ours}_norm/mean": state[f"{norm}.running_mean"],
            f"stats/backbone/{ours}_norm/variance": state[f"{norm}.running_var"],
        }
    return arrays


def convert_detr(state: Arrays, config: Mapping[str, Any]) -> Arrays | None:
    """Converts the ResNet inside a DETR of Hugging Face's transformers."""
    prefix = "model.backbone.conv_encoder.model."
    resnet = {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}
    return convert_resnet(resnet, config)


def convert_convnext(state: Arrays, config: Mapping[str, Any]) -> Arrays | None:
    """Converts a ConvNeXt of the first version."""
    if "stages.0.blocks.0.gamma" not in state or "stem.1.weight" not in state:
        return None
    arrays: dict[str, np.ndarray] = {}
    for key, array in state.items():
        theirs, _, variable = key.rpartition(".")
        if not (ours := _convnext_layer(theirs)) or variable == "bias":
            continue
        if variable == "gamma":
            arrays[f"params/backbone/{ours}/gain"] = array
        elif array.ndim == 4:
            arrays |= _convolution(ours, array, state[f"{theirs}.bias"])
        else:
            arrays |= dense_or_norm(state, f"params/backbone/{ours}", theirs)
    return arrays


def _convnext_layer(theirs: str) -> str | None:
    if match := re.fullmatch(r"stages\.(\d)\.blocks\.(\d+)\.?(.*)", theirs):
        block = f"stage{int(match[1]) + 1}_{int(match[2]) + 1}"
        return f"{block}/{CONVNEXT_LAYERS.get(match[3], match[3])}".rstrip("/")
    if match := re.fullmatch(r"stages\.(\d)\.downsample\.([01])", theirs):
        return f"stage{int(match[1]) + 1}_{('norm', 'down')[int(match[2])]}"
    return {"stem.0": "stem", "stem.1": "stem_norm"}.get(theirs)


def convert_vit(state: Arrays, config: Mapping[str, Any]) -> Arrays | None:
    """Converts a plain ViT or a DINOv2, and resamples its patch embedding to 16 pixels."""
    # A variant has further tensors, such as registers, or no position for its class token.
    layers = {re.sub(r"^blocks\.\d+\.|\.(weight|bias|gamma)$", "", key) for key in state}
    if layers - {"ls1", "ls2", "head", "mask_token"} != {*VIT_STEM, *VIT_LAYERS.values()}:
        return None
    kernel, positions = state["patch_embed.proj.weight"], state["pos_embed"][0]
    side = math.isqrt(len(positions) - 1)
    if side**2 != len(positions) - 1:
        return None
    # With this, a patch of 16 pixels is read as if it had been resized to that of the weights.
    shrink = _area_weights(PATCH, kernel.shape[-1])
    kernel = np.einsum("fcyx,yi,xj->ijcf", kernel, shrink, shrink, optimize=True)
    arrays = dense_or_norm(state, "norm", "norm") | {
        "stem/kernel": kernel.reshape(-1, kernel.shape[-1]),
        "stem/bias": state["patch_embed.proj.bias"],
        "stem_token": state["cls_token"][0, 0] + positions[0],
        "stem_positions": positions[1:].reshape(side, side, -1),
    }
    for block in range(sum(key.endswith("qkv.weight") for key in state)):
        ours, theirs = f"block{block + 1}", f"blocks.{block}"
        if "ls1" in layers:
            arrays[f"{ours}/attention_gain"] = state[f"{theirs}.ls1.gamma"]
            arrays[f"{ours}/mlp_gain"] = state[f"{theirs}.ls2.gamma"]
        for name, their_name in VIT_LAYERS.items():
            arrays |= dense_or_norm(state, f"{ours}/{name}", f"{theirs}.{their_name}")
    return {f"params/backbone/{path}": array for path, array in arrays.items()}


def _area_weights(before: int, after: int) -> np.ndarray:
    """Returns the (after, before) matrix that resizes a row of pixels by area averaging."""
    return np.eye(before).repeat(after, axis=0).reshape(after, before, before).mean(axis=1)
