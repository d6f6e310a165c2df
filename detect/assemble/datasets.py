"""Reads the data that a config's `data` section names."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from detect import data
from detect.assemble.config import Config
from detect.common import components, mirror
from detect.data import Dataset, Samples, Splits, synthetic, trees
from detect.data.holdout import Selection
from detect.data.sources import read_source
from detect.data.splits import given_splits
from detect.data.streaming import Skeletons
from detect.data.trees import Taxonomy
from detect.errors import UserError


class RunData(NamedTuple):
    """The data of a run. With a tree, the splits' classes are its nodes."""

    splits: Splits
    first_source: Dataset
    taxonomy: Taxonomy | None = None

    @classmethod
    def of(cls, config: Config, dataset: Dataset) -> "RunData":
        """Splits one source as the config asks, without looking at its pixels."""
        return cls(_given_splits(config, [dataset], None, by_name=True), dataset)

    def apply(self, selection: Selection) -> "RunData":
        """Returns the data as `holdout.select` has divided it."""
        return self._replace(splits=self.splits.apply(selection))


def read_options(config: Config | None) -> dict[str, Any]:
    """Returns the arguments of `data.read` that a config sets."""
    keys = ("classes", "size_mismatch", "skip_unreadable", "unlabelled", "check_images")
    return {key: config["data"][key] for key in keys} if config else {}


def read_data(config: Config) -> RunData:
    """Reads and checks the config's sources, with the splits that they give."""
    section = config["data"]
    if not section["sources"]:
        raise UserError(
            "There is nothing to train on. Give a folder of labelled images: --data=DIR."
        )
    options = read_options(config) | {"images": section["images"]}
    defer = _takes_training_split_as_it_is(section)
    datasets = [read_source(source, defer=defer, **options) for source in section["sources"]]
    validation = section["validation"] and read_source(section["validation"], **options)
    splits = _given_splits(config, datasets, validation, by_name=not compares_images(config))
    label_only = [_read_label_only(source, config) for source in section["label_sources"]]
    taxonomy = _read_taxonomy(config, splits.train, label_only)
    if taxonomy:
        label_only = [taxonomy.relabel(samples) for samples in label_only]
    return RunData(_join(splits, label_only, taxonomy), datasets[0], taxonomy)


def compares_images(config: Config) -> bool:
    """Whether a run looks for near-duplicates. Drawn images are known to have none."""
    section = config["data"]
    all_drawn = all(source.startswith(synthetic.SCHEME) for source in section["sources"])
    return section["deduplicate"] and not all_drawn


def trainable(config: Config, samples: Samples) -> Samples:
    """Keeps the images and boxes that the loss sees."""
    section = config["data"]
    samples = samples.keep_boxes(~samples.crowd & (section["difficult"] | ~samples.difficult))
    if section["background"]:
        return samples
    return samples.take((np.diff(samples.offsets) > 0) | (samples.image_labels >= 0))


def _takes_training_split_as_it_is(section: dict[str, Any]) -> bool:
    changes = ("label_sources", "tree", "classes", "train_split", "val_split", "test_split")
    is_plain = not any(section[key] for key in changes)
    return is_plain and section["background"] and len(section["sources"]) == 1


def _given_splits(
    config: Config, datasets: list[Dataset], validation: Dataset | None, by_name: bool
) -> Splits:
    keys = ("train_split", "val_split", "test_split", "holdout")
    options = {key: config["data"][key] for key in keys} | {"seed": config["seed"]}
    return given_splits(datasets, validation=validation, by_name=by_name, **options)


def _read_label_only(source: str, config: Config) -> Samples:
    dataset = read_source(
        source, **{x: config["data"][x] for x in ("skip_unreadable", "check_images")}
    )
    _, samples = data.training_split(dataset, None)
    if (samples.image_labels < 0).any():
        raise UserError(
            f"--label-data takes a folder of images for each class, and {source} has boxes."
        )
    return samples


def _read_taxonomy(config: Config, train: Samples, label_only: list[Samples]) -> Taxonomy | None:
    section, builder = config["data"], config["model"]["fn"]
    source, node_map = section["tree"], section["map"]
    if (source or label_only) and not components.accepts(builder, "tree"):
        raise UserError(f"{builder} cannot use --tree or --label-data. Try --config=yolo9000.")
    if not source:
        if node_map:
            raise UserError("data.map names the nodes of a tree. Name the tree too: --tree=FILE.")
        return None
    if source.startswith(synthetic.SCHEME):
        return trees.from_nested(synthetic.TREE)
    concepts = dict.fromkeys(name for samples in (train, *label_only) for name in samples.classes)
    taxonomy = trees.read_tree(Skeletons().local(source), list(concepts))
    return taxonomy.with_map(mirror.local(node_map), train.classes) if node_map else taxonomy


def _join(splits: Splits, label_only: list[Samples], taxonomy: Taxonomy | None) -> Splits:
    """Relabels the splits with the tree's nodes, and adds the label-only images to training."""
    parts = {"train": splits.train, "validation": splits.validation, "test": splits.test}
    present: dict[str, Any] = {name: samples for name, samples in parts.items() if samples}
    if taxonomy:
        present = {name: taxonomy.relabel(samples) for name, samples in present.items()}
    notes = splits.notes
    if label_only:
        train = Samples.concatenate([present["train"], *label_only])
        present = {name: part.with_classes(train.classes) for name, part in present.items()}
        present["train"] = train
        notes += (f"That includes {sum(map(len, label_only)):,} images with only a label.",)
    return dataclasses.replace(splits, **present, notes=notes)
