"""Turns an OWL-ViT or OWLv2 checkpoint of transformers into a model of the given classes."""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from detect.common import components, pytrees
from detect.common.files import MALFORMED
from detect.errors import UserError
from detect.interop import clip_tokens, hub
from detect.interop.state_dicts import read_state_dict
from detect.interop.timm import Arrays, dense_or_norm
from detect.models.spec import INFERENCE_KEYS, Spec, check_spec
from detect.models.store import SavedModel
from detect.nets.owl import TextTower
from detect.nets.transformer import ACTIVATIONS

FILES = ("config.json",), ("model.safetensors", "pytorch_model.bin"), *clip_tokens.FILES
THRESHOLD = 0.12
"""For owlvit, F1 is best at 0.2 on everyday photographs, and near 0.1 on small fruit."""
RESIZE = {
    "owlvit": {"mode": "stretch", "filter": "bicubic"},
    "owlv2": {"mode": "pad", "filter": "gaussian"},
}
NAMES_IN_A_BATCH = 256

TOWER_KEYS = {
    "width": "hidden_size",
    "depth": "num_hidden_layers",
    "heads": "num_attention_heads",
    "mlp_width": "intermediate_size",
    "activation": "hidden_act",
    "epsilon": "layer_norm_eps",
}
TEXT_DEFAULTS = {"width": 512, "heads": 8, "mlp_width": 2048}
"""A config.json may leave out its defaults. The others are those of `OwlViT`."""
BLOCK_LAYERS = {
    "attention_norm": "layer_norm1",
    "attention_out": "self_attn.out_proj",
    "mlp_norm": "layer_norm2",
    "mlp_in": "mlp.fc1",
    "mlp_out": "mlp.fc2",
}
LAYERS = {
    "backbone/stem_norm": "vision_model.pre_layernorm",
    "backbone/norm": "vision_model.post_layernorm",
    "backbone/merged_norm": "layer_norm",
    "head/embedding": "class_head.dense0",
    "head/shift": "class_head.logit_shift",
    "head/scale": "class_head.logit_scale",
    **{f"head/box{index + 1}": f"box_head.dense{index}" for index in range(3)},
}


def read_owl(repository: str, classes: Sequence[str]) -> SavedModel:
    """Reads a repository of the hub, or a folder like one, and embeds the classes' names."""
    try:
        # The config goes first, so that a model of another kind is not downloaded.
        config = _read_config(repository)
        _, weights, vocabulary, merges = hub.download(repository, *FILES)
        prefix = f"{config['model_type']}."
        state = {name.removeprefix(prefix): x for name, x in read_state_dict(weights).items()}
        limit = len(state["text_model.embeddings.position_embedding.weight"])
        texts = clip_tokens.tokenise([*map(clip_tokens.prompt, classes)], vocabulary, merges, limit)
        params = _detector_params(state) | {"head/queries": _embed(texts, state, config).T}
        return SavedModel(_spec(config, params, classes), pytrees.unflatten(params), {})
    except UserError:
        raise
    except MALFORMED as error:
        raise UserError(f"{repository} is not a whole OWL detector ({error!r:.200}).") from error


def _read_config(repository: str) -> dict[str, Any]:
    config = json.loads(hub.download(repository, *FILES, count=1)[0].read_bytes())
    if (kind := config.get("model_type")) not in RESIZE:
        raise UserError(f"{repository} is a model of type {kind}, and not OWL-ViT or OWLv2.")
    return config


def _tower(config: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Returns the arguments of one tower that the config states."""
    stated = config.get(key) or {}
    tower = {ours: stated[theirs] for ours, theirs in TOWER_KEYS.items() if theirs in stated}
    if tower.get("activation", "gelu") not in ACTIVATIONS:
        raise UserError(f"The model's activation is {tower['activation']}, which detect lacks.")
    return tower


def _spec(config: Mapping[str, Any], params: Arrays, classes: Sequence[str]) -> Spec:
    patch = round((len(params["backbone/stem/kernel"]) / 3) ** 0.5)
    positions = len(params["backbone/stem_positions"])
    backbone = {"fn": "detect.nets:OwlViT", "patch": patch, "positions": positions}
    spec = {
        "fn": "detect.models:owlvit",
        "classes": list(classes),
        "image_size": patch * positions,
        "backbone": backbone | _tower(config, "vision_config"),
        "query_width": len(params["head/queries"]),
        "resize": RESIZE[config["model_type"]],
        "nms": {"iou_threshold": 0.5, "score_threshold": 0.001, "max_detections": 300},
        "threshold": THRESHOLD,
    }
    check_spec(spec)
    return components.complete(spec, keep=INFERENCE_KEYS)


def _detector_params(state: Arrays) -> dict[str, np.ndarray]:
    kernel = state["vision_model.embeddings.patch_embedding.weight"]
    positions = state["vision_model.embeddings.position_embedding.weight"]
    side = round((len(positions) - 1) ** 0.5)
    params = {
        "backbone/stem/kernel": kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel)),
        "backbone/stem_token": state["vision_model.embeddings.class_embedding"] + positions[0],
        "backbone/stem_positions": positions[1:].reshape(side, side, -1),
    }
    for ours, theirs in LAYERS.items():
        params |= dense_or_norm(state, ours, theirs)
    return params | {f"backbone/{path}": x for path, x in _blocks(state, "vision_model").items()}


def _blocks(state: Arrays, tower: str) -> dict[str, np.ndarray]:
    params: dict[str, np.ndarray] = {}
    prefix = f"{tower}.encoder.layers"
    for block in range(sum(x.startswith(prefix) and x.endswith("fc1.bias") for x in state)):
        ours, theirs = f"block{block + 1}", f"{prefix}.{block}"
        for name, their_name in BLOCK_LAYERS.items():
            params |= dense_or_norm(state, f"{ours}/{name}", f"{theirs}.{their_name}")
        parts = [dense_or_norm(state, f"{ours}/qkv", f"{theirs}.self_attn.{x}_proj") for x in "qkv"]
        params |= {path: np.hstack([part[path] for part in parts]) for path in parts[0]}
    return params


def _embed(texts: list[list[int]], state: Arrays, config: Mapping[str, Any]) -> np.ndarray:
    """Runs the text tower, on no more positions than the longest text has."""
    words = state["text_model.embeddings.token_embedding.weight"]
    positions = state["text_model.embeddings.position_embedding.weight"]
    projection = state["text_projection.weight"].T
    params = _blocks(state, "text_model") | {"projection/kernel": projection}
    params |= dense_or_norm(state, "norm", "text_model.final_layer_norm")
    arguments: dict[str, Any] = TEXT_DEFAULTS | _tower(config, "text_config")
    apply = jax.jit(TextTower(**arguments, query_width=projection.shape[1]).apply)
    variables, length = jax.device_put({"params": pytrees.unflatten(params)}), max(map(len, texts))

    def embed(batch: Sequence[list[int]]) -> Any:
        tokens = np.array([text + [0] * (length - len(text)) for text in batch])
        ends = np.array([len(text) - 1 for text in batch])
        return apply(variables, words[tokens] + positions[:length], ends)

    with jax.default_matmul_precision("highest"):
        return np.concatenate([*map(embed, itertools.batched(texts, NAMES_IN_A_BATCH))])
