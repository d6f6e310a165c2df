"""What users call from Python. The commands are thin layers over these."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from detect import assemble, buckets, components, hierarchy, settings, training
from detect import data as datasets
from detect.buckets import Location
from detect.detector import Detector, load
from detect.engine import allocator, devices, hosts, startup
from detect.errors import UserError
from detect.evaluation import Evaluator
from detect.inference import Pipeline
from detect.models import store
from detect.progress import log
from detect.runs import RunDirectory


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished training run.

    Attributes:
        workdir: Its directory.
        config: Its config, with every automatic choice resolved.
        scores: Those of its model on the test split or, without one, on validation. The key
            `split` says which.
    """

    workdir: Path
    config: dict[str, Any] = dataclasses.field(repr=False)
    scores: dict[str, Any]

    def load(self) -> Detector:
        """Its model."""
        return load(self.workdir, trust=set(components.named_in(self.config)))


def train(
    config: Any,
    *,
    workdir: Location,
    data: Location | Sequence[Location] | None = None,
    val_data: Location | None = None,
    images: Location | None = None,
    init: Location | None = None,
    label_data: Location | Sequence[Location] | None = None,
    tree: Location | None = None,
    overrides: Mapping[str, Any] | None = None,
    distributed: bool = False,
) -> Run:
    """Trains a model, or resumes the run in `workdir`.

    Args:
        config: A shipped name, the path of a config file, or a `ConfigDict`.
        workdir: Where logs, checkpoints and the model go.
        data: One source of labelled pictures, or several.
        val_data: A source to validate on, in place of a split of `data`.
        images: The folder of the pictures, if they lie apart from their annotations.
        init: A model to start from.
        label_data: For YOLO9000, sources of pictures that have a label and no boxes.
        tree: For YOLO9000, the file of the classes' hierarchy.
        overrides: Config values by dotted key, such as `{"train.steps": 500}`.
        distributed: Whether to look for the other hosts of a TPU pod or a Slurm job.
    """
    given = {
        "data.sources": _listed(data),
        "data.label_sources": _listed(label_data),
        "data.tree": tree,
        "data.validation": val_data,
        "data.images": images,
        "init": init,
    }
    given = {key: value for key, value in given.items() if value}
    requested = _with_absolute_paths(settings.load(config, given | dict(overrides or {})))
    startup.start(distributed=distributed, deterministic=requested["train"]["deterministic"])
    run = RunDirectory(workdir)
    try:
        with allocator.keeping_freed_memory():
            return Run(run.location, *training.train(requested, run))
    finally:
        devices.forget_programs()


def evaluate(
    model: Location,
    data: Location | None = None,
    *,
    images: Location | None = None,
    split: str | None = None,
    metric: str | None = None,
    image_size: int | Sequence[int] | None = None,
    trust: Collection[str] = (),
    node_map: Location | None = None,
    save_detections: Location | None = None,
) -> dict[str, Any]:
    """Scores a model on a split: by default test, else validation, else the only one.

    A run directory knows its own data, metric and evaluation size, which are then the defaults.
    For a model with a tree, `node_map` is darknet's .map file for the data's classes.
    `save_detections` names a .json file for COCO's results format, or a folder for VOC's.
    """
    startup.start()
    folder = buckets.local(model, without="checkpoints")
    stored, config = store.load_whole(folder, trust), RunDirectory(folder).config()
    if config:
        metric = metric or config["eval"]["metric"]
        image_size = image_size or config["eval"]["image_size"]
    if data is not None:
        dataset = assemble.read_source(
            os.fspath(data), images=images, **assemble.read_options(config)
        )
    elif config:
        dataset = assemble.own_data(config, split)
    else:
        raise UserError(f"{model} does not say what it was trained on. Name the data: --data=DIR.")
    name, samples = datasets.evaluation_split(dataset, split)
    if taxonomy := hierarchy.taxonomy_of(stored.spec):
        if node_map:
            taxonomy = taxonomy.with_map(buckets.local(node_map), samples.classes)
        samples = hierarchy.on_tree(samples, taxonomy)
    samples = samples.with_classes(stored.spec["classes"])
    if stored.spec["fn"] == "detect.models:classifier":
        metric = "top1"

    with allocator.keeping_freed_memory():
        dtype = devices.compute_dtype(config["train"]["precision"] if config else "auto")
        devices.announce(dtype)
        log.info("Scoring %s (%d pictures).", name, len(samples))
        evaluator = Evaluator(
            Pipeline.of(stored.spec, dtype, image_size), metric or dataset.default_metric
        )
        scores, results = evaluator.score(samples, stored.params, stored.stats)
    if save_detections is not None and hosts.is_leader():
        path = Path(save_detections)
        datasets.write_detections(
            path, results, samples, "coco" if path.suffix == ".json" else "voc"
        )
    return scores | {"split": name}


def _listed(sources: Location | Sequence[Location] | None) -> Sequence[Location] | None:
    return [sources] if isinstance(sources, str | os.PathLike) else sources


def _with_absolute_paths(config: settings.Config) -> settings.Config:
    """A run can then be resumed and scored from any folder."""

    def absolute(location: str | None) -> str | None:
        return str(Path(location).resolve()) if location and os.path.lexists(location) else location

    section = config["data"]
    section |= {key: [*map(absolute, section[key])] for key in ("sources", "label_sources")}
    section |= {key: absolute(section[key]) for key in ("validation", "images", "tree", "map")}
    config["init"] = absolute(config["init"])
    return config
