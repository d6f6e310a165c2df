"""The how-tos' commands and the notebook, as they are written, with each training shrunk."""

import importlib.util
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

from detect import data
from detect.data import synthetic, videos
from tests.conftest import unavailable
from tests.helpers import ROOT, TINY_FINETUNE, cli_json, flags, run_cli, write_voc
from tests.interop.test_export import save_model

pytestmark = pytest.mark.slow

_, *PARTS = (ROOT / "docs/howto.md").read_text("utf-8").split("\n## ")
COMMANDS = {x.partition("\n")[0]: re.findall(r"^detect (.*)", x, re.MULTILINE) for x in PARTS}
SHRUNK = {key: x for key, x in TINY_FINETUNE.items() if key != "train.steps"}


@pytest.fixture(scope="module")
def folder(photos, demo_model, tmp_path_factory):
    """All that the how-tos name."""
    root = tmp_path_factory.mktemp("howto")
    shutil.copytree(photos, root / "photos")
    write_voc(root / "more", {"all": 6}, synthetic.CLASSES[3:])
    shutil.copytree(photos / "JPEGImages", root / "new", ignore=shutil.ignore_patterns("train*"))
    image = data.decode(root / "new/val_0000.jpg")
    Image.fromarray(image).resize((400, 300)).save(root / "aerial.jpg")
    with videos.writing(root / "traffic.mp4", 10) as add:
        for _ in range(4):
            add(image)
    cli_json("predict", demo_model, root / "new", f"--out={root / 'dataset'}", "--format=yolo")
    yolov2 = save_model(root / "made", "yolov2")
    cli_json("export", yolov2, "--format=darknet", f"--out={root / 'yolov2.weights'}")
    return root


def shrunk(words):
    if words[0] != "train":
        return words
    words = [word for word in words if not word.startswith(("--minutes", "--epochs"))]
    has_start = any(word.startswith("--init") for word in words)
    return [*words, "--config.train.steps=2", *([] if has_start else flags(SHRUNK))]


@pytest.mark.parametrize("title", COMMANDS)
def test_a_howto_runs(title, folder, demo_model, from_hub, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "here"))
    text = "\n".join(COMMANDS[title])
    if "--track" in text and not importlib.util.find_spec("trackers"):
        unavailable("It needs trackers.")
    if "owlvit" in text:
        from_hub("google/owlvit-base-patch32")
    if "report runs/mine" in text:
        cli_json(*shrunk(["train", "--data=photos", "--workdir=runs/mine"]))
    elif "--workdir=runs/mine" not in text:
        shutil.copytree(demo_model, "runs/mine/model")
    for words in map(shlex.split, COMMANDS[title]):
        if words[0] == "export":  # Two steps leave too little for int8 to be judged by.
            shutil.copytree(demo_model, shutil.rmtree(words[1]) or words[1])
        status, out, err = run_cli(*shrunk(words))
        assert status == 0 and out.strip(), err
        for word in words:
            if word.startswith(("--out=", "--report=", "--workdir=")):
                assert Path(word.partition("=")[2]).exists()


def test_the_notebook_runs(photos, tmp_path, monkeypatch):
    if not importlib.util.find_spec("nbclient"):
        unavailable("It needs nbclient and ipykernel.")
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "examples/quickstart.ipynb", 4)
    (parameters,) = (x for x in notebook.cells if x.metadata.get("tags") == ["parameters"])
    image, options = photos / "JPEGImages/val_0000.jpg", shlex.join(flags(TINY_FINETUNE))
    parameters.source += f"\nDATA, IMAGES, OPTIONS = {str(photos), str(image), options}"
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    here = {"metadata": {"path": tmp_path}}
    nbclient.NotebookClient(notebook, resources=here, skip_cells_with_tag="install").execute()

    shown = [x.data for cell in notebook.cells for x in cell.get("outputs", ()) if "data" in x]
    assert "Scored on test" in shown[0]["text/html"] and "image/jpeg" in shown[1]
    assert (tmp_path / "mine.onnx").exists()
