"""Keeps the images that a run is scored on apart from those that it trains on."""

import dataclasses
import hashlib
from typing import Any, NamedTuple

import numpy as np

from detect.common.progress import log
from detect.common.text import pluralise
from detect.data import duplicates
from detect.data.duplicates import Fingerprints
from detect.data.samples import Samples
from detect.errors import UserError

MIN_TRAINING_LEFT = 0.1
"""If overlap would leave less of the training images than this, the splits are really one."""


@dataclasses.dataclass(frozen=True)
class Splits:
    """The images of a run, with one shared class list.

    Attributes:
        names: What each of the three splits is made of, for the description.
        notes: Further sentences of the description.
        needs_holdout: Whether `select` is to take validation images from the training ones.
    """

    train: Samples
    validation: Samples | None
    test: Samples | None
    names: tuple[str, str, str] = ("", "", "")
    notes: tuple[str, ...] = ()
    needs_holdout: bool = False

    @property
    def parts(self) -> tuple[Samples | None, ...]:
        """The three splits."""
        return self.train, self.validation, self.test

    @property
    def description(self) -> str:
        """What is trained on and scored, in sentences."""
        train, validation, test = (
            f"{name} ({_count(part)})" if part else "nothing"
            for name, part in zip(self.names, self.parts, strict=True)
        )
        summary = f"Training on {train}; validating on {validation}; testing on {test}."
        return " ".join([summary, *self.notes])

    def pooled(self) -> Samples:
        """Joins the three splits, in order."""
        return Samples.concatenate([part for part in self.parts if part])

    def unchanged(self) -> "Selection":
        """Returns the selection that leaves every image where it is."""
        ends = np.cumsum([len(part or ()) for part in self.parts])
        rows = np.split(np.arange(ends[-1]), ends[:2])
        return Selection([part.tolist() for part in rows], list(self.names), [])

    def apply(self, selection: "Selection") -> "Splits":
        """Returns the splits that a selection makes of these."""
        pool = self.pooled()
        train, *others = (pool.take(rows) if rows else None for rows in selection.rows)
        assert train is not None
        # Each keeps the category ids of the split that it is scored as.
        validation, test = (
            dataclasses.replace(part, category_ids=given.category_ids) if part and given else part
            for part, given in zip(others, self.parts[1:], strict=True)
        )
        names: Any = tuple(selection.names)
        return Splits(train, validation, test, names, (*self.notes, *selection.notes))


def _count(samples: Samples) -> str:
    drafts = f", {samples.num_drafts:,} model-labelled" if samples.num_drafts else ""
    return pluralise(len(samples), "image") + drafts


class Selection(NamedTuple):
    """The outcome of `select`, as plain JSON, so that a run can store it."""

    rows: list[list[int]]  # Of `Splits.pooled`, for training, validation and test.
    names: list[str]
    notes: list[str]


def select(
    given: Splits,
    images: Fingerprints,
    share: float,
    seed: int,
    seen: Fingerprints | None = None,
    needs_holdout: bool = False,
) -> Selection:
    """Divides the images so that no scored one has a duplicate or near-duplicate in training.

    Args:
        given: The splits as the data has them. Where they overlap, training gives way.
        images: The fingerprints of `given.pooled()`.
        share: The fraction of the training images to hold out, if that is needed.
        seed: Chooses the images that are held out.
        seen: What the model has been trained on before. It is neither held out nor scored.
        needs_holdout: Whether to hold some out if there is no validation, whatever `given` says.
    """
    pool, names, notes = given.pooled(), list(given.names), []
    originals = np.array(duplicates.original_names(pool), object)
    train, validation, test = (np.array(rows, int) for rows in given.unchanged().rows)
    was_seen = np.zeros(len(pool), bool)
    if seen is not None:
        was_seen = duplicates.find_copies(images, seen) >= 0

    def is_copy(rows: np.ndarray, among: np.ndarray) -> np.ndarray:
        by_name = duplicates.find_named_copies(originals[rows].tolist(), originals[among].tolist())
        return (by_name >= 0) | (duplicates.find_copies(images.take(rows), images.take(among)) >= 0)

    def is_too_little(kept: np.ndarray) -> bool:
        return bool(kept.mean() < MIN_TRAINING_LEFT)

    needs_holdout = needs_holdout or given.needs_holdout or len(validation) > 0
    if len(validation) and len(test) and is_too_little(~is_copy(test, validation)):
        notes.append("The test images are those of validation, so there is no test.")
        test = test[:0]
    if count := was_seen[validation].sum() + was_seen[test].sum():
        notes.append(f"The starting model was trained on {count:,} images, which are not scored.")
        validation, test = validation[~was_seen[validation]], test[~was_seen[test]]

    scored = {"validation": validation, "test": test}
    kept = np.ones(len(train), bool)
    for name, rows in scored.items():
        if is_too_little(remaining := kept & ~is_copy(train, rows)):
            notes.append(f"The given {name} images are not used: training has the same ones.")
            scored[name], needs_holdout = rows[:0], True
        else:
            kept = remaining
    validation, test = scored.values()
    given_up, train = np.count_nonzero(~kept), train[kept]

    if needs_holdout and share and not len(validation):
        # Among images with boxes, those with only a label cannot be scored.
        label_only = pool.image_labels[train] >= 0
        eligible = ~was_seen[train] & (label_only.all() | ~label_only)
        held = _hold_out(images.take(train), originals[train].tolist(), eligible, share, seed)
        rest = train[~held]
        if held.any() and not is_too_little(kept := ~is_copy(rest, train[held])):
            given_up, validation, train = (
                given_up + np.count_nonzero(~kept),
                train[held],
                rest[kept],
            )
            names[:2] = f"{1 - share:.0%} of {names[0]}", describe_holdout(share, seed)
        else:
            notes.append("Nothing is held out, for lack of images that differ from the rest.")
    if given_up:
        count = pluralise(int(given_up), "image")
        notes.append(f"Training gives up {count} with a near-duplicate among the scored ones.")
    return Selection([rows.tolist() for rows in (train, validation, test)], names, notes)


def describe_holdout(share: float, seed: int) -> str:
    """Names a held-out validation split."""
    return f"the other {share:.0%}, held out with seed {seed}"


def _hold_out(
    images: Fingerprints, names: list[str | None], eligible: np.ndarray, share: float, seed: int
) -> np.ndarray:
    """Returns a mask of about `share` of the images, made of whole groups of near-duplicates.

    Groups are taken in an order that follows from their content, so renaming the images changes
    nothing, and adding some changes little.
    """
    _, groups = np.unique(duplicates.group_copies(images, names), return_inverse=True)
    sizes, usable = np.bincount(groups), np.bincount(groups, ~eligible) == 0
    digests = np.full(len(sizes), np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(digests, groups, images.digests)
    order = np.argsort([hashlib.sha256(f"{seed} {x}".encode()).hexdigest() for x in digests])

    # Groups that cannot be used count too, or a few new images among old ones would all be taken.
    target, least = (max(round(share * count), 1) for count in (len(groups), sizes[usable].sum()))
    taken, passed, count = np.zeros(len(sizes), bool), 0, 0
    for group in order.tolist():
        size = int(sizes[group])
        if passed >= target and count >= least:
            break
        if not usable[group]:
            passed += size
        elif count + size <= min(1.5 * target, len(groups) - 1):
            taken[group], passed, count = True, passed + size, count + size
    if count >= least / 2 or not (left := np.flatnonzero(usable & ~taken)).size:
        return taken[groups]
    smallest = left[sizes[left].argmin()]
    if sizes[smallest] <= len(groups) / 2 or images.thumbnails is None:
        return taken[groups] | (groups == smallest)

    # One long video is a single group. Its frames that are most like one of them are held out.
    rows = np.flatnonzero(groups == smallest)
    vectors = duplicates.describe_thumbnails(images.thumbnails[rows]).reshape(len(rows), -1)
    outlier = vectors[(vectors @ vectors.mean(axis=0)).argmin()]
    held = taken[groups]
    held[
        rows[np.argsort(-vectors @ outlier, kind="stable")[: min(target - count, len(rows) - 1)]]
    ] = True
    return held


def without_trained(samples: Samples, seen: Fingerprints, split: str) -> Samples:
    """Leaves out the images that a model was trained on, and their near-duplicates."""
    is_new = ~duplicates.is_among(samples, seen)
    if not is_new.any():
        raise UserError(
            f"The model was trained on all {pluralise(len(samples), 'image')} of {split}, or on "
            "near-duplicates, so a score would flatter it. Name other data, or its training split "
            "with --split=train."
        )
    if count := int(np.sum(~is_new)):
        log.info("Left out, as trained on or nearly the same: %s.", pluralise(count, "image"))
    return samples.take(is_new)
