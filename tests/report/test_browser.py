"""The pages as Chromium sees them."""

import json
import os
import shutil
import subprocess
from xml.sax.saxutils import escape

import lxml.html
import numpy as np
import pytest

from detect.data import videos
from tests.conftest import unavailable
from tests.helpers import cli_json, write_voc
from tests.report.pages import NASTY, make_run, scored_samples

FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *("--allow-file-access-from-files", "--virtual-time-budget=10000", "--dump-dom"),
)
# A report allows no script, so a page around it inspects it.
INSPECTOR = """<!doctype html><meta charset="utf-8"><pre></pre><script>
async function inspect(page) {
  const all = selector => [...page.querySelectorAll(selector)];
  const widthOf = image => new Promise(resolve => {
    const copy = new Image();
    copy.onload = copy.onerror = () => resolve(copy.naturalWidth);
    copy.src = image.getAttribute("href");
  });
  return {
    text: page.body.innerText,
    labels: all("svg text").map(text => text.textContent),
    intruders: all("script, img, link, iframe, [src], [onerror]").length,
    links: all("[href]").map(one => one.getAttribute("href").slice(0, 5)),
    figures: all("figure svg").map(svg => [
      svg.closest("figure").className, svg.getBoundingClientRect().height, svg.getBBox().width,
    ]),
    images: await Promise.all(all("image").map(widthOf)),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  };
}
onload = async () => {
  const pages = [...document.querySelectorAll("iframe")].map(frame => frame.contentDocument);
  document.querySelector("pre").textContent = JSON.stringify(await Promise.all(pages.map(inspect)));
};
</script>"""


def inspect(folder, pages):
    """Returns what the inspector sees in each (file name, window width)."""
    frames = "".join(f'<iframe src="{name}" width="{width}"></iframe>' for name, width in pages)
    return result_of(folder, INSPECTOR + frames)


def result_of(folder, html):
    """Returns the JSON that a page's script puts in its `pre`."""
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("Chromium is not on the PATH.")
    (folder / "inspector.html").write_text(html, "utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *FLAGS, *as_root, f"--user-data-dir={folder / 'profile'}"]
    command.append((folder / "inspector.html").as_uri())
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout
    return json.loads(lxml.html.fromstring(dom).findtext(".//pre"))


@pytest.mark.slow
def test_a_drawn_video_plays(tmp_path):
    with videos.writing(tmp_path / "a.mp4", 10) as add:
        for _ in range(5):
            add(np.full((48, 64, 3), (200, 40, 90), np.uint8))
    player = """<pre></pre><video src="a.mp4"></video><script>onload = () => {
      const [pre, video] = document.body.children, hasFrame = video.readyState >= 2;
      pre.textContent = JSON.stringify([video.duration, video.videoWidth, hasFrame]);
    };</script>"""
    assert result_of(tmp_path, player) == [0.5, 64, True]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    runs = [make_run(folder / name, *scored_samples()) for name in ("run", "a&lt;b")]
    cli_json("report", *runs, f"--out={folder / 'comparison.html'}")
    photos = write_voc(folder / "photos", {"train": 8})
    for file in (photos / "Annotations").iterdir():
        text = file.read_text("utf-8")
        for old, new in zip(("circle", "cross", "ring"), NASTY, strict=True):
            text = text.replace(old, escape(new))
        file.write_text(text, "utf-8")
    cli_json("check", photos, f"--report={folder / 'data.html'}")
    pages = {
        "run": ("run/report.html", 1280),
        "run on a phone": ("run/report.html", 390),
        "comparison": ("comparison.html", 1280),
        "data": ("data.html", 1280),
    }
    return dict(zip(pages, inspect(folder, pages.values()), strict=True))


@pytest.mark.parametrize(
    ("name", "figure_types"),
    [
        ("run", {"chart", "curve", "scene"}),
        ("run on a phone", {"chart", "curve", "scene"}),
        ("comparison", {"chart", "curve"}),
        ("data", {"chart", "scene"}),
    ],
)
def test_figures_are_drawn_and_names_are_text(seen, name, figure_types):
    page = seen[name]
    assert {kind for kind, _, _ in page["figures"]} == figure_types
    assert all(height > 50 and drawn > 50 for _, height, drawn in page["figures"])
    assert all(page["images"]) and bool(page["images"]) == ("scene" in figure_types)
    assert all(class_name in page["text"] for class_name in NASTY)
    assert "<script>" in page["labels"] or name == "comparison"
    assert page["intruders"] == page["overflow"] == 0
    assert all(link.startswith(("#", "data:")) for link in page["links"])


def test_the_name_of_a_run_is_text(seen):
    assert "a&lt;b" in seen["comparison"]["text"]
