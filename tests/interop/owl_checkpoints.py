"""A tiny random OWL-ViT in the files of transformers, written without it."""

import json
import string

import numpy as np
import safetensors.numpy

WIDTH, TEXT_WIDTH, PATCH, SIDE = 12, 8, 8, 32
TOWER = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 10}
LETTERS = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase]
VOCABULARY = ["!", *LETTERS, "ca", "cat</w>", "<|startoftext|>", "<|endoftext|>"]


def write_tokenizer(folder):
    vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
    (folder / "vocab.json").write_text(json.dumps(vocabulary), "utf-8")
    (folder / "merges.txt").write_text("#version: 0.2\nc a\nca t</w>\n", "utf-8")


def write_checkpoint(folder):
    shapes = {
        "owlvit.vision_model.embeddings.class_embedding": (WIDTH,),
        "owlvit.vision_model.embeddings.patch_embedding.weight": (WIDTH, 3, PATCH, PATCH),
        "owlvit.vision_model.embeddings.position_embedding.weight": (17, WIDTH),
        "owlvit.text_model.embeddings.token_embedding.weight": (len(VOCABULARY), TEXT_WIDTH),
        "owlvit.text_model.embeddings.position_embedding.weight": (24, TEXT_WIDTH),
        "owlvit.text_projection.weight": (TEXT_WIDTH, TEXT_WIDTH),
    }
    layers = {
        "owlvit.vision_model.pre_layernorm": (WIDTH,),
        "owlvit.vision_model.post_layernorm": (WIDTH,),
        "owlvit.text_model.final_layer_norm": (TEXT_WIDTH,),
        "layer_norm": (WIDTH,),
        "class_head.dense0": (TEXT_WIDTH, WIDTH),
        "class_head.logit_shift": (1, WIDTH),
        "class_head.logit_scale": (1, WIDTH),
        **{f"box_head.dense{n}": (units, WIDTH) for n, units in enumerate([WIDTH, WIDTH, 4])},
    }
    for tower, width in (("vision", WIDTH), ("text", TEXT_WIDTH)):
        block = {"layer_norm1": (width,), "layer_norm2": (width,)}
        block |= {"mlp.fc1": (10, width), "mlp.fc2": (width, 10)}
        block |= {f"self_attn.{x}_proj": (width, width) for x in ("q", "k", "v", "out")}
        layers |= {f"owlvit.{tower}_model.encoder.layers.0.{k}": x for k, x in block.items()}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}

    rng = np.random.default_rng(0)
    state = {name: rng.normal(0, 0.3, shape).astype("f") for name, shape in shapes.items()}
    state |= {name: x + 1 for name, x in state.items() if "norm" in name and "weight" in name}
    folder.mkdir(parents=True)
    safetensors.numpy.save_file(state, folder / "model.safetensors")
    config = {
        "model_type": "owlvit",
        "vision_config": TOWER | {"hidden_size": WIDTH},
        "text_config": TOWER | {"hidden_size": TEXT_WIDTH},
    }
    (folder / "config.json").write_text(json.dumps(config), "utf-8")
    write_tokenizer(folder)
    return folder
