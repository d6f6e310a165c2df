import numpy as np


def random_boxes(rng, count, grid=None):
    """Draws corners in [0, 1]. On a coarse power-of-two `grid`, ties and flat boxes are common."""
    points = rng.random((count, 2, 2))
    if grid:
        points = np.round(points * grid) / grid
    return np.sort(points, axis=1).reshape(count, 4).astype(np.float32)


def iou(a, b):
    a, b = [float(x) for x in a], [float(x) for x in b]
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0.0
    both = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return width * height / (both - width * height)


def centre_form(box):
    x1, y1, x2, y2 = map(float, box)
    return np.array([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1])


def corner_form(x, y, w, h):
    return np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2])


def soft_nms(boxes, scores, factor, threshold):
    """Returns (score, box index, class), best first. `factor` is a function of the IoU."""
    waiting, kept = {index: float(score) for index, score in np.ndenumerate(scores)}, []
    while waiting and waiting[best := max(waiting, key=waiting.get)] > threshold:
        kept.append((waiting.pop(best), *best))
        for box, label in waiting:
            if label == best[1]:
                waiting[box, label] *= factor(iou(boxes[box], boxes[best[0]]))
    return kept


def atss(levels, boxes, count, aspect_ratio):
    """Returns {prior: its box}, with the priors of all levels numbered in order."""
    priors, matched = np.concatenate(levels), {}
    for number, box in enumerate(boxes):
        offsets = [(centre_form(x) - centre_form(box))[:2] * (aspect_ratio, 1) for x in priors]
        candidates, start = [], 0
        for level in levels:
            rows = range(start, start := start + len(level))
            candidates += sorted(rows, key=lambda row: np.hypot(*offsets[row]))[:count]
        ious = [iou(priors[row], box) for row in candidates]
        for row, overlap in zip(candidates, ious, strict=True):
            x, y, *_ = centre_form(priors[row])
            inside = box[0] < x < box[2] and box[1] < y < box[3]
            is_best = row not in matched or overlap > iou(priors[row], boxes[matched[row]])
            if inside and overlap >= np.mean(ious) + np.std(ious, ddof=1) and is_best:
                matched[row] = number
    return matched


def nms(boxes, candidates, threshold, across_classes=False):
    """Runs greedy NMS on (score, box index, label) candidates. Their order breaks ties."""
    kept = []
    for score, index, label in sorted(candidates, key=lambda candidate: -candidate[0]):
        others = [other for _, other, its_label in kept if across_classes or its_label == label]
        if all(iou(boxes[index], boxes[other]) <= threshold for other in others):
            kept.append((score, index, label))
    return kept


def cross_entropy(logits, label):
    logits = np.asarray(logits, np.float64)
    return np.log(np.exp(logits - logits.max()).sum()) + logits.max() - logits[label]


def numerical_gradient(function, x, step=1e-6):
    x, gradient = np.array(x, np.float64), np.zeros(np.shape(x))
    for index in np.ndindex(x.shape):
        nudge = np.zeros(x.shape)
        nudge[index] = step
        gradient[index] = (function(x + nudge) - function(x - nudge)) / (2 * step)
    return gradient


def distance_iou(a, b):
    distance = np.sum((centre_form(a)[:2] - centre_form(b)[:2]) ** 2)
    diagonal = np.sum((np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])) ** 2.0)
    return iou(a, b) - (distance / diagonal if diagonal else 0)
