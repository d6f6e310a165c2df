"""Each loss takes `fixed`, the outputs from which darknet's constant targets are computed."""

import numpy as np

from tests.oracles.boxes import centre_form, corner_form, cross_entropy, iou


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def yolov1(outputs, fixed, boxes, labels, weights, *, tensorflow):
    """Computes the terms. `outputs` is (rows, columns, classes + confidences + 4 * boxes)."""
    rows, columns, count = *outputs.shape[:2], 2
    terms = dict.fromkeys(["coord_loss", "object_loss", "noobject_loss", "class_loss"], 0.0)
    for row, column in np.ndindex(rows, columns):
        classes, confidences, raw = np.split(outputs[row, column], [-5 * count, -4 * count])
        inside = [
            (box, label)
            for box, label in zip(boxes, labels, strict=True)
            if (int(centre_form(box)[1] * rows), int(centre_form(box)[0] * columns))
            == (row, column)
        ]
        responsible = []
        if inside:
            (box, label), source = inside[0], outputs if tensorflow else fixed
            x, y, w, h = centre_form(box)
            decoded = [
                np.array([(a + column) / columns, (b + row) / rows, c * c, d * d])
                for a, b, c, d in source[row, column, -4 * count :].reshape(count, 4)
            ]
            overlaps = [iou(corner_form(*guess), box) for guess in decoded]
            if tensorflow:
                responsible = [k for k in range(count) if overlaps[k] == max(overlaps)]
            elif max(overlaps) > 0:
                responsible = [np.argmax(overlaps)]
            else:
                responsible = [
                    np.argmin([np.linalg.norm(guess - (x, y, w, h)) for guess in decoded])
                ]
            target = x * columns - column, y * rows - row, np.sqrt(w), np.sqrt(h)
            terms["class_loss"] += np.sum((classes - np.eye(len(classes))[label]) ** 2)
        for k in range(count):
            if k in responsible:
                terms["coord_loss"] += np.sum((raw[4 * k : 4 * k + 4] - target) ** 2)
                terms["object_loss"] += (confidences[k] - overlaps[k]) ** 2
            else:
                terms["noobject_loss"] += confidences[k] ** 2
    return {name: weight * terms[name] for name, weight in zip(terms, weights, strict=True)}


def yolov2(
    outputs,
    fixed,
    boxes,
    labels,
    anchors,
    *,
    early,
    bias_match=True,
    rescore=True,
    sigmoid_centres=True,
    class_loss=cross_entropy,
):
    """Computes the terms. `anchors` are in cells."""
    rows, columns = outputs.shape[:2]
    squash = sigmoid if sigmoid_centres else lambda t: t

    def decoded(row, column, a):
        tx, ty, tw, th = fixed[row, column, a, :4]
        x, y = sigmoid(np.array([tx, ty])) if sigmoid_centres else 0.5 + anchors[a] * (tx, ty)
        w, h = anchors[a] * np.exp([tw, th])
        return corner_form((column + x) / columns, (row + y) / rows, w / columns, h / rows)

    assigned = {}
    for box, label in zip(boxes, labels, strict=True):
        x, y, w, h = centre_form(box)
        row, column = int(y * rows), int(x * columns)
        guesses = [centre_form(decoded(row, column, a))[2:] for a in range(len(anchors))]
        shapes = anchors / (columns, rows) if bias_match else guesses
        assigned[row, column, np.argmax([iou((0, 0, *s), (0, 0, w, h)) for s in shapes])] = (
            box,
            label,
        )

    terms = dict.fromkeys(
        ["coord_loss", "object_loss", "class_loss", "noobject_loss", "prior_loss"], 0.0
    )
    for index in np.ndindex(outputs.shape[:3]):
        (row, column, a), t = index, outputs[index]
        fields = np.array([squash(t[0]), squash(t[1]), t[2], t[3]])
        if index in assigned:
            box, label = assigned[index]
            x, y, w, h = centre_form(box)
            centre = np.array([x * columns - column, y * rows - row])
            centre = centre if sigmoid_centres else (centre - 0.5) / anchors[a]
            target = *centre, *np.log((w * columns, h * rows) / anchors[a])
            terms["coord_loss"] += (2 - w * h) / 2 * np.sum((fields - target) ** 2)
            terms["object_loss"] += (
                2.5 * (sigmoid(t[4]) - (iou(decoded(*index), box) if rescore else 1)) ** 2
            )
            terms["class_loss"] += class_loss(t[5:], label)
            continue
        if all(iou(decoded(*index), box) <= 0.6 for box in boxes):
            terms["noobject_loss"] += sigmoid(t[4]) ** 2 / 2
        if early:
            terms["prior_loss"] += 0.005 * np.sum((fields - (squash(0), squash(0), 0, 0)) ** 2)
    return terms
