import json
import shutil
import signal
import sys

import pytest
from numpy.testing import assert_allclose

from detect.engine.checkpoints import saved_steps
from tests.cluster import kills
from tests.cluster.processes import MODELS, Host, cluster, logged_steps, train_words
from tests.helpers import cli_json, read_metrics

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="JAX has no CPU collectives there."),
]

LONG = {"train.steps": 100_000, "train.eval_every": 100_000, "train.checkpoint_every": 100_000}
TWO_SIZES = {"train.steps": 20}


def on_two_by_two(words):
    return [host.wait() for host in cluster([words] * 2, devices=2)]


def losses(workdir):
    return [entry["loss"] for entry in read_metrics(workdir)]


@pytest.fixture(scope="module", params=MODELS)
def runs(request, photos, tmp_path_factory):
    """One run's words, and its directories on 1 x 1, 1 x 4 and 2 x 2."""
    root = tmp_path_factory.mktemp("layouts")

    def words(name):
        return train_words(request.param, photos, root / name, **TWO_SIZES)

    cli_json(*words("1x1"))
    Host(words("1x4"), devices=4).wait()
    on_two_by_two(words("2x2"))
    return words, root


def test_every_layout_logs_the_same_first_ten_losses(runs):
    _, root = runs
    for layout in ("1x4", "2x2"):
        assert [entry["step"] for entry in read_metrics(root / layout)] == list(range(1, 21))
        assert_allclose(losses(root / layout)[:10], losses(root / "1x1")[:10], rtol=1e-4)
        ours, theirs = (read_metrics(root / name)[4] for name in (layout, "1x1"))
        assert ours["eval_loss"] == pytest.approx(theirs["eval_loss"], rel=1e-4)  # Five images.


def test_a_run_goes_on_in_another_layout(runs):
    words, root = runs
    for source, train in (("2x2", lambda words: cli_json(*words)), ("1x1", on_two_by_two)):
        moved = shutil.copytree(root / source, root / f"from-{source}")
        shutil.rmtree(moved / "checkpoints" / "20")
        (moved / "scores.json").unlink()
        train(words(moved.name))
        assert losses(moved)[:15] == losses(root / source)[:15]
        assert_allclose(losses(moved)[15:], losses(root / source)[15:], rtol=1e-4)


def test_two_hosts_score_a_model_as_one_does(demo_model):
    words = "eval", demo_model, "--data=drawn:shapes", "--split=val"  # 100 images, 16 at a time.
    for out, _ in on_two_by_two([*words, "--json"]):
        scores = json.loads(out.splitlines()[-1])
        assert scores["per_class"] == pytest.approx(cli_json(*words)["per_class"], abs=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_kills_cost_nothing(model, photos, tmp_path):
    kills.compare(model, photos, tmp_path, steps=60, kills=2)


def test_hosts_must_agree(photos, tmp_path):
    same = train_words("ssd", photos, tmp_path / "a")
    for other, message in [
        (train_words("ssd", photos, tmp_path / "a", seed=1), "The hosts disagree on seed"),
        (train_words("ssd", photos, tmp_path / "b"), "does not see"),
    ]:
        for host in cluster([same, other]):
            assert message in host.wait(2)[1]
    assert not (tmp_path / "a/config.json").exists()


def test_a_signal_to_one_host_saves_and_stops_both(photos, tmp_path):
    hosts = cluster([train_words("ssd", photos, tmp_path, **LONG)] * 2)
    assert hosts[1].runs_until(lambda: logged_steps(tmp_path) > 3)
    hosts[1].process.send_signal(signal.SIGTERM)
    (_, said), _ = (host.wait(75) for host in hosts)
    assert saved_steps(tmp_path / "checkpoints") == [logged_steps(tmp_path)]
    assert f"after saving step {logged_steps(tmp_path)}." in said


def test_ctrl_c_and_the_clock_save_too(photos, tmp_path):
    host = Host(train_words("ssd", photos, tmp_path, **LONG | {"train.checkpoint_minutes": 0.01}))
    assert host.runs_until(lambda: len(saved_steps(tmp_path / "checkpoints")) > 1)
    host.process.send_signal(signal.SIGINT)
    assert "Traceback" not in host.wait(130)[1]
    assert saved_steps(tmp_path / "checkpoints")[0] == logged_steps(tmp_path)


def test_a_lost_host_ends_the_other_with_a_message(photos, tmp_path):
    survivor, victim = cluster([train_words("ssd", photos, tmp_path, **LONG)] * 2)
    assert victim.runs_until(lambda: logged_steps(tmp_path) > 3)
    victim.process.kill()
    victim.wait(None)
    assert "lost contact with another host" in survivor.wait(134)[1]
