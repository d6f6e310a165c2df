import pytest

from tests.helpers import ROOT, cli_json, read_metrics

pytestmark = [pytest.mark.slow, pytest.mark.optimised]

EXAMPLE = ROOT / "examples/centres.py"


def test_a_new_detector_with_a_new_loss_learns_and_predicts(photos, tmp_path):
    assert len(EXAMPLE.read_bytes().splitlines()) < 80
    words = f"--config={EXAMPLE}", f"--workdir={tmp_path}", "--config.train.steps=500"
    assert cli_json("train", *words)["map"] > 0.6
    assert read_metrics(tmp_path)[-1].keys() >= {"heat_loss", "box_loss"}
    assert cli_json("predict", tmp_path, photos / "JPEGImages", "--trust=centres")
