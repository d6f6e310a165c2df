"""Run directories made without training, and pages read back."""

import json
from dataclasses import replace

import lxml.html
import numpy as np

from detect.assemble.config import load_config
from detect.data import Results, synthetic
from detect.metrics.summary import summarise
from detect.training.record import RunRecord
from detect.training.report import write_final_report
from detect.training.workdir import RunDirectory

NASTY = ("<script>", '"><img src=x onerror=alert(1)>', "</title></svg>&amp; 猫")


def scored_samples(classes=NASTY, images=6):
    """Returns synthetic images, and results that detect every object but mislabel the first."""
    samples = synthetic.draw_samples("report", images)
    labels = np.arange(len(samples.labels), dtype=np.int32) % len(classes)
    samples = replace(samples, classes=tuple(classes), labels=labels)
    predicted = np.append(labels[1], labels[1:])
    return samples, Results(samples.rows, samples.boxes, np.full(len(labels), 0.8), predicted)


def make_run(
    workdir,
    samples=None,
    results=None,
    *,
    metric="voc",
    tree=None,
    **overrides,
):
    """Writes a finished run of 30 steps, with the report that training would write."""
    config = load_config("demo", {"train.steps": 30, "eval.metric": metric} | overrides)
    config["model"] |= {"classes": list(samples.classes if samples else "a"), "tree": tree}
    scores = {"split": None}
    if samples:
        scores = summarise(metric, samples, results, None, tree=tree)
    log = [{"step": step, "loss": 60 / step, "box_loss": 20 / step} for step in (10, 20, 30)]
    if samples:
        log[1] |= scores
        scores = scores | {"split": "test"}
    digest = repr(samples) if samples else None
    record = RunRecord(config, config, None, {"test": digest}, {}, {}, {}).to_json()
    workdir.mkdir(parents=True, exist_ok=True)
    (workdir / "config.json").write_text(json.dumps(record), "utf-8")
    (workdir / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in log), "utf-8")
    scored = (samples, results) if samples else None
    write_final_report(RunDirectory(workdir), config, scores, scored, [])
    (workdir / "scores.json").write_text(json.dumps(scores | {"steps": 30}), "utf-8")
    return workdir


def read_page(path):
    return lxml.html.fromstring(path.read_bytes())


def sections(page):
    return set(page.xpath("//section/@id"))


def rows(page, section):
    """Returns the text of each cell of a section's tables."""
    return [
        [td.text_content() for td in tr]
        for tr in page.xpath(f"//*[@id='{section}']//tbody/tr[not(th)]")
    ]


def headlines(page):
    return dict(zip(page.xpath("//dt/text()"), page.xpath("//dd/text()"), strict=True))
