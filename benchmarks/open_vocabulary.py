"""Scores and times `owlvit` beside transformers, on the first images of a test split.

    python benchmarks/open_vocabulary.py DATA [--images=150]

It needs torchvision and transformers. Both sides embed the same prompts once, and are timed
from a file to its boxes, taking turns on each image. transformers is scored in float32, as it comes
and after the NMS that detect applies, and is also timed in bfloat16 on the first few images.
"""

import argparse
import os
import time
from collections import defaultdict

import numpy as np
from PIL import Image

import detect
from detect import data, metrics
from detect.cli import process
from detect.common.text import markdown_table
from detect.interop.catalogue import MODELS
from detect.interop.clip_tokens import prompt

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
THRESHOLD = 0.001
BFLOAT16_IMAGES = 4


def peer(classes, dtype):
    """Returns a function from a file to its boxes, scores and labels."""
    import torch
    import transformers
    from torchvision.ops import box_convert

    repository = MODELS["owlvit"].repository
    processor = transformers.OwlViTProcessor.from_pretrained(repository)
    model = transformers.OwlViTForObjectDetection.from_pretrained(repository, dtype=dtype).eval()
    with torch.inference_mode():
        text = processor.tokenizer([*map(prompt, classes)], padding=True, return_tensors="pt")
        queries = model.owlvit.get_text_features(**text).pooler_output[None]

    @torch.inference_mode()
    def find(file):
        image = Image.open(file).convert("RGB")
        pixels = processor.image_processor(image, return_tensors="pt")["pixel_values"]
        grid = model.image_embedder(pixels)[0]
        scores, labels = model.class_predictor(grid.flatten(1, 2), queries)[0][0].float().max(1)
        boxes = box_convert(model.box_predictor(grid.flatten(1, 2), grid)[0], "cxcywh", "xyxy")
        is_kept = scores.sigmoid() > THRESHOLD
        boxes = boxes.float() * torch.tensor(image.size * 2)
        return boxes[is_kept], scores.sigmoid()[is_kept], labels[is_kept]

    return find


def suppressed(boxes, scores, labels):
    from torchvision.ops import batched_nms

    kept = batched_nms(boxes, scores, labels, 0.5)
    return boxes[kept], scores[kept], labels[kept]


def ap50(samples, detections):
    rows = np.repeat(np.arange(len(samples)), [len(scores) for _, scores, _ in detections])
    results = data.Results(rows, *map(np.concatenate, zip(*detections, strict=True)))
    return f"{metrics.score('voc', samples, results)['map']:.3f}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--images", type=int, default=150)
    args = parser.parse_args()
    _, samples = data.evaluation_split(data.read(args.data))
    samples = samples.take(np.arange(min(args.images, len(samples))))
    detector = detect.load("owlvit", classes=samples.classes)

    def ours(file):
        prediction = detector(file, THRESHOLD)
        return prediction.boxes, prediction.scores, prediction.class_ids

    sides = {"detect": ours, "transformers": peer(samples.classes, "float32")}
    sides["transformers, bfloat16"] = peer(samples.classes, "bfloat16")
    found, seconds = defaultdict(list), defaultdict(list)
    for row, file in enumerate(samples.pictures):
        for name in list(sides)[: 3 if row < BFLOAT16_IMAGES else 2]:
            start = time.perf_counter()
            found[name].append(sides[name](file))
            seconds[name].append(time.perf_counter() - start)
    found["transformers, with NMS"] = [suppressed(*one) for one in found["transformers"]]
    lines = [
        {
            "": name,
            "AP50": ap50(samples, found[name]) if len(found[name]) == len(samples) else "",
            "Seconds an image": f"{np.median(seconds[name][1:]):.2f}" if seconds[name] else "",
        }
        for name in found
    ]
    print(markdown_table(lines))


if __name__ == "__main__":
    with process.tuned():
        main()
