import numpy as np

from tests.oracles.boxes import centre_form, cross_entropy, distance_iou, iou


def match_bipartite(priors, boxes, threshold=0.5):
    """Returns {prior: box} by Caffe's rule."""
    pairs = [
        (-iou(box, prior), p, b) for p, prior in enumerate(priors) for b, box in enumerate(boxes)
    ]
    matches = {}
    for minus_overlap, p, b in sorted(pairs):
        if -minus_overlap > 1e-6 and p not in matches and b not in matches.values():
            matches[p] = b
    return by_threshold(priors, boxes, threshold) | matches


def match_best(priors, boxes, threshold=0.5):
    """Returns {prior: box} by the PyTorch ports' rule."""
    matches = by_threshold(priors, boxes, threshold)
    for b, box in enumerate(boxes):
        overlaps = [iou(box, prior) for prior in priors]
        if max(overlaps) > 0:
            matches[int(np.argmax(overlaps))] = b
    return matches


def by_threshold(priors, boxes, threshold):
    matches = {}
    for p, prior in enumerate(priors):
        overlaps = [iou(box, prior) for box in boxes]
        if overlaps and max(overlaps) >= threshold:
            matches[p] = int(np.argmax(overlaps))
    return matches


def hardest(losses, negatives, count):
    return sorted(negatives, key=lambda index: -losses[index])[:count]


def encode(box, prior):
    (x, y, w, h), (px, py, pw, ph) = centre_form(box), centre_form(prior)
    return np.array(
        [(x - px) / pw * 10, (y - py) / ph * 10, np.log(w / pw) * 5, np.log(h / ph) * 5]
    )


def loss(offsets, logits, priors, boxes, labels):
    """Returns (box loss, class loss, positives) of one image, as in the paper."""
    matches = match_bipartite(priors, boxes)
    box_loss = class_loss = 0.0
    for p, b in matches.items():
        for error in np.abs(offsets[p] - encode(boxes[b], priors[p])):
            box_loss += error**2 / 2 if error < 1 else error - 0.5
        class_loss += cross_entropy(logits[p], labels[b] + 1)
    background = [cross_entropy(row, 0) for row in logits]
    negatives = [p for p in range(len(priors)) if p not in matches]
    class_loss += sum(background[p] for p in hardest(background, negatives, 3 * len(matches)))
    return box_loss, class_loss, len(matches)


def match_nearest(priors, boxes, count=5):
    """Returns {prior: box}. Each box takes its nearest priors, and the nearer box wins."""
    claims = []
    for b, box in enumerate(boxes):
        claims += sorted((-distance_iou(box, prior), b, p) for p, prior in enumerate(priors))[
            :count
        ]
    return {p: b for _, b, p in sorted(claims, reverse=True)}
