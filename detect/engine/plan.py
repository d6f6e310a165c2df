"""The settings of a training run."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import optax
from jaxtyping import Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """How to train a `Task`.

    Attributes:
        optimizer: Called with `learning_rate=schedule`.
        schedule: The learning rate after a number of steps.
        steps: The length of the run.
        batch_size: Examples in a step, over all devices and micro-batches.
        micro_batches: Parts of a batch that are differentiated one after the other.
        seed: The source of all randomness.
        clip_norm: The gradient is scaled down to this length, unless that is 0.
        average_decay: Evaluation and the model use an EMA of the weights with this decay,
            unless that is 0.
        freeze: Patterns for the parameters that do not change, as for `pytrees.matches`.
        learning_rate_factors: Each applies to the parameters that its pattern matches.
        log_every: Steps between entries in the logs.
        eval_every: Steps between evaluations, each of which is also saved.
        checkpoint_every: Steps between checkpoints.
        checkpoint_minutes: A checkpoint is also taken after this long without one, unless 0.
        deterministic: Whether a GPU must give the same bits each time, at some cost in speed.
        select_by: The score whose highest value marks the best checkpoint.
        evaluate_start: Whether the first weights are scored too, and can stay the best.
        patience: The run ends after this many evaluations with no better score, unless None.
        profile: Whether to write a trace of a few steps, in the workdir's `profile/`.
        steps_per_epoch: For the log, if the task has epochs.
        seconds: For the log, how long the steps are meant to take, if that is known.
        score_titles: The scores that the log shows, by key, if not all.
    """

    optimizer: Callable[..., optax.GradientTransformation]
    schedule: Callable[[Array], Array | float]
    steps: int
    batch_size: int
    micro_batches: int = 1
    seed: int = 0
    clip_norm: float = 0.0
    average_decay: float = 0.0
    freeze: Sequence[str] = ()
    learning_rate_factors: Mapping[str, float] = dataclasses.field(default_factory=dict)
    log_every: int = 100
    eval_every: int = 1000
    checkpoint_every: int = 1000
    checkpoint_minutes: float = 0.0
    deterministic: bool = False
    select_by: str = "score"
    evaluate_start: bool = False
    patience: int | None = None
    profile: bool = False
    steps_per_epoch: float | None = None
    seconds: float | None = None
    score_titles: Mapping[str, str] = dataclasses.field(default_factory=dict)
