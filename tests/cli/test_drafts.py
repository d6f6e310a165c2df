"""The labelling loop: drafts, their corrections, and the scores that rest on them."""

import json
import shutil

import numpy as np
import pytest
from lxml import etree

from detect import data
from tests.helpers import TINY, cli_json, flags, run_cli

FORMATS = ["json", "yolo", "voc", "cvat", "labelstudio"]


@pytest.fixture(scope="module")
def drafts(demo_model, photos, tmp_path_factory):
    """A folder of drafts in each format. Tests must not change them."""
    root = tmp_path_factory.mktemp("drafts")
    images = sorted((photos / "JPEGImages").iterdir())[:6]
    for format in FORMATS:
        cli_json("predict", demo_model, *images, f"--out={root / format}", f"--format={format}")
    return root


def num_drafts(source, **options):
    (samples,) = data.read(source, **options).splits.values()
    return samples.num_drafts


@pytest.mark.parametrize("format", FORMATS)
def test_drafts_are_known_in_a_copy_of_their_folder(drafts, format, tmp_path):
    copy = shutil.copytree(drafts / format, tmp_path / "copy")
    assert num_drafts(copy) == 6
    notes = cli_json("check", copy)["notes"]
    assert notes["model_labelled"] == 6 and "unlisted" not in notes


def test_they_are_known_in_another_tools_export_until_they_are_corrected(drafts, tmp_path):
    root, export = etree.parse(drafts / "cvat/annotations.xml"), tmp_path / "export.xml"
    moved, renamed, cleared, *_ = root.iterfind("image/box[1]")
    moved.set("xtl", str(float(moved.get("xtl")) + 3))
    renamed.set("label", "other")
    root.find("meta/task/labels").append(etree.fromstring("<label><name>other</name></label>"))
    cleared.getparent().remove(cleared)
    root.write(export)
    assert num_drafts(export, images=drafts / "voc/images") == 3


def test_label_studios_annotation_wins_over_the_draft(drafts, tmp_path):
    tasks = json.loads((drafts / "labelstudio/tasks.json").read_bytes())
    tasks[0]["annotations"] = [{"result": []}]
    tasks[1]["predictions"][0]["model_version"] = "another model"
    (export := tmp_path / "export.json").write_text(json.dumps(tasks), "utf-8")
    (samples,) = data.read(export, images=drafts / "labelstudio/images").splits.values()
    assert (len(samples), samples.num_drafts) == (5, 4)


def test_a_score_says_that_it_rests_on_drafts(drafts, demo_model, photos):
    status, out, _ = run_cli("eval", demo_model, f"--data={drafts / 'yolo'}")
    assert status == 0 and "rests on 6 model-labelled images" in out
    assert "model_labelled" not in cli_json("eval", demo_model, f"--data={photos}")


@pytest.mark.slow
def test_so_do_a_run_and_its_pages(drafts, tmp_path):
    words = "--config=demo", f"--data={drafts / 'cvat'}", f"--workdir={tmp_path / 'run'}"
    assert cli_json("train", *words, *flags(TINY))["model_labelled"] == 1
    other = shutil.copytree(tmp_path / "run", tmp_path / "other")
    cli_json("report", tmp_path / "run", other, f"--out={tmp_path / 'both.html'}")
    for page in ("run/report.html", "both.html"):
        assert b"rests on 1 model-labelled image " in (tmp_path / page).read_bytes()


def test_every_image_is_ranked_and_label_studio_follows_that_order(drafts):
    lines = (drafts / "labelstudio/label-next.md").read_text("utf-8").splitlines()[4:]
    corrections, stems = zip(*map(str.split, lines), strict=True)
    assert (np.diff(np.float64(corrections)) <= 0).all() and float(corrections[0]) > 0
    tasks = json.loads((drafts / "labelstudio/tasks.json").read_bytes())
    urls = [f"/data/local-files/?d=images/{stem}.jpg" for stem in stems]
    assert [task["data"]["image"] for task in tasks] == urls and len(set(urls)) == 6
