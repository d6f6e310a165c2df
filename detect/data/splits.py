"""Which images train, which choose the checkpoint, and which give the final score."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from detect.common.text import pluralise
from detect.data.classes import join_classes
from detect.data.duplicates import originals, shared_images
from detect.data.names import UNSPLIT, role
from detect.data.samples import Dataset, Samples
from detect.errors import UserError, suggest

NONE = "none"
HOLDOUT = "holdout"


@dataclass(frozen=True)
class Splits:
    """The images of a run, on one list of classes."""

    train: Samples
    validation: Samples | None
    test: Samples | None
    description: str


class _Part(NamedTuple):
    name: str
    samples: Samples


def choose_splits(
    datasets: Sequence[Dataset],
    *,
    validation: Dataset | None = None,
    train_split: str | None = None,
    val_split: str | None = None,
    test_split: str | None = None,
    holdout: float = 0.15,
    seed: int = 0,
) -> Splits:
    """Joins sources into the splits of a run.

    A name may join several with `+`, and "none" turns validation or test off. By default each
    source gives its train, validation and test splits, and nothing that is trained on also
    validates. A split named test never validates. An unsplit source has the share `holdout` held
    out, unless `validation` or `val_split` is given. With the `val_split` "holdout", every source
    has that share of its training images held out.
    """
    if not 0 <= holdout < 1:
        raise UserError(f"data.holdout is {holdout}, but must be at least 0 and below 1.")
    sources = [*datasets, validation] if validation else datasets
    always = val_split == HOLDOUT and not any(HOLDOUT in source.splits for source in sources)
    if always and (validation or not holdout):
        raise UserError("data.val_split=holdout needs a data.holdout above 0, and no --val-data.")
    if val_split and val_split != NONE and not always:
        _require([validation] if validation else datasets, val_split)
    if test_split and test_split != NONE:
        _require(sources, test_split)

    def parts(dataset: Dataset, names: Iterable[str]) -> list[_Part]:
        suffix = f" of {dataset.source}" if len(sources) > 1 else ""
        return [_Part(name + suffix, dataset.splits[name]) for name in dict.fromkeys(names)]

    train, val, test = [], [], []
    for dataset in datasets:
        trained = _training_names(dataset, train_split)
        checked = [] if validation else _unseen(dataset, val_split, "val", trained)
        tested = _unseen(dataset, test_split, "test", trained)
        own = parts(dataset, trained)
        unsplit = trained == [UNSPLIT] or (len(dataset.splits) == 1 and not train_split)
        if always or (unsplit and holdout and not validation and not val_split):
            own, held = _hold_out(_joined(own), holdout, seed)
            val += held
        train += own
        val += parts(dataset, filterfalse(_is_test, checked))
        test += parts(dataset, [*tested, *filter(_is_test, checked)])
    if validation:
        checked = _find(validation, val_split) if val_split else _first(validation, "val", "test")
        tested = _find(validation, test_split) if test_split else []
        val += parts(validation, filterfalse(_is_test, checked))
        test += parts(validation, [*tested, *filter(_is_test, checked)])
    return _assemble(train, val, test, join_classes(dataset.classes for dataset in sources))


def evaluation_split(dataset: Dataset, name: str | None = None) -> tuple[str, Samples]:
    """The named splits, joined; by default test, else validation, else the only one."""
    return _select(dataset, _require([dataset], name) if name else _first(dataset, "test", "val"))


def training_split(dataset: Dataset, name: str | None = None) -> tuple[str, Samples]:
    """The named splits, joined; by default train, else trainval, else the only one."""
    names = _require([dataset], name) if name else _first(dataset, "train", "trainval")
    return _select(dataset, names)


def _select(dataset: Dataset, names: list[str]) -> tuple[str, Samples]:
    return "+".join(names), Samples.concatenate([dataset.splits[name] for name in names])


def _lookup(dataset: Dataset, name: str) -> list[str]:
    """The splits that one name stands for, in this source's spelling."""
    if name in dataset.splits:
        return [name]
    alike = [split for split in dataset.splits if role(split) and role(split) == role(name)]
    if not alike and role(name) == "trainval":
        return _lookup(dataset, "train") + _lookup(dataset, "val")
    return alike


def _terms(dataset: Dataset, names: str) -> list[str]:
    terms = [name.strip() for name in names.split("+")]
    if {"train", "val"} <= {*map(role, terms)} and not _lookup(dataset, "train"):
        return ["trainval" if role(term) in ("train", "val") else term for term in terms]
    return terms


def _find(dataset: Dataset, names: str) -> list[str]:
    found = (split for name in _terms(dataset, names) for split in _lookup(dataset, name))
    return list(dict.fromkeys(found))


def _require(datasets: Sequence[Dataset], names: str) -> list[str]:
    """What `names` finds in the first source. Each name must be in at least one of them."""
    for name in _terms(datasets[0], names):
        if not any(_lookup(dataset, name) for dataset in datasets):
            sources = " and ".join(dataset.source for dataset in datasets)
            choices = {split for dataset in datasets for split in dataset.splits}
            raise UserError(f"No labelled split of {sources} is {name!r}. {suggest(name, choices)}")
    return _find(datasets[0], names)


def _first(dataset: Dataset, *roles: str) -> list[str]:
    """The splits of the first role that the source has, or else its only split."""
    for wanted in roles:
        if found := [split for split in dataset.splits if role(split) == wanted]:
            return found
    if len(dataset.splits) == 1:
        return list(dataset.splits)
    raise UserError(
        f"{dataset.source} has no split named {' or '.join(roles)}. Name one of "
        f"{', '.join(dataset.splits)} with --split, or for training with --config.data.train_split."
    )


def _training_names(dataset: Dataset, names: str | None) -> list[str]:
    if names and list(dataset.splits) != [UNSPLIT]:
        return _require([dataset], names)
    found = _first(dataset, "train", "trainval")
    if _is_test(found[0]):
        raise UserError(
            f"{dataset.source} has only a test split. To train on it all the same, pass "
            f"--config.data.train_split={found[0]}."
        )
    return found


def _unseen(dataset: Dataset, names: str | None, default: str, trained: list[str]) -> list[str]:
    """The named splits; else those of the role `default`, unless training has had them."""
    seen = {*map(role, trained)}
    seen |= {"val"} if "trainval" in seen else set()
    return [] if not names and default in seen else _find(dataset, names or default)


def _is_test(name: str) -> bool:
    return role(name) == "test"


def _joined(parts: list[_Part]) -> _Part:
    names, samples = zip(*parts, strict=True)
    return _Part(" + ".join(names), Samples.concatenate(samples))


def _hold_out(part: _Part, share: float, seed: int) -> tuple[list[_Part], list[_Part]]:
    """What trains and what validates. Copies of one image stay on one side."""
    samples = part.samples
    groups = [name or str(id_) for name, id_ in zip(originals(samples), samples.ids, strict=True)]
    # A hash orders them alike under every version of NumPy.
    order = sorted({*groups}, key=lambda name: hashlib.sha256(f"{seed} {name!a}".encode()).digest())
    if len(order) < 2:
        return [part], []
    held = {*order[: np.clip(round(share * len(order)), 1, len(order) - 1)]}
    mask = np.array([group in held for group in groups])
    return (
        [_Part(f"{1 - share:.0%} of {part.name}", samples.take(~mask))],
        [_Part(f"the other {share:.0%}, held out with seed {seed}", samples.take(mask))],
    )


def _assemble(
    train: list[_Part], val: list[_Part], test: list[_Part], classes: tuple[str, ...]
) -> Splits:
    def join(parts: list[_Part]) -> Samples:
        return Samples.concatenate([part.samples.with_classes(classes) for part in parts])

    trained = join(train)
    if (trained.difficult | trained.crowd).all() and (trained.image_labels < 0).all():
        cause = "only crowd regions and difficult boxes" if len(trained.boxes) else "no boxes"
        raise UserError(f"There is nothing to learn from {_say(train)}: it has {cause}.")
    validation, tested = (join(parts) if parts else None for parts in (val, test))
    text = f"Training on {_say(train)}; validating on {_say(val)}; testing on {_say(test)}."
    for name, samples in (("validation", validation), ("test", tested)):
        if samples and (count := len(shared_images(trained, samples))):
            text += f" Of the {name} images, {count:,} are also trained on."
    return Splits(trained, validation, tested, text)


def _say(parts: list[_Part]) -> str:
    count = sum(len(part.samples) for part in parts)
    names = " + ".join(part.name for part in parts)
    return f"{names} ({pluralise(count, 'image')})" if parts else "nothing"
