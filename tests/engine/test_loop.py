import contextlib
import errno
import functools
import gzip
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from detect import UserError
from detect.common import pytrees
from detect.common.files import write_json
from detect.engine import adamw, checkpoints, cosine, devices, piecewise, polynomial, sgd
from detect.engine.loop import fit
from detect.structures import Loss, Task
from tests.engine import toy
from tests.helpers import read_metrics

UNSCORED = toy.TASK._replace(evaluate=None)


def train(task, workdir, **settings):
    """The weights that were published, each by path."""
    published = []
    fit(task, toy.plan(**settings), workdir, published.append)
    return [pytrees.flatten(weights) for weights in published if weights]


def assert_same(a, b):
    assert a.keys() == b.keys()
    for path in a:
        assert_array_equal(a[path], b[path], err_msg=path)


def slope_task(slopes):
    """One weight, whose gradient at each step is the mean of that step's slopes."""
    return Task(
        init=lambda key: ({"w": jnp.zeros(())}, {}),
        batch=lambda step, positions: np.broadcast_to(np.float32(slopes[step]), 8)[positions],
        size=lambda step: None,
        loss=lambda params, stats, x, *_: (
            Loss({"slope": params["w"] * x}, jnp.ones(len(x)), {}),
            stats,
        ),
        describe=lambda step, positions: [f"example {step}"],
    )


@pytest.mark.slow
def test_each_size_compiles_once(tmp_path):
    traced, compiled = [], []

    def listen(event, seconds, **_):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    def loss(*arguments):
        traced.append(arguments[-1])
        return toy.loss(*arguments)

    def publish(weights):  # After step 2, when both sizes have run.
        if not listening:
            listening.append(jax.monitoring.register_event_duration_secs_listener(listen))

    listening = []
    fit(UNSCORED._replace(loss=loss), toy.plan(checkpoint_every=2), tmp_path, publish)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert sorted(traced) == [6, 8] and not compiled


def test_the_toy_learns_and_logs(tmp_path):
    best = fit(toy.TASK, toy.plan(steps=30, eval_every=15), tmp_path)
    assert best.scores["score"] > 0.95
    entries = read_metrics(tmp_path)
    assert [entry["step"] for entry in entries] == list(range(1, 31))
    assert [entry["step"] for entry in entries if "score" in entry] == [15, 30]
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [event.value for event in events.Scalars("loss")] == [entry["loss"] for entry in entries]
    assert events.Tags()["histograms"] == ["logits"]


def test_resuming_is_exact_under_a_bracketed_name(tmp_path):
    settings = {"optimizer": adamw, "average_decay": 0.9, "checkpoint_every": 4}
    whole = train(UNSCORED, workdir := tmp_path / "run [1]", **settings)
    losses = [entry["loss"] for entry in read_metrics(workdir)]
    shutil.rmtree(workdir / "checkpoints" / "10")
    resumed = train(UNSCORED, workdir, **settings)
    assert len(resumed) == 2  # Step 8 again, then step 10.
    assert_same(resumed[-1], whole[-1])
    assert [entry["loss"] for entry in read_metrics(workdir)] == losses


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, damage):
    whole = train(UNSCORED, tmp_path, checkpoint_every=5)
    folder = tmp_path / "checkpoints" / "10" / "state" / "params.conv.kernel"
    file = max(
        (path for path in folder.rglob("*") if path.is_file()), key=lambda p: p.stat().st_size
    )
    content = bytearray(file.read_bytes())
    content[-20] ^= 1
    file.write_bytes(content[:30] if damage == "cut" else content)
    assert_same(train(UNSCORED, tmp_path, checkpoint_every=5)[-1], whole[-1])


def test_the_best_checkpoint_and_the_latest_are_kept(tmp_path):
    scores = iter([0.2, 0.9, 0.1, 0.3, 0.4, 0.5])
    task = slope_task([1] * 12)._replace(evaluate=lambda *_: {"score": next(scores)})
    assert [w["0/w"] for w in train(task, tmp_path, eval_every=2)] == [-1, -2]
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {"4", "8", "10"}
    assert fit(task, toy.plan(steps=12, eval_every=2), tmp_path).step == 4  # Remembered.


def test_frozen_layers_do_not_even_decay(tmp_path):
    optimizer = functools.partial(sgd, weight_decay=0.1)
    first, last = train(
        UNSCORED, tmp_path, optimizer=optimizer, freeze=["conv"], checkpoint_every=5
    )
    assert_array_equal(first["0/conv/kernel"], last["0/conv/kernel"])
    assert (first["0/out/kernel"] != last["0/out/kernel"]).all()


@pytest.mark.parametrize(("pattern", "moved"), [("w", 0.05), ("other", 0.5)])
def test_a_rate_slows_what_it_matches_even_under_adam(pattern, moved, tmp_path):
    (weights,) = train(
        slope_task([3]), tmp_path, steps=1, optimizer=adamw, learning_rate_factors={pattern: 0.1}
    )
    assert_allclose(weights["0/w"], -moved, rtol=1e-4)


def test_clipping_and_averaging(tmp_path):
    (weights,) = train(slope_task([1, 100]), tmp_path, steps=2, clip_norm=4.0, average_decay=0.15)
    after_one = 0.1 * 0 + 0.9 * -0.5  # The decay starts at 1 / 10.
    assert_allclose(weights["0/w"], 0.15 * after_one + 0.85 * -2.5, rtol=1e-6)


def test_micro_batches_add_up_to_the_whole(tmp_path):
    (weights,) = train(slope_task([np.arange(8)]), tmp_path, steps=1, micro_batches=4)
    assert weights["0/w"] == -0.5 * 3.5


@pytest.mark.parametrize("accelerator", [False, True])  # One selects, and the other branches.
def test_a_step_that_is_not_finite_is_not_applied(accelerator, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "is_accelerator", lambda: accelerator)
    (weights,) = train(slope_task([1, np.nan, 1, np.inf]), tmp_path, steps=4)
    assert weights["0/w"] == -1
    entries = read_metrics(tmp_path)
    assert entries[1]["loss"] is None and entries[-1]["skipped_steps"] == 2


def test_a_run_that_stays_not_finite_stops(tmp_path):
    with pytest.raises(
        UserError, match=r"step 12: .*In step 3, slope was nan.* of w .*example 2.*lower"
    ):
        train(slope_task([1, 1] + [np.nan] * 30), tmp_path, steps=32)


def test_the_learning_rate_is_not_blamed_if_no_step_was_applied(tmp_path):
    with pytest.raises(UserError, match=r"In step 1, .*no step was ever applied"):
        train(slope_task([np.nan] * 10), tmp_path)


def test_a_loss_reaches_constants_and_the_ema_and_logs_what_it_likes(tmp_path):
    def loss(params, stats, x, *_, constants, ema_weights):
        scalars = {"x": x, "ema": ema_weights[0]["w"] + 0 * x}
        images = {"ramp": x[:, None, None] + jnp.array([[0.0, 300.0]])}
        return Loss(
            {"slope": params["w"] * constants + 0 * x}, x * 0 + 1, {}, scalars, images
        ), stats

    entries, task = (
        [],
        slope_task([np.arange(1, 9)] * 2)._replace(loss=loss, constants=np.float32(2)),
    )
    plan = toy.plan(steps=2, micro_batches=2, average_decay=0.5, profile=True)
    fit(task, plan, tmp_path, writers=[lambda *_: contextlib.nullcontext(entries.append)])
    assert [entry.scalars["x"] for entry in entries] == [4.5, 4.5]
    assert_allclose([entry.scalars["ema"] for entry in entries], [0, 0.9 * -0.5 * 2])
    assert entries[0].images["ramp"].tolist() == [[[1] * 3, [255] * 3]]
    assert EventAccumulator(str(tmp_path)).Reload().Tags()["images"] == ["ramp"]
    assert not [*tmp_path.glob("checkpoints/*/state/*constants*")]
    (trace,) = tmp_path.glob("profile/**/perfetto_trace.json.gz")
    assert b'"step_num"' in gzip.decompress(trace.read_bytes())


def test_a_skipped_step_is_said_counted_and_does_not_hold_the_schedule_back(tmp_path, caplog):
    settings = {"steps": 4, "log_every": 4, "schedule": lambda step: 1.0 + step}
    (weights,) = train(slope_task([1, np.nan, 1, 1]), tmp_path, **settings)
    assert weights["0/w"] == -(1 + 3 + 4)
    assert "In step 2, slope was nan" in caplog.text
    assert EventAccumulator(str(tmp_path)).Reload().Scalars("skipped_steps")[-1].value == 1


def test_a_run_that_skips_many_steps_fails(tmp_path):
    with pytest.raises(UserError, match=r"28 steps were not finite .* over 5%"):
        train(slope_task([1, 1, 1, *[np.nan] * 7] * 4), tmp_path, steps=40, log_every=40)
    assert not checkpoints.saved_steps(tmp_path / "checkpoints")


def test_sgd_decays_kernels_before_momentum():
    params = {"kernel": jnp.ones((1, 1)), "bias": jnp.ones(1)}
    optimizer = sgd(0.1, momentum=0.5, weight_decay=0.25, bias_rate=2.0)
    state = optimizer.init(params)
    for _ in range(2):
        updates, state = optimizer.update(optax.tree.ones_like(params), state, params)
    assert_allclose(
        [updates["kernel"].item(), updates["bias"].item()], [-0.1 * 1.25 * 1.5, -0.2 * 1.5]
    )


def test_schedules():
    steps = jnp.array([0, 9, 55, 79, 80, 100])
    assert_allclose(cosine(steps, 100)[jnp.array([0, 1, 2, 5])], [0.1, 1, 0.5, 0], atol=1e-6)
    drops = piecewise(steps, 100, boundaries=[0.8], factors=[0.1], warmup=0.2, warmup_power=4)
    assert_allclose(drops, [0.05**4, 0.5**4, 1, 1, 0.1, 0.1], rtol=1e-5)
    assert_allclose(polynomial(jnp.array(50), 100), 0.5**4)


def test_a_save_that_fails_is_an_error_and_spares_the_one_before(tmp_path, monkeypatch):
    def full_disk(path, record):
        if path.parent.name == "4":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_json(path, record)

    monkeypatch.setattr(checkpoints, "write_json", full_disk)
    with pytest.raises(UserError, match=r"step 4 could not be saved.*No space left"):
        train(slope_task([1] * 10), tmp_path, checkpoint_every=2)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["2"]


def test_running_out_of_memory_says_what_to_lower(tmp_path):
    def loss(params, stats, x, *_):
        huge = jnp.sort(jnp.arange(2.0**23)[:, None] * jnp.arange(2.0**23) * x[0])[1, 1]
        return Loss({"loss": params["w"] * huge}, jnp.ones(1), {}), stats

    with pytest.raises(UserError, match=r"Out of memory .*micro_batches=2"):
        train(slope_task([1] * 10)._replace(loss=loss), tmp_path)


def test_asking_for_determinism_changes_no_result(tmp_path):
    assert_same(*(train(UNSCORED, tmp_path / str(x), deterministic=x)[-1] for x in (False, True)))
