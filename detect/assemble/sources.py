"""The `data` section of a config, as pictures."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detect import buckets, components, data, hierarchy
from detect.data import Dataset, Samples, Splits, drawn, trees
from detect.data.trees import Taxonomy
from detect.errors import UserError
from detect.progress import log
from detect.settings import Config


class Data(NamedTuple):
    """The pictures of a run. With a tree, the splits' classes are its nodes."""

    splits: Splits
    first_source: Dataset
    taxonomy: Taxonomy | None = None


def read_source(source: str | Path, **options: Any) -> Dataset:
    """`data.read`, which also knows the drawn data sets, and says what its check finds."""
    if str(source).startswith(drawn.SCHEME):
        return drawn.dataset(str(source))
    if buckets.url_of(source):
        source = buckets.local_with_neighbours(source)
    if options.get("images"):
        options["images"] = buckets.local(options["images"])
    dataset = data.read(source, **options)
    if findings := data.describe(data.check(dataset) | {"splits": {}}):
        log.info("In %s:\n%s", source, findings)
    return dataset


def read_options(config: Config | None) -> dict[str, Any]:
    """How the config wants any source read."""
    keys = ("classes", "size_mismatch", "skip_unreadable")
    return {key: config["data"][key] for key in keys} if config else {}


def read_data(config: Config) -> Data:
    """Reads and checks the config's sources, and chooses their splits."""
    section = config["data"]
    if not section["sources"]:
        raise UserError(
            "There is nothing to train on. Give a folder of labelled pictures: --data=DIR."
        )
    options = read_options(config) | {"images": section["images"]}
    datasets = [read_source(source, **options) for source in section["sources"]]
    validation = section["validation"] and read_source(section["validation"], **options)
    splits = choose_splits(config, datasets, validation)
    labelled = [_label_only(source, config) for source in section["label_sources"]]
    taxonomy = _taxonomy(config, splits.train, labelled)
    if taxonomy:
        labelled = [hierarchy.on_tree(samples, taxonomy) for samples in labelled]
    return Data(_joined(splits, labelled, taxonomy), datasets[0], taxonomy)


def choose_splits(
    config: Config, datasets: list[Dataset], validation: Dataset | None = None
) -> Splits:
    """The splits that the config asks for."""
    keys = ("train_split", "val_split", "test_split", "holdout")
    names = {key: config["data"][key] for key in keys}
    return data.choose_splits(datasets, validation=validation, seed=config["seed"], **names)


def own_data(config: Config, split: str | None) -> Dataset:
    """The data of a run, with the splits that it used, or with its source's if `split` is one."""
    found = read_data(config)
    splits = found.splits
    used = {"train": splits.train, "val": splits.validation, "test": splits.test}
    if split is None and not (splits.validation or splits.test):
        raise UserError("This run had no validation or test pictures. Name some: --data=DIR.")
    if split is None or used.get(split):
        named = {name: samples for name, samples in used.items() if samples}
        return Dataset(splits.train.classes, named, found.first_source.default_metric)
    return found.first_source


def learnable(config: Config, samples: Samples) -> Samples:
    """The pictures and boxes that the loss sees."""
    section = config["data"]
    samples = samples.keep_boxes(~samples.crowd & (section["difficult"] | ~samples.difficult))
    if section["background"]:
        return samples
    return samples.take((np.diff(samples.offsets) > 0) | (samples.image_labels >= 0))


def _label_only(source: str, config: Config) -> Samples:
    dataset = read_source(source, skip_unreadable=config["data"]["skip_unreadable"])
    _, samples = data.training_split(dataset, None)
    if (samples.image_labels < 0).any():
        raise UserError(
            f"--label-data takes a folder of pictures for each class, and {source} has boxes."
        )
    return samples


def _taxonomy(config: Config, train: Samples, labelled: list[Samples]) -> Taxonomy | None:
    section, family = config["data"], config["model"]["fn"]
    source, node_map = section["tree"], section["map"]
    if (source or labelled) and not components.accepts(family, "tree"):
        raise UserError(f"{family} cannot use --tree or --label-data. Try --config=yolo9000.")
    if not source:
        if node_map:
            raise UserError("data.map names the nodes of a tree. Name the tree too: --tree=FILE.")
        return None
    if source.startswith(drawn.SCHEME):
        return trees.from_nested(drawn.TREE)
    concepts = dict.fromkeys(name for samples in (train, *labelled) for name in samples.classes)
    taxonomy = trees.read_tree(buckets.local_with_neighbours(source), list(concepts))
    return taxonomy.with_map(buckets.local(node_map), train.classes) if node_map else taxonomy


def _joined(splits: Splits, labelled: list[Samples], taxonomy: Taxonomy | None) -> Splits:
    """The splits on the tree, with the label-only pictures among those that train."""
    parts = {"train": splits.train, "validation": splits.validation, "test": splits.test}
    present = {name: samples for name, samples in parts.items() if samples}
    if taxonomy:
        present = {name: hierarchy.on_tree(samples, taxonomy) for name, samples in present.items()}
    description = splits.description
    if labelled:
        train = Samples.concatenate([present["train"], *labelled])
        present = {name: part.with_classes(train.classes) for name, part in present.items()}
        present["train"] = train
        description += f" Training also on {sum(map(len, labelled)):,} pictures with only a label."
    return dataclasses.replace(splits, **present, description=description)
