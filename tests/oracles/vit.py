"""DINOv2 in float64, straight from timm's arrays."""

import math

import numpy as np
from PIL import Image

PATCH, HEAD_WIDTH = 14, 64


def block_outputs(state, image):
    """Returns each block's normalised feature map, for a standardised image of whole patches."""

    def linear(x, name):
        return x @ state[f"{name}.weight"].T + state[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * state[f"{name}.weight"] + state[f"{name}.bias"]

    def attend(query, key, value):
        weights = np.exp(query @ key.T / math.sqrt(HEAD_WIDTH))
        return weights / weights.sum(axis=1, keepdims=True) @ value

    rows, columns = image.shape[0] // PATCH, image.shape[1] // PATCH
    planes = state["pos_embed"][0, 1:].T.reshape(-1, 37, 37)
    positions = np.dstack(
        [Image.fromarray(plane).resize((columns, rows), Image.BICUBIC) for plane in planes]
    )
    tokens = [state["cls_token"][0, 0] + state["pos_embed"][0, 0]]
    for row, column in np.ndindex(rows, columns):
        patch = np.float64(image[PATCH * row :, PATCH * column :][:PATCH, :PATCH])
        token = np.einsum("fcyx,yxc->f", state["patch_embed.proj.weight"], patch)
        tokens.append(token + state["patch_embed.proj.bias"] + positions[row, column])

    x, features = np.array(tokens), []
    for name in (f"blocks.{block}" for block in range(12)):
        qkv = linear(norm(x, f"{name}.norm1"), f"{name}.attn.qkv").reshape(
            len(x), 3, -1, HEAD_WIDTH
        )
        mixed = np.hstack([attend(*head) for head in qkv.transpose(2, 1, 0, 3)])
        x = x + state[f"{name}.ls1.gamma"] * linear(mixed, f"{name}.attn.proj")
        hidden = linear(norm(x, f"{name}.norm2"), f"{name}.mlp.fc1")
        hidden *= (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2
        x = x + state[f"{name}.ls2.gamma"] * linear(hidden, f"{name}.mlp.fc2")
        features.append(norm(x[1:], "norm").reshape(rows, columns, -1))
    return features
