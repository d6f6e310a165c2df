"""The anchor-free family's maths, one number at a time, in float64."""

import math

import numpy as np

from tests.oracles.boxes import centre_form, iou

WEIGHTED_TERMS = ("softmax_loss", "box_loss", "side_loss", "refine_loss")


def cells(size, strides):
    height, width = size
    return np.array(
        [
            [x / width, y / height, (x + stride) / width, (y + stride) / height]
            for stride in strides
            for y in range(0, height, stride)
            for x in range(0, width, stride)
        ]
    )


def generalised_iou(a, b):
    def area(x1, y1, x2, y2):
        return max(x2 - x1, 0) * max(y2 - y1, 0)

    a, b = np.float64(a), np.float64(b)
    union = area(*a) + area(*b) - area(*np.maximum(a, b)[:2], *np.minimum(a, b)[2:])
    hull = area(*np.minimum(a, b)[:2], *np.maximum(a, b)[2:])
    return iou(a, b) - (hull - union) / hull


def distances(box, cell):
    x, y, width, height = centre_form(cell)
    return [
        (x - box[0]) / width,
        (y - box[1]) / height,
        (box[2] - x) / width,
        (box[3] - y) / height,
    ]


def softmax(logits):
    return np.exp(np.float64(logits)) / np.exp(np.float64(logits)).sum()


def decode(sides, cell):
    left, top, right, bottom = (softmax(side) @ np.arange(len(side)) for side in sides)
    x, y, width, height = centre_form(cell)
    return [x - left * width, y - top * height, x + right * width, y + bottom * height]


def assign(cells, predicted, scores, boxes, labels, count=10):
    """Returns (box, quality) by positive cell."""
    smallest, claims = centre_form(cells[0])[2:], {}
    for b, (box, label) in enumerate(zip(boxes, labels, strict=True)):
        centre, reach = centre_form(box)[:2], np.maximum(centre_form(box)[2:], 1.5 * smallest) / 2
        candidates = [
            (math.sqrt(scores[c][label]) * iou(box, predicted[c]) ** 6, iou(box, predicted[c]), c)
            for c, cell in enumerate(cells)
            if (abs(centre_form(cell)[:2] - centre) < reach).all()
        ]
        for alignment, overlap, c in sorted(candidates, reverse=True)[:count]:
            if overlap > claims.get(c, (0, 0, 0))[2]:
                claims[c] = b, alignment, overlap
    result = {}
    for c, (b, alignment, _) in claims.items():
        _, alignments, overlaps = zip(*(x for x in claims.values() if x[0] == b), strict=True)
        result[c] = b, alignment / max(alignments) * max(overlaps)
    return result


def loss(outputs, boxes, labels, cells):
    """Returns the terms and the count."""
    logits, sides, best_cells, refined = outputs
    scores = 1 / (1 + np.exp(-np.float64(logits)))
    predicted = [decode(*pair) for pair in zip(sides, cells, strict=True)]
    wanted, terms = np.zeros(logits.shape), dict.fromkeys(WEIGHTED_TERMS, 0)
    for c, (b, quality) in assign(cells, predicted, scores, boxes, labels).items():
        wanted[c, labels[b]] = quality
        terms["softmax_loss"] -= 2 * quality * np.log(softmax(logits[c])[labels[b]])
        terms["box_loss"] += 5 * quality * (1 - generalised_iou(predicted[c], boxes[b]))
        for side, distance in zip(sides[c], distances(boxes[b], cells[c]), strict=True):
            distance, log_p = np.clip(distance, 0, len(side) - 1), np.log(softmax(side))
            terms["side_loss"] -= quality * np.interp(distance, range(len(side)), log_p) / 4
    terms["class_loss"] = -(wanted * np.log(scores) + (1 - wanted) * np.log(1 - scores)).sum()

    for b, box in enumerate(boxes):
        own = [
            (iou(predicted[c], box), second)
            for c, second in zip(best_cells, refined, strict=True)
            if np.argmax([iou(predicted[c], x) for x in boxes]) == b
            and iou(predicted[c], box) > 0.5
        ]
        shrink = 4 / max(sum(weight for weight, _ in own), 4)
        for weight, second in own:
            terms["refine_loss"] += 5 * shrink * weight * (1 - generalised_iou(second, box))
    return terms, wanted.sum()


def sample(features, x, y):
    """Interpolates at a point, in fractions of the feature map."""
    height, width, _ = features.shape
    return sum(
        features[row, column]
        * max(1 - abs(y * height - row - 0.5), 0)
        * max(1 - abs(x * width - column - 0.5), 0)
        for row, column in np.ndindex(height, width)
    )
