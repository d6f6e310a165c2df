"""The manual's links, and those of its examples that need no training."""

import re

import pytest
from numpy.testing import assert_allclose
from PIL import Image

import detect
from tests.helpers import ROOT, cli_json

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_example(page):
    """The names that a page's first Python example leaves behind."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    exec(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[0], names := {})
    return names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles]


def test_the_pure_functions():
    names = run_example("functions.md")
    assert names["priors"].shape == (600, 8) and names["gradient"].any()


@pytest.mark.slow
def test_onnxruntime_gives_the_same_scores_on_a_large_image(
    demo_model, photos, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    Image.open(photos / "JPEGImages/test_0000.jpg").resize((1001, 333)).save("dog.jpg")
    cli_json("export", demo_model, "--format=onnx", "--out=model.onnx")

    scores, found = run_example("exchange.md")["scores"][0], detect.load(demo_model)("dog.jpg")

    assert len(found)
    assert_allclose(scores[scores > 0.3], found.scores, atol=1e-4)
