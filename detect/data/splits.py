"""Chooses the training, validation and test images of a run."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np

from detect.common.progress import log
from detect.common.text import pluralise
from detect.data.classes import join_classes, match_classes
from detect.data.duplicates import Fingerprints, original_names
from detect.data.holdout import Splits, describe_holdout, select
from detect.data.names import UNSPLIT, role
from detect.data.samples import Dataset, Samples
from detect.errors import UserError, suggest

NONE = "none"
HOLDOUT = "holdout"


class _Part(NamedTuple):
    name: str
    samples: Samples


def choose_splits(
    datasets: Sequence[Dataset], *, holdout: float = 0.15, seed: int = 0, **names: Any
) -> Splits:
    """Makes the splits of a run: `given_splits`, and then `holdout.select` on their pixels."""
    has_pixels = all(x.pictures for dataset in datasets for x in dataset.splits.values())
    given = given_splits(datasets, holdout=holdout, seed=seed, by_name=not has_pixels, **names)
    if not has_pixels:
        return given
    return given.apply(select(given, Fingerprints.of(given.pooled()), holdout, seed))


def given_splits(
    datasets: Sequence[Dataset],
    *,
    validation: Dataset | None = None,
    train_split: str | None = None,
    val_split: str | None = None,
    test_split: str | None = None,
    holdout: float = 0.15,
    seed: int = 0,
    by_name: bool = False,
) -> Splits:
    """Joins sources into splits, without looking at their pixels.

    A name may join several splits with `+`, and "none" turns validation or test off. By default
    each source gives its train, validation and test splits, and no training split also validates.
    A split named test never validates. A holdout is needed if a source is unsplit and there is no
    validation, or with `val_split="holdout"`. With `by_name` it is made here, from each such
    source, by the images' names.
    """
    if not 0 <= holdout < 1:
        raise UserError(f"data.holdout is {holdout}, but must be at least 0 and below 1.")
    sources = [*datasets, validation] if validation else datasets
    force_holdout = val_split == HOLDOUT and not any(HOLDOUT in source.splits for source in sources)
    if force_holdout and (validation or not holdout):
        raise UserError("data.val_split=holdout needs a data.holdout above 0, and no --val-data.")
    if val_split and val_split != NONE and not force_holdout:
        _require([validation] if validation else datasets, val_split)
    if test_split and test_split != NONE:
        _require(sources, test_split)

    def parts(dataset: Dataset, names: Iterable[str]) -> list[_Part]:
        suffix = f" of {dataset.source}" if len(sources) > 1 else ""
        return [_Part(name + suffix, dataset.splits[name]) for name in dict.fromkeys(names)]

    train, val, test, needs_holdout = [], [], [], False
    for dataset in datasets:
        train_names = _training_names(dataset, train_split)
        val_names = [] if validation else _evaluation_names(dataset, val_split, "val", train_names)
        test_names = _evaluation_names(dataset, test_split, "test", train_names)
        train_parts = parts(dataset, train_names)
        unsplit = train_names == [UNSPLIT] or (len(dataset.splits) == 1 and not train_split)
        if force_holdout or (unsplit and holdout and not validation and not val_split):
            needs_holdout = not by_name
            if by_name:
                train_parts, held_out = _hold_out_by_name(_join_parts(train_parts), holdout, seed)
                val += held_out
        train += train_parts
        val += parts(dataset, filterfalse(_is_test, val_names))
        test += parts(dataset, [*test_names, *filter(_is_test, val_names)])
    if validation:
        if val_split:
            val_names = _find(validation, val_split)
        else:
            val_names = _by_role(validation, "val", "test")
        test_names = _find(validation, test_split) if test_split else []
        val += parts(validation, filterfalse(_is_test, val_names))
        test += parts(validation, [*test_names, *filter(_is_test, val_names)])
    splits = _assemble(train, val, test, join_classes(dataset.classes for dataset in sources))
    unused = _unused([part for x in sources for part in parts(x, x.splits)], train + val + test)
    return replace(splits, notes=unused, needs_holdout=needs_holdout)


def evaluation_split(dataset: Dataset, name: str | None = None) -> tuple[str, Samples]:
    """Returns the named splits, joined. The default is test, else val, else the only split."""
    return _select(dataset, _require([dataset], name) if name else _by_role(dataset, "test", "val"))


def training_split(dataset: Dataset, name: str | None = None) -> tuple[str, Samples]:
    """Returns the named splits, joined. The default is train, else trainval, else the only one."""
    names = _require([dataset], name) if name else _by_role(dataset, "train", "trainval")
    return _select(dataset, names)


def with_only(samples: Samples, classes: Sequence[str]) -> Samples:
    """Leaves out the labels of all other classes."""
    is_wanted = match_classes(samples.classes, classes) >= 0
    if others := [samples.classes[x] for x in samples.used_labels if not is_wanted[x]]:
        if len(others) == len(samples.used_labels):
            raise UserError(
                f"The data has no labels of {', '.join(classes)[:200]}. "
                + suggest(classes[0], others)
            )
        log.info("Left out: the labels of %s.", ", ".join(others))
    samples = samples.take(np.append(is_wanted, True)[samples.image_labels])
    return samples.keep_boxes(is_wanted[samples.labels])


def _select(dataset: Dataset, names: list[str]) -> tuple[str, Samples]:
    return "+".join(names), Samples.concatenate([dataset.splits[name] for name in names])


def _lookup(dataset: Dataset, name: str) -> list[str]:
    """Returns the splits that one name stands for, as this source spells them."""
    if name in dataset.splits:
        return [name]
    same_role = [split for split in dataset.splits if role(split) and role(split) == role(name)]
    if not same_role and role(name) == "trainval":
        return _lookup(dataset, "train") + _lookup(dataset, "val")
    return same_role


def _parse_names(dataset: Dataset, names: str) -> list[str]:
    terms = [name.strip() for name in names.split("+")]
    if {"train", "val"} <= {*map(role, terms)} and not _lookup(dataset, "train"):
        return ["trainval" if role(term) in ("train", "val") else term for term in terms]
    return terms


def _find(dataset: Dataset, names: str) -> list[str]:
    splits = (split for name in _parse_names(dataset, names) for split in _lookup(dataset, name))
    return list(dict.fromkeys(splits))


def _require(datasets: Sequence[Dataset], names: str) -> list[str]:
    """Looks up `names` in the first source, after checking that some source has each of them."""
    for name in _parse_names(datasets[0], names):
        if not any(_lookup(dataset, name) for dataset in datasets):
            sources = " and ".join(dataset.source for dataset in datasets)
            choices = {split for dataset in datasets for split in dataset.splits}
            raise UserError(f"No labelled split of {sources} is {name!r}. {suggest(name, choices)}")
    return _find(datasets[0], names)


def _by_role(dataset: Dataset, *roles: str) -> list[str]:
    """Returns the splits of the first of `roles` that the source has, or else its only split."""
    for wanted in roles:
        if splits := [split for split in dataset.splits if role(split) == wanted]:
            return splits
    if len(dataset.splits) == 1:
        return list(dataset.splits)
    raise UserError(
        f"{dataset.source} has no split named {' or '.join(roles)}. Name one of "
        f"{', '.join(dataset.splits)} with --split, or for training with --config.data.train_split."
    )


def _training_names(dataset: Dataset, names: str | None) -> list[str]:
    if names and list(dataset.splits) != [UNSPLIT]:
        return _require([dataset], names)
    splits = _by_role(dataset, "train", "trainval")
    if _is_test(splits[0]):
        raise UserError(
            f"{dataset.source} has only a test split. To train on it anyway, pass "
            f"--config.data.train_split={splits[0]}."
        )
    return splits


def _evaluation_names(
    dataset: Dataset, names: str | None, default: str, trained: list[str]
) -> list[str]:
    """Returns the named splits, or else those of the role `default` unless they are trained on."""
    seen = {*map(role, trained)}
    if "trainval" in seen:
        seen.add("val")
    return [] if not names and default in seen else _find(dataset, names or default)


def _is_test(name: str) -> bool:
    return role(name) == "test"


def _join_parts(parts: list[_Part]) -> _Part:
    names, samples = zip(*parts, strict=True)
    return _Part(" + ".join(names), Samples.concatenate(samples))


def _hold_out_by_name(part: _Part, fraction: float, seed: int) -> tuple[list[_Part], list[_Part]]:
    """Divides a part into training and validation. Roboflow's copies stay on the same side."""
    samples = part.samples
    originals = original_names(samples)
    groups = [name or str(id_) for name, id_ in zip(originals, samples.ids, strict=True)]
    # A hash gives the same order under every version of NumPy.
    order = sorted({*groups}, key=lambda name: hashlib.sha256(f"{seed} {name!a}".encode()).digest())
    if len(order) < 2:
        return [part], []
    held_out = {*order[: np.clip(round(fraction * len(order)), 1, len(order) - 1)]}
    mask = np.array([group in held_out for group in groups])
    return (
        [_Part(f"{1 - fraction:.0%} of {part.name}", samples.take(~mask))],
        [_Part(describe_holdout(fraction, seed), samples.take(mask))],
    )


def _assemble(
    train: list[_Part], val: list[_Part], test: list[_Part], classes: tuple[str, ...]
) -> Splits:
    def join(parts: list[_Part]) -> Samples:
        return Samples.concatenate([part.samples.with_classes(classes) for part in parts])

    train_set = join(train)
    if (train_set.difficult | train_set.crowd).all() and (train_set.image_labels < 0).all():
        cause = "only crowd regions and difficult boxes" if len(train_set.boxes) else "no boxes"
        raise UserError(f"There is nothing to learn from {_names(train)}: it has {cause}.")
    val_set, test_set = (join(parts) if parts else None for parts in (val, test))
    return Splits(train_set, val_set, test_set, (_names(train), _names(val), _names(test)))


def _names(parts: list[_Part]) -> str:
    return " + ".join(part.name for part in parts)


def _unused(available: list[_Part], used: list[_Part]) -> tuple[str, ...]:
    """Returns a sentence that names the splits with images that no used split has, if any do."""
    known = {str(x) for part in used for x in part.samples.pictures or part.samples.ids}
    counts = {
        name: sum(str(x) not in known for x in samples.pictures or samples.ids)
        for name, samples in available
    }
    unused = [f"{name} ({pluralise(count, 'image')})" for name, count in counts.items() if count]
    return (f"Not used: {', '.join(unused)}.",) if unused else ()
