"""SSD300 and YOLOv2, in training and in prediction, against PyTorch."""

import prediction
from harness import THROUGHPUT, Row, attempt, part
from training import Peer, bare, row, share, train


def measure(bench):
    """Yields the headline rows. The least important are measured last, in case time runs out."""
    usual, large, yolo_batch = bench.pick((32, 128, 64), (4, 4, 8))
    cold = attempt(train, bench, "ssd300_quick", usual)
    # The same program, so its compilation is cached.
    warm = attempt(train, bench, "ssd300_quick", usual, {"data.keep_on_device": False})
    yolo = attempt(train, bench, "yolov2_voc_darknet", yolo_batch)
    arrays, files = prediction.measure(bench, cold)
    ssd = cold if large == usual else attempt(train, bench, "ssd300_quick", large)
    rows = [
        row(bench, f"YOLOv2-416 training, batch {yolo_batch}", yolo),
        row(bench, f"SSD300 training, batch {large}", ssd),
        Row("SSD300 prediction, arrays", THROUGHPUT, part(arrays, "rate")),
    ]
    rows[2] = rows[2]._replace(share=share(bench, cold, rows[2].ours, training=False))

    one = attempt(bench.fresh, Peer.call, "one_image", bench.half)
    peers = [
        bare(bench, yolo),
        Peer(bench, "torchvision", "train_ssd", large, bench.half),
        Peer(bench, "torchvision", "predict_ssd", bench.pick(32, 4), bench.half),
    ]
    for ours, peer in zip(rows, peers, strict=True):
        name, theirs = peer.best()
        yield ours._replace(peer=name, theirs=theirs)
    yield Row("SSD300 prediction, JPEG files", THROUGHPUT, part(files, "rate"), name, theirs)
    yield Row("SSD300, one image", "ms", part(arrays, "one"), "torchvision, eager", one)
    work = f"SSD300 training from JPEG files, batch {usual}"
    yield Row(work, THROUGHPUT, part(warm, "rate"), "detect, from the device", part(cold, "rate"))
    yield Row("To the first step of SSD300, cold", "s", part(cold, "first"))
    yield Row("The same with a warm cache", "s", part(warm, "first"))
    yield Row("`detect predict` with SSD300, start to exit", "s", part(files, "start"))
