"""Runs and data on a fake bucket."""

import time

import pytest

import detect
from detect import UserError, sweeps
from detect.common import gcs
from detect.engine.checkpoints import RECORD_FILE
from tests.cluster.bucket import PAUSE
from tests.cluster.processes import train_words
from tests.helpers import cli_json
from tests.test_sweeps import VARIANTS


@pytest.mark.slow
def test_a_run_on_a_bucket_survives_the_loss_of_its_machine(bucket, new_machine, photos, tmp_path):
    bucket.store_folder("b/photos [v2]", photos)
    words = train_words("ssd", "gs://b/photos [v2]", "gs://b/runs/a")

    bucket.fails_on = "checkpoints/10/state/params"
    with pytest.raises(AssertionError, match="network is down"):
        cli_json(*words)
    assert f"b/runs/a/checkpoints/10/{RECORD_FILE}" not in bucket.objects
    bucket.fails_on, bucket.writes = None, []
    bucket.store("b/runs/a/.lease", b"of a run that was killed")
    new_machine()
    scores = cli_json(*words)

    assert not any("checkpoints/5/" in path for path in bucket.writes)  # It resumed from there.
    assert [path for path in bucket.writes if "checkpoints/10/" in path][-1].endswith(RECORD_FILE)
    assert scores == cli_json(*train_words("ssd", photos, tmp_path))
    for name in ("model/weights.safetensors", "model/model.json"):
        assert bucket.objects[f"b/runs/a/{name}"][0] == (tmp_path / name).read_bytes()
    assert bucket.objects["b/runs/a/metrics.jsonl"][0].count(b"\n") == 10
    assert "b/runs/a/report.html" in bucket.objects and "b/runs/a/.lease" not in bucket.objects
    new_machine()
    assert cli_json("eval", "gs://b/runs/a")["per_class"] == scores["per_class"]
    assert detect.load("gs://b/runs/a").classes == ("circle", "cross", "ring")


def test_a_live_run_keeps_its_lease_and_sends_its_logs(bucket, new_machine):
    first = gcs.Mirror("gs://b/run", "write")
    new_machine()
    with first.leased():
        (first.folder / "metrics.jsonl").write_bytes(b"{}")
        with (
            pytest.raises(UserError, match="Another run is writing"),
            gcs.Mirror("gs://b/run", "write").leased(),
        ):
            pass
        time.sleep(0.5)
        assert "b/run/metrics.jsonl" in bucket.objects


def test_a_run_that_lost_its_lease_writes_nothing(bucket, new_machine):
    mirror = gcs.Mirror("gs://b/run", "write")
    with mirror.leased():
        bucket.store("b/run/.lease", b"another run's")
        (mirror.folder / "scores.json").write_bytes(b"{}")
        with pytest.raises(UserError, match="taken over"):
            mirror.push()
    assert bucket.objects.keys() == {"b/run/.lease"}


def test_a_copy_follows_the_bucket(bucket, new_machine):
    bucket.store("b/d/old/a.txt", b"1"), bucket.store("b/d/b.txt", b"2")
    folder = gcs.local("gs://b/d/")
    time.sleep(2 * PAUSE)
    bucket.rm("b/d/old/a.txt"), bucket.store("b/d/b.txt", b"3")
    assert gcs.local("gs://b/d") == folder
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"b.txt": b"3"}
    with pytest.raises(UserError, match="no such"):
        gcs.local("gs://b/nothing")


@pytest.mark.slow
def test_a_sweep_on_a_bucket(bucket, new_machine, photos):
    rows = sweeps.sweep(VARIANTS, workdir="gs://b/sweep", data=photos)
    assert rows[0].diverged and rows[1].runs
    assert {"b/sweep/comparison.html", "b/sweep/too-fast-seed0/diverged.json"} <= {*bucket.objects}
    new_machine()
    bucket.writes.clear()
    again = sweeps.sweep(VARIANTS, workdir="gs://b/sweep", data=photos)
    assert sweeps.table(again) == sweeps.table(rows)
    assert not any("too-fast" in path or "checkpoints" in path for path in bucket.writes)
