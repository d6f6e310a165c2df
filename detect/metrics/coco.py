"""COCO's twelve summary metrics, computed by hotcoco."""

import numpy as np

from detect.data import Results, Samples

STATS = (
    *("AP", "AP50", "AP75", "AP small", "AP medium", "AP large"),
    *("AR1", "AR10", "AR100", "AR small", "AR medium", "AR large"),
)


def evaluate(truth: Samples, results: Results) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """Returns each class's AP and AR100 (NaN without ground truth), and the metrics in `STATS`.

    COCO has no difficult boxes, so they are treated as crowd regions, whose matches are ignored.
    """
    from hotcoco import COCO, COCOeval

    image_ids = _ranks(truth) + 1
    columns = zip(
        image_ids[truth.rows].tolist(),
        (truth.labels + 1).tolist(),
        _to_xywh(truth.boxes).tolist(),
        truth.areas.tolist(),
        (truth.crowd | truth.difficult).astype(int).tolist(),
        strict=True,
    )
    keys = ("id", "image_id", "category_id", "bbox", "area", "iscrowd")
    images = [{"id": id_, "height": 0, "width": 0} for id_ in image_ids.tolist()]
    categories = [{"id": n, "name": name} for n, name in enumerate(truth.classes, 1)]
    annotations = [dict(zip(keys, (n, *row), strict=True)) for n, row in enumerate(columns, 1)]
    coco_truth = COCO({"images": images, "categories": categories, "annotations": annotations})
    boxes = _to_xywh(results.boxes)
    table = np.column_stack([image_ids[results.rows], boxes, results.scores, results.labels + 1])
    evaluation = COCOeval(coco_truth, coco_truth.loadRes(table if len(table) else []), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval is not None
    evaluation.summary_lines()  # Fills in `stats`, as `summarize` does, but prints nothing.
    # The last two axes are the range of areas (all of them) and the limit on detections (100).
    precisions = np.asarray(evaluation.eval["precision"])[..., 0, -1].mean(axis=(0, 1))
    recalls = np.asarray(evaluation.eval["recall"])[..., 0, -1].mean(axis=0)
    precisions[recalls < 0] = recalls[recalls < 0] = np.nan
    return precisions, recalls, [float(value) for value in evaluation.stats]


def _ranks(truth: Samples) -> np.ndarray:
    """Returns each image's rank by id, which is how pycocotools breaks tied scores."""
    return np.argsort(np.argsort(np.array(truth.ids), kind="stable"))


def _to_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
