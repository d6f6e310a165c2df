"""A score is of images that the model never trained on, and going on never makes it worse."""

import json
import shutil

import pytest

from detect.models import store
from tests.helpers import (
    cli_json,
    flags,
    read_metrics,
    refusal,
    run_cli,
    train_command,
    write_voc,
)


@pytest.fixture(scope="module")
def unsplit(tmp_path_factory):
    """A folder of 14 images, and a run that has held out two of them."""
    root = tmp_path_factory.mktemp("unsplit")
    cli_json(*train_command(write_voc(root / "data", {"all": 14}), root / "run"))
    return root / "data", root / "run"


def rename_all(folder):
    for path in [*folder.glob("JPEGImages/*"), *folder.glob("Annotations/*")]:
        path.rename(path.with_stem(path.stem[::-1]))


@pytest.mark.parametrize("model", ["run", "its model", "a copy of its model"])
def test_eval_leaves_out_what_was_trained_on_under_any_name(model, unsplit, tmp_path):
    data, run = unsplit
    rename_all(renamed := shutil.copytree(data, tmp_path / "renamed"))
    path = run if model == "run" else run / "model"
    path = shutil.copytree(path, tmp_path / "copy") if "copy" in model else path
    scores = cli_json("eval", path, f"--data={renamed}")
    assert (scores["images"], scores["left_out"]) == (2, 12)
    assert scores["per_class"] == json.loads((run / "scores.json").read_bytes())["per_class"]


def test_a_run_whose_own_images_were_renamed_still_scores_the_same_ones(unsplit, tmp_path):
    data, run = (shutil.copytree(path, tmp_path / path.name) for path in unsplit)
    rename_all(data)
    record = (run / "config.json").read_text("utf-8")
    old, new = (json.dumps(str(path)) for path in (unsplit[0], data))
    (run / "config.json").write_text(record.replace(old, new), "utf-8")
    scores, expected = cli_json("eval", run), json.loads((run / "scores.json").read_bytes())
    assert (scores["images"], scores["per_class"]) == (2, expected["per_class"])


def test_only_naming_the_training_split_scores_it(finished, photos, tmp_path):
    assert cli_json("eval", finished, f"--data={photos}", "--split=train")["images"] == 12
    trained = write_voc(tmp_path, {"train": 12})
    assert "trained on all 12 images" in refusal("eval", finished, f"--data={trained}")


def test_a_model_directory_holds_no_pixels_of_its_training_images(finished):
    assert (finished / "model/trained_on.safetensors").stat().st_size < 12 * 8 + 200


@pytest.mark.slow
def test_what_an_earlier_run_trained_on_is_never_scored(unsplit, tmp_path):
    data, run = unsplit
    fewer = write_voc(tmp_path / "new", {"extra": 6})
    shutil.rmtree(fewer / "ImageSets")
    cli_json(*train_command(fewer, tmp_path / "next", seed=1), f"--init={run}")
    assert cli_json("eval", tmp_path / "next", f"--data={data}")["left_out"] == 12


@pytest.mark.slow
def test_going_on_from_a_model_never_ships_a_worse_one(demo_model, photos, tmp_path):
    words = "--config=demo", f"--data={photos}", f"--init={demo_model}", f"--workdir={tmp_path}"
    harmful = {"train.batch_size": 4, "optimizer.learning_rate": 0.5}
    for steps in (2, 3):  # Extending the run must not forget the start either.
        status, _, err = run_cli("train", *words, *flags(harmful | {"train.steps": steps}))
        assert status == 0 and "No step beat the starting model" in err
        assert read_metrics(tmp_path)[-1]["map"] < 0.5 < cli_json("eval", tmp_path)["map"] - 0.3
    before, after = (store.load(x).params["backbone"]["conv1"] for x in (demo_model, tmp_path))
    assert (before["kernel"] == after["kernel"]).all()
    assert "No step has beaten" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_a_model_that_knows_every_class_goes_on_at_a_lower_learning_rate(
    finished, photos, tmp_path
):
    cli_json(*train_command(photos, tmp_path), f"--init={finished}")
    first, again = (read_metrics(run)[0]["learning_rate"] for run in (finished, tmp_path))
    assert again == pytest.approx(0.2 * first)
