"""What each release stored still opens, predicts, reports and resumes as it did then."""

import json
import tarfile
from pathlib import Path

import pytest

import detect
from detect.configs import base
from tests.helpers import cli_json, read_metrics
from tests.released.make import RUNS, STOPPED, best_records

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
FINISHED = [name for name in RUNS if name not in STOPPED]


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name.partition(".")[0])
def unpack(request, tmp_path, monkeypatch):
    """`unpack(name)` puts a run and its data in the current folder, and returns what to expect."""
    monkeypatch.chdir(tmp_path)

    def extract(name):
        wanted = (name, "photos", "labels", "expected.json")
        with tarfile.open(request.param) as archive:
            members = (member for member in archive if member.name.startswith(wanted))
            archive.extractall(members=members, filter="data")
        return json.loads(Path("expected.json").read_bytes())[name]

    return extract


@pytest.mark.parametrize("name", [*RUNS, "imported"])
def test_a_model_predicts_what_it_did(unpack, name):
    expected, records = unpack(name)["records"], best_records(name)
    assert expected and [one["label"] for one in records] == [one["label"] for one in expected]
    for now, then in zip(records, expected, strict=True):
        assert now["score"] == pytest.approx(then["score"], abs=1e-4)
        assert now["box"] == pytest.approx(then["box"], abs=0.01)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_gets_its_report(unpack, name):
    unpack(name)
    cli_json("report", name, "--out=page.html")
    page = Path("page.html").read_text("utf-8")
    assert ("unfinished" in page) == (name in STOPPED)
    assert ("Confusion" in page) == (name in FINISHED)


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_with_the_steps_that_its_release_took(unpack, name, monkeypatch):
    expected = unpack(name)
    monkeypatch.setattr(f"detect.configs.{expected['config']}.get_config", base.get_config)
    overrides = expected["overrides"] | {"train.steps": len(expected["losses"])}
    run = detect.train(expected["config"], workdir=name, overrides=overrides)
    losses = [entry["loss"] for entry in read_metrics(run.workdir)]
    assert losses == pytest.approx(expected["losses"], rel=1e-3)
    assert run.scores["split"] == "test"


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_is_known_from_its_directory_and_its_data(unpack, name):
    moved = {key: x for key, x in unpack(name)["overrides"].items() if key.endswith("sources")}
    scores = json.loads(Path(name, "scores.json").read_bytes())
    assert detect.train(workdir=name, overrides=moved).scores == scores
    with pytest.raises(detect.UserError, match="another config"):
        detect.train("yolo9000_quick", workdir=name, overrides=moved)
