"""Runs on a bucket, through gcsfs and an emulator. Times are a thirtieth of the real ones."""

import threading
import time

import pytest

import detect
from detect import UserError, sweeps
from detect.common import gcs, mirror
from detect.common.mirror import Mirror
from detect.engine.checkpoints import RECORD_FILE
from tests.cluster.processes import train_words
from tests.helpers import cli_json, refusal, run_cli
from tests.test_sweeps import VARIANTS

pytestmark = pytest.mark.usefixtures("new_machine")

MINUTE = 2.0


def down_from(bucket, trigger, seconds):
    """Makes every request fail for a while, from the first that names `trigger`."""
    began = []

    def fault(method, name):
        if trigger in name and not began:
            began.append(time.monotonic())
        return 503 if began and time.monotonic() < began[0] + seconds else None

    bucket.fault = fault


@pytest.mark.slow
def test_a_run_survives_outages_and_the_loss_of_its_machine(
    bucket, new_machine, photos, tmp_path, monkeypatch
):
    bucket.store_folder("b/photos [v2]", photos)
    words = train_words("ssd", "gs://b/photos [v2]", "gs://b/runs/a")

    with monkeypatch.context() as patch:
        patch.setattr(gcs, "PATIENCE", MINUTE)
        down_from(bucket, "checkpoints/10/state/params", float("inf"))
        status, _, err = run_cli(*words)
    assert status == 75 and "has not answered" in err
    assert f"b/runs/a/checkpoints/10/{RECORD_FILE}" not in bucket.objects
    bucket.writes.clear()
    down_from(bucket, "checkpoints/10/state/params", 3 * MINUTE)
    new_machine()
    scores = cli_json(*words)

    assert not any("checkpoints/5/" in path for path in bucket.writes)  # It resumed from there.
    assert [path for path in bucket.writes if "checkpoints/10/" in path][-1].endswith(RECORD_FILE)
    assert scores == cli_json(*train_words("ssd", photos, tmp_path))
    for name in ("model/weights.safetensors", "model/model.json"):
        assert bucket.objects[f"b/runs/a/{name}"].content == (tmp_path / name).read_bytes()
    assert bucket.objects["b/runs/a/metrics.jsonl"].content.count(b"\n") == 10
    assert "b/runs/a/report.html" in bucket.objects and "b/runs/a/.lease" not in bucket.objects
    new_machine()
    assert cli_json("eval", "gs://b/runs/a")["per_class"] == scores["per_class"]
    assert detect.load("gs://b/runs/a").classes == ("circle", "cross", "ring")


def test_a_slow_upload_keeps_the_lease(bucket, new_machine):
    bucket.fault = lambda method, name: 1.0 * MINUTE if name.endswith("weights") else None
    with (first := Mirror("gs://b/run")).opened():
        (first.folder / "weights").write_bytes(bytes(2000))
        (upload := threading.Thread(target=first.push)).start()
        new_machine()
        with (
            pytest.raises(UserError, match="Another run is writing"),
            Mirror("gs://b/run").opened(),
        ):
            pass
        assert upload.is_alive()
    assert bucket.objects.keys() == {"b/run/weights"}


def test_logs_are_sent_as_they_grow_and_never_before_the_pull_has_ended(bucket):
    bucket.store("b/run/metrics.jsonl", b"newer")
    bucket.fault = lambda method, name: 0.8 if method == "READ" else None
    run = Mirror("gs://b/run")
    run.folder.mkdir(parents=True)
    (log := run.folder / "metrics.jsonl").write_bytes(b"stale")
    with run.opened():
        assert log.read_bytes() == b"newer" and "b/run/metrics.jsonl" not in bucket.writes
        log.write_bytes(b"newest")
        while "b/run/metrics.jsonl" not in bucket.writes:
            time.sleep(0.01)


def test_a_run_that_is_taken_over_in_an_upload_changes_nothing_more(bucket):
    def take_over(method, name):
        if name.endswith("weights"):
            bucket.store("b/run/.lease", b"", {"holder": "another"})
            bucket.store(name, b"theirs")

    bucket.store("b/run/old", b"")
    with pytest.raises(UserError, match="taken over"), (run := Mirror("gs://b/run")).opened():
        bucket.fault = take_over
        (run.folder / "old").unlink()
        for name in ("weights", "record.json"):
            (run.folder / name).write_bytes(b"ours")
    assert bucket.objects.keys() == {"b/run/.lease", "b/run/old", "b/run/weights"}
    assert bucket.objects["b/run/weights"].content == b"theirs"


def test_a_copy_follows_the_bucket_and_stays_in_its_folder(bucket):
    for name in ("old/a.txt", "b.txt", "../outside.txt", "folder/", "12:30.txt"):
        bucket.store(f"b/d/{name}", b"1")
    folder = mirror.local("gs://b/d/")
    bucket.remove("b/d/old/a.txt"), bucket.store("b/d/b.txt", b"3")
    assert mirror.local("gs://b/d") == folder and not (folder.parent / "outside.txt").exists()
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {
        "b.txt": b"3",
        "12:30.txt": b"1",
    }
    assert mirror.local("gs://b/d/b.txt").read_bytes() == b"3"
    with pytest.raises(UserError, match="no such"):
        mirror.local("gs://b/nothing")


@pytest.mark.parametrize("status", [401, 403])
def test_missing_credentials_are_explained(bucket, status):
    bucket.fault = lambda *_: status
    assert "application-default login" in refusal("eval", "gs://b/run")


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
