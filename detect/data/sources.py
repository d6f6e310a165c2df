"""The one way in for any data that a user can name."""

from pathlib import Path
from typing import Any

from detect.common.progress import log
from detect.data import synthetic
from detect.data.ingest.checking import check, describe
from detect.data.ingest.reading import read
from detect.data.samples import Dataset


def open_source(source: str | Path, **options: Any) -> Dataset:
    """Like `read`, but also takes `drawn:` names."""
    if str(source).startswith(synthetic.SCHEME):
        return synthetic.dataset(str(source))
    return read(source, **options)


def read_source(source: str | Path, **options: Any) -> Dataset:
    """Opens a source, and logs what was repaired or noticed."""
    dataset = open_source(source, **options)
    if findings := describe(check(dataset, overlap=False) | {"splits": {}}):
        log.info("In %s:\n%s", source, findings)
    return dataset
