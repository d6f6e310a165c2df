"""A page says what is so of its run's model, whenever it is opened."""

import json
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

import detect
from detect import data, ops
from detect.errors import Stopped
from detect.report import advice
from tests.helpers import TINY, cli_json, run_cli, terminating_at
from tests.report.pages import headlines, make_run, read_page, scored_samples, sections


def as_predicted(page, model, split):
    """The precision and recall of the page's own command, by a plain loop."""
    _, *words = shlex.split(page.xpath("//header//code/text()")[0])
    records = cli_json(
        *(x for word in words for x in {"RUN": [model], "IMAGES": split.pictures}.get(word, [word]))
    )
    matched = set()
    for record in records:
        row = [*map(str, split.pictures)].index(record["image"])
        is_same = (split.rows == row) & (split.labels == split.classes.index(record["label"]))
        overlaps = np.where(is_same, ops.iou(np.array([record["box"]]), split.boxes)[0], 0)
        matched |= {overlaps.argmax()} if overlaps.max() >= 0.5 else set()
    return [f"{len(matched) / count:.3f}" for count in (len(records), len(split.boxes))]


def at_threshold(page):
    return [value for title, value in headlines(page).items() if " at " in title]


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"model.nms.score_threshold": 0.9},
        {"eval.image_size": 64},
        {"data.val_split": "none", "model.nms.score_threshold": 0.5},
    ],
)
def test_predict_gives_the_figures_on_a_runs_page(changes, demo_model, photos, tmp_path):
    overrides = {"train.steps": 1, "train.batch_size": 4, "optimizer.learning_rate": 1e-6} | changes
    overrides |= {"data.classes": detect.load(demo_model).classes}
    run = detect.train("demo", data=photos, workdir=tmp_path, init=demo_model, overrides=overrides)
    page, test = read_page(tmp_path / "report.html"), data.read(photos).splits["test"]
    assert at_threshold(page) == as_predicted(page, tmp_path, test.with_classes(run.load().classes))
    if "data.val_split" in changes:  # A test split chooses nothing.
        assert (run.load().threshold, run.scores["threshold"]) == (0.3, 0.5)
    else:
        validation = detect.evaluate(tmp_path, split="val")
        assert run.load().threshold == run.scores["threshold"] == validation["threshold"] != 0.3


@pytest.mark.parametrize("flags", [[], pytest.param(["--tile"], marks=pytest.mark.slow)])
def test_and_those_on_the_page_of_any_model(flags, demo_model, photos, tmp_path):
    large = shutil.copytree(photos, tmp_path / "large")
    for file in large.glob("JPEGImages/test*"):  # The objects are now in one corner.
        (canvas := Image.new("RGB", (400, 400))).paste(Image.open(file))
        canvas.save(file)
        label = large / f"Annotations/{file.stem}.xml"
        before, _, rest = label.read_text("utf-8").partition("<size>")
        label.write_text(before + rest.partition("</size>")[2], "utf-8")
    words = "eval", demo_model, f"--data={large if flags else photos}"
    scores = cli_json(*words, *flags, f"--report={tmp_path / 'a.html'}")
    page, test = (
        read_page(tmp_path / "a.html"),
        data.read(large if flags else photos).splits["test"],
    )
    assert [*headlines(page).items()][:2] == [
        (x, f"{scores[x.lower()]:.3f}") for x in ("AP50", "AP")
    ]
    assert at_threshold(page) == as_predicted(
        page, demo_model, test.with_classes([*scores["per_class"]])
    )
    assert {"mistakes", "confusion"} <= sections(page)
    assert not flags or scores["ap50"] > cli_json(*words)["ap50"] + 0.2


@pytest.mark.slow
def test_the_page_follows_a_run_that_is_stopped_extended_and_diverges(photos, tmp_path):
    def train(workdir, changes, **options):
        overrides = TINY | {"train.eval_every": 2} | changes
        return detect.train("demo", data=photos, workdir=workdir, overrides=overrides, **options)

    def text(workdir=tmp_path / "a"):
        return read_page(workdir / "report.html").text_content()

    seen = {}
    with terminating_at("step 2 "), pytest.raises(Stopped):
        train(tmp_path / "a", {}, callback=lambda entry: seen.update({entry.step: text()}))
    assert "still going" in seen[2] and "Scored on validation (5 images)" in seen[2]
    assert "it was stopped" in text() and "Confusion" in text()
    train(tmp_path / "a", {})
    assert "has finished" in text() and "Scored on test" in text()
    with terminating_at("step 5 "), pytest.raises(Stopped):
        train(tmp_path / "a", {"train.steps": 20})
    assert "it was stopped" in text() and "6 of 20" in text() and "Scored on test" not in text()
    assert "Confusion" in text()
    with pytest.raises(detect.UserError):
        train(tmp_path / "b", {"optimizer.learning_rate": 1e30, "train.steps": 20})
    assert "The run diverged" in text(tmp_path / "b") and "In step" in text(tmp_path / "b")


def test_a_class_that_is_never_found_leads_the_advice(tmp_path):
    samples, results = scored_samples(["cat", "dog", "bird"])
    make_run(tmp_path, samples, results.take(results.labels != 2))
    never, costliest = read_page(tmp_path / "report.html").xpath("//li/text()")[-2:]
    assert never.startswith("Never found, of 3 classes: bird.") and "not found at all" in costliest


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ([0.2, 0.3], "still improving"),
        ([0.3, 0.305], "levelled off"),
        ([0.2, 0.4, 0.3], "0.100 under"),
    ],
)
def test_whether_a_run_was_still_improving(scores, verdict):
    assert verdict in advice.on_progress(scores, "detect train")


def test_the_data_page_names_every_fault_with_its_place(photos, tmp_path):
    broken = shutil.copytree(photos, tmp_path / "broken")
    box = "<xmin>900</xmin><ymin>1</ymin><xmax>910</xmax><ymax>9</ymax>"
    outside = f"<object><name>cross</name><bndbox>{box}</bndbox></object>\n"
    for number in range(7):
        file = broken / f"Annotations/train_{number:04}.xml"
        extra = outside.replace("cross", "corss") if number == 6 else 2 * outside
        file.write_text(
            file.read_text("utf-8").replace("</annotation>", f"{extra}</annotation>"), "utf-8"
        )
    shutil.copy(broken / "JPEGImages/train_0009.jpg", broken / "JPEGImages/val_0000.jpg")
    shutil.copy(broken / "Annotations/train_0009.xml", broken / "Annotations/val_0000.xml")
    (broken / "Annotations/train_0010.xml").write_text("<annotation>", "utf-8")

    _, out, _ = run_cli("check", broken, "--json", f"--report={tmp_path / 'a.html'}")
    report, text = json.loads(out), read_page(tmp_path / "a.html").text_content()
    assert len(places := report["examples"]["outside_box"]) == 13
    (typo,), (leak,) = report["examples"]["rare_class"], report["overlap"]
    assert "train_0006.xml, " in typo and "corss at 900 1 910 9" in typo
    assert all(x in text for x in (*places, typo, f"val_0000.jpg is {leak['twins'][0]}"))
    assert "train_0010.xml" in report["errors"][0] and "no_label_file" not in report["notes"]


def test_data_that_a_config_refuses_gets_its_page(class_folders, tmp_path):
    words = "check", class_folders, "--config=finetune", f"--report={tmp_path / 'a.html'}"
    assert run_cli(*words)[0] == 2
    assert "A detector needs boxes" in read_page(tmp_path / "a.html").text_content()
