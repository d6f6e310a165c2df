"""Every command replaces only what detect wrote as the same kind of output."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from detect.common.outputs import write_outputs
from detect.data import videos
from tests.helpers import cli_json, refusal, run_cli, train_command

COMMANDS = {
    "found.json": "eval {model} --data={data} --save-detections={out}",
    "plot.jpg": "anchors --config=demo --plot={out}",
    "index.html": "check {data} --report={out}",
    "model.onnx": "export {model} --format=onnx --out={out}",
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_users_file_is_refused_and_an_earlier_output_is_replaced(
    name, demo_model, photos, tmp_path
):
    out = tmp_path / name
    words = [x.format(model=demo_model, data=photos, out=out) for x in COMMANDS[name].split()]
    out.write_bytes(b"mine")
    assert "would be overwritten" in refusal(*words) and out.read_bytes() == b"mine"
    out.unlink()
    cli_json(*words)
    first = out.read_bytes()
    other = (
        "--config.model.image_size=64" if words[0] in ("anchors", "check") else "--image-size=64"
    )
    cli_json(*words, other)
    assert out.read_bytes() != first


def test_an_output_of_another_kind_or_an_edited_one_stays(tmp_path):
    one, other = tmp_path / "a.json", tmp_path / "b.json"
    write_outputs({one: b"1"}, "saved detections")
    with pytest.raises(ValueError, match="did not write it as a plot"):
        write_outputs({other: b"2", one: b"2"}, "a plot")
    one.write_bytes(b"edited")
    with pytest.raises(ValueError, match="changed since"):
        write_outputs({one: b"2"}, "saved detections")
    assert one.read_bytes() == b"edited" and not other.exists()


def test_detections_do_not_replace_a_model_or_labels(demo_model, photos, tmp_path):
    model = shutil.copytree(demo_model, tmp_path / "m")
    refusal("eval", model, f"--data={photos}", f"--save-detections={model / 'model.json'}")
    (tmp_path / "comp4_det_test_ring.txt").write_text("mine", "utf-8")
    refusal("eval", model, f"--data={photos}", f"--save-detections={tmp_path}")
    assert (model / "model.json").read_bytes() == (demo_model / "model.json").read_bytes()
    assert [path.name for path in tmp_path.glob("*.txt")] == ["comp4_det_test_ring.txt"]


def test_one_folder_never_holds_two_models(demo_model, photos, tmp_path):
    model = shutil.copytree(demo_model, tmp_path / "m")
    assert "is a model directory" in refusal(*train_command(photos, model), f"--init={model}")
    run = shutil.copytree(demo_model, tmp_path / "run" / "model").parent
    assert "already holds" in refusal("import", tmp_path / "a.weights", f"--out={run}")


@pytest.mark.parametrize("moved", [False, True])
def test_a_corrected_label_is_kept_and_its_image_is_not_added_again(
    moved, demo_model, photos, tmp_path
):
    inputs, out = shutil.copytree(photos / "JPEGImages", tmp_path / "in"), tmp_path / "out"
    options = f"--out={out}", "--format=yolo"
    cli_json("predict", demo_model, inputs / "val_0000.jpg", *options)
    (out / "labels/val_0000.txt").write_text("0 0.5 0.5 0.1 0.1\n", "utf-8")
    inputs = inputs.rename(tmp_path / "elsewhere") if moved else inputs
    status, _, err = run_cli("predict", demo_model, *inputs.glob("val_000[01].jpg"), *options)
    assert status == 0 and "corrected: 1 image" in err
    assert sorted(path.name for path in out.glob("images/*")) == ["val_0000.jpg", "val_0001.jpg"]
    assert (out / "labels/val_0000.txt").read_text("utf-8") == "0 0.5 0.5 0.1 0.1\n"


@pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/full and a limit on file sizes.")
@pytest.mark.slow
def test_a_write_that_fails_ends_with_status_2_and_leaves_no_file(demo_model, tmp_path):
    with videos.writing(clip := tmp_path / "clip.mp4", 10.0) as add:
        for frame in np.random.default_rng(0).integers(0, 255, (20, 256, 256, 3), np.uint8):
            add(frame)
    detect = [sys.executable, "-m", "detect"]
    words = "predict", str(demo_model), str(clip), f"--out={tmp_path / 'out'}"
    limited = ["sh", "-c", 'ulimit -f 200; exec "$@"', "sh", *detect, *words]
    environment = "env", "JAX_ENABLE_COMPILATION_CACHE=false"
    done = subprocess.run([*environment, *limited], capture_output=True, encoding="utf-8")
    assert done.returncode == 2 and "clip.drawn.mp4 cannot be written" in done.stderr
    assert not list((tmp_path / "out").iterdir())
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        assert (
            subprocess.run([*detect, "configs"], stdout=full, stderr=subprocess.PIPE).returncode
            == 2
        )
