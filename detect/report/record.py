"""What the pages show of one run."""

import dataclasses
from typing import Any

from detect.report.analysis import Analysis
from detect.report.scenes import Scene


@dataclasses.dataclass(frozen=True)
class Record:
    """A run, finished or not."""

    name: str
    settings: dict[str, Any]  # The config, the data's digests and the versions, by dotted key.
    log: list[dict[str, Any]]  # The entries of metrics.jsonl.
    final_scores: dict[str, Any] | None  # None until the run has ended.
    analysis: Analysis | None
    batch: list[Scene]
    threshold: float  # The one that its model predicts at.
    trust: list[str]  # The user's own modules that it needs.
    ending: str | None = None  # Why an unfinished run is not going, if that is known.
    error: str | None = None

    @property
    def family(self) -> str:
        """The name of the model's builder."""
        return self.settings["model.fn"].partition(":")[2]

    @property
    def headline(self) -> str:
        """The key of the score that chooses the model."""
        return "top1" if self.settings["eval.metric"] == "top1" else "map"

    @property
    def start_is_best(self) -> bool:
        """Whether no evaluation has beaten the model that the run started from."""
        return self.series("best_step")[1][-1:] == [0]

    @property
    def best(self) -> dict[str, Any] | None:
        """The log entry of the best evaluation. The last one wins a tie, as in training."""
        if self.start_is_best:
            return None
        scored = [entry for entry in reversed(self.log) if entry.get(self.headline) is not None]
        return max(scored, key=lambda entry: entry[self.headline], default=None)

    @property
    def scores(self) -> dict[str, Any]:
        """The final scores or, in an unfinished run, the best on validation."""
        if self.final_scores is not None:
            return self.final_scores
        return self.best | {"split": "validation"} if self.best else {"split": None}

    @property
    def ended_early(self) -> bool:
        """Whether a finished run has left steps untaken."""
        return bool(self.log) and self.log[-1]["step"] < self.settings["train.steps"]

    @property
    def progress(self) -> str:
        """The number of steps done, as text."""
        steps, done = self.settings["train.steps"], self.log[-1]["step"] if self.log else 0
        is_whole = self.final_scores is not None and not self.ended_early
        return f"{steps:,}" if is_whole else f"{done:,} of {steps:,}"

    def series(self, key: str) -> tuple[list[int], list[float | None]]:
        """Returns the steps at which `key` was logged, and its values there."""
        entries = [entry for entry in self.log if key in entry]
        return [entry["step"] for entry in entries], [entry[key] for entry in entries]
