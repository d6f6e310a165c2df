"""Turns class names into prompts, and those into CLIP's tokens."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from detect.errors import UserError
from detect.interop.classes import SPELT_OUT

FILES = ("vocab.json", "tokenizer.json"), ("merges.txt", "tokenizer.json")
"""Older checkpoints have the first name of each, and newer ones the second."""
START, END = "<|startoftext|>", "<|endoftext|>"
WORDS = r"'(?:[stmd]|re|ve|ll)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


def prompt(name: str) -> str:
    """Returns a name in the phrase that suits OWL-ViT, unless an article shows it to be one."""
    name = SPELT_OUT.get(name.lower(), name).replace("_", " ")
    return name if re.match("(an?|the) ", name, re.IGNORECASE) else f"a photo of a {name}"


def tokenise(prompts: Sequence[str], vocabulary: Path, merges: Path, limit: int) -> list[list[int]]:
    """Returns each prompt's tokens, from the start token to the end token."""
    if vocabulary == merges:
        bpe = json.loads(vocabulary.read_bytes())["model"]
    else:
        pairs = merges.read_text("utf-8").splitlines()[1:]  # The first line is a version.
        bpe = {"vocab": json.loads(vocabulary.read_bytes()), "merges": pairs}
    tokenizer, texts = _tokenizer(bpe), []
    for text in prompts:
        tokens = tokenizer.encode(text).ids
        texts.append([bpe["vocab"][START], *tokens, bpe["vocab"][END]])
        if len(texts[-1]) > limit:
            raise UserError(
                f"The prompt {text!r:.100} has {len(tokens)} tokens, and this model reads up "
                f"to {limit - 2}. Shorten the class name."
            )
    return texts


def _tokenizer(bpe: dict[str, Any]) -> Any:
    """Builds it from JSON, which both tokenizers 1 and the 0.x that transformers needs can read."""
    words = {"type": "Split", "pattern": {"Regex": WORDS}, "behavior": "Removed", "invert": True}
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    description = {
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [words, to_bytes | {"use_regex": False}],
        },
        "model": bpe | {"type": "BPE", "end_of_word_suffix": "</w>"},
    }
    tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(description))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
