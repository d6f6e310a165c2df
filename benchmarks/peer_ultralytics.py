"""Fine-tunes with ultralytics for some minutes, and writes its detections on the test split.

`suite.py` runs this file, with any Python that has ultralytics, pyyaml and safetensors.
"""

import argparse
import json
import os
import time
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with data.yaml, train, val and test")
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--weights", required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--image-size", type=int, required=True)
    args, began = parser.parse_args(), time.perf_counter()
    data, workdir = args.data.resolve(), args.workdir.resolve()
    workdir.mkdir(parents=True, exist_ok=True)

    # No telemetry, downloads or installs, and none of the user's own settings.
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(workdir))
    import torch
    import ultralytics.data.utils
    import yaml

    ultralytics.settings.update(sync=False)
    ultralytics.data.utils.check_font = lambda *_: None

    description = {split: str(data / split / "images") for split in ("train", "val")}
    description["names"] = yaml.safe_load((data / "data.yaml").read_bytes())["names"]
    (workdir / "data.yaml").write_text(yaml.safe_dump(description), "utf-8")

    model = ultralytics.YOLO(checkpoint(args.weights, workdir))
    on_cpu = not torch.cuda.is_available()
    threads = torch.get_num_threads()  # Its trainer would leave a core idle.
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))
    # Its defaults suit hundreds of epochs. These suit a few.
    short_run = {"batch": 8, "nbs": 8, "warmup_epochs": 1, "close_mosaic": 2} if on_cpu else {}
    model.train(
        data=workdir / "data.yaml",
        imgsz=args.image_size,
        time=args.minutes / 60,
        cache="ram",
        amp=not on_cpu,
        plots=False,
        project=workdir,
        **short_run,
    )
    # These thresholds are those of its own validation.
    results = model.predict(data / "test/images", conf=0.001, iou=0.7, stream=True, verbose=False)
    detections = {Path(result.path).name: result.boxes.data.tolist() for result in results}
    outcome = {"seconds": time.perf_counter() - began, "detections": detections}
    (workdir / "detections.json").write_text(json.dumps(outcome), "utf-8")


def checkpoint(weights, workdir):
    """Returns a .pt file. The tensors of YOLOv5n give their backbone and neck to a new head."""
    if not weights.endswith(".safetensors"):
        return weights
    import torch
    from safetensors.torch import load_file
    from ultralytics import YOLO

    network = YOLO("yolov5n.yaml").model
    head = f"model.{len(network.model) - 1}."
    tensors = {name: x for name, x in load_file(weights).items() if not name.startswith(head)}
    network.load_state_dict(tensors, strict=False)
    torch.save({"model": network, "train_args": {}}, workdir / "start.pt")
    return workdir / "start.pt"


if __name__ == "__main__":
    main()
