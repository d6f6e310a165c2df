import json
import os
import shutil
import sys

import pytest
from PIL import Image

from detect.cli.arguments import parse
from tests import compilation
from tests.helpers import cli_json, python, refusal


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("demo")
    python("-m", "detect", "demo", f"--workdir={workdir}", **compilation.AS_USERS_DO)
    return workdir


@pytest.mark.slow
def test_the_demo_learns_and_draws(demo_run):
    scores = json.loads((demo_run / "scores.json").read_bytes())
    assert scores["split"] == "test" and scores["map"] >= 0.85
    assert len(list((demo_run / "predictions").glob("*.jpg"))) == 8


@pytest.mark.slow
def test_eval_repeats_the_runs_score_also_from_a_moved_model(demo_run, tmp_path):
    expected = json.loads((demo_run / "scores.json").read_bytes())["map"]
    assert cli_json("eval", demo_run)["map"] == pytest.approx(expected)
    moved = shutil.copytree(demo_run / "model", tmp_path / "model")
    assert cli_json("eval", moved, "--data=drawn:shapes")["map"] == pytest.approx(expected)
    assert "--data" in refusal("eval", moved)


def test_saved_detections_score_as_the_model_does(demo_model, photos, tmp_path):
    scores = cli_json("eval", demo_model, f"--data={photos}", f"--save-detections={tmp_path}")
    stored = cli_json("eval", f"--detections={tmp_path}", f"--data={photos}", "--metric=voc")
    assert stored["map"] == pytest.approx(scores["map"]) and scores["map"] > 0.8


def test_the_published_voc07_score(unpacked):
    folder = unpacked("voc07-metric")
    scores = cli_json("eval", f"--detections={folder / 'results'}", f"--data={folder / 'VOC2007'}")
    assert (scores["metric"], round(scores["map"], 6)) == ("voc07", 0.721868)


def test_anchors(tmp_path):
    boxes = cli_json("anchors", "--config=ssd300_tf2", f"--plot={tmp_path / 'priors.png'}")["boxes"]
    assert len(boxes) == 8732 and boxes[0] == pytest.approx([0, 0, 0.063158, 0.063158], abs=1e-6)
    assert Image.open(tmp_path / "priors.png").width > 1000


def test_light_imports_stay_light():
    script = "import sys, {}; print(*sys.modules)"
    assert "jax" not in python("-c", script.format("detect.cli, detect.cli.configs")).split()
    loaded = set(python("-c", script.format("detect.ops, detect.losses")).split())
    assert not loaded & {"flax", "optax", "orbax", "cv2", "PIL", "matplotlib"}


def test_the_compilation_cache_is_private_bounded_and_heals(tmp_path):
    script = (
        "import jax, pathlib, platformdirs, sys; from detect.cli import process\n"
        "platformdirs.user_cache_path = lambda *a, **k: pathlib.Path(sys.argv[1])\n"
        "process.COMPILATION_CACHE_BYTES = 10**6\n"
        "with process.tuned():\n"
        "    jax.config.update('jax_persistent_cache_min_compile_time_secs', 0)\n"
        "    jax.jit(jax.lax.sin)(1.0)"
    )
    (folder := tmp_path / "compiled").mkdir()
    (folder / "old-cache").write_bytes(bytes(2 * 10**6))
    os.utime(folder / "old-cache", (0, 0))
    (folder / "killed-cache").write_bytes(b"It has no -atime file.")

    python("-c", script, tmp_path, JAX_COMPILATION_CACHE_DIR="")
    (entry,) = folder.glob("jit_sin*")
    assert not (folder / "old-cache").exists()
    assert sys.platform == "win32" or folder.stat().st_mode & 0o777 == 0o700

    entry.write_bytes(entry.read_bytes()[:50])
    python("-c", script, tmp_path, JAX_COMPILATION_CACHE_DIR="")
    assert entry.stat().st_size > 50


@pytest.mark.slow
def test_every_command_takes_any_source_and_no_option_is_ignored(photos, tmp_path):
    assert cli_json("check", "drawn:labels")["splits"]["val"]["images"] == 100
    fitted = cli_json("anchors", "--config=yolov2_voc", f"--data={photos}", "-k", "2")
    assert len(fitted["sizes"]) == 2
    assert "from 1 to 256" in refusal("anchors", f"--data={photos}", "-k", "1000000")
    assert cli_json("check", photos, "--config.data.classes=('ring')")["classes"] == ["ring"]


@pytest.mark.parametrize(
    ("words", "ours"),
    [
        (["predict", "voc", "a.jpg", "--conf=0.5"], "--threshold"),
        (["predict", "voc", "a.jpg", "conf=0.5"], "--threshold"),
        (["eval", "voc", "--imgsz", "640"], "--image-size"),
        (["train", "--imgsz=640"], "--config.model.image_size"),
        (["train", "data=a.yaml"], "--data=a.yaml"),
    ],
)
def test_a_peers_option_gets_the_name_of_ours(words, ours, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(words)
    assert ours in capsys.readouterr().err
