"""Every test runs on the CPU, and the reference data sets come through two fixtures."""

import asyncio
import contextlib
import os
import tarfile
import types
from pathlib import Path

import platformdirs
import pytest

from tests import compilation

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["DETECT_CPU_FLOAT32"] = "1"  # Oracles are compared in float32, on any processor.
compilation.make_quick()

ROOT = Path(__file__).parents[1]


def unavailable(reason):
    """Skips a test that lacks its data, except in CI, where a skip would hide it."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(autouse=True)
def compiling(request):
    """Tests that train in earnest are marked optimised."""
    marked = request.node.get_closest_marker("optimised")
    with compilation.optimised() if marked else contextlib.nullcontext():
        yield


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data with known answers."""
    folder = Path(os.environ.get("DETECT_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        unavailable(f"No reference data at {folder}; set DETECT_TEST_DATA.")
    return folder


@pytest.fixture(scope="session")
def unpacked(reference_data, tmp_path_factory):
    """`unpacked("bccd")` is the folder that bccd.tar.gz holds. Tests must not change it."""
    root = tmp_path_factory.mktemp("reference")

    def unpack(name):
        if not (root / name).exists():
            with tarfile.open(reference_data / f"{name}.tar.gz") as archive:
                archive.extractall(root, filter="data")
        return root / name

    return unpack


@pytest.fixture(scope="session")
def from_hub():
    """`from_hub("timm/NAME")` is the path of that model's weights."""
    from detect.errors import UserError
    from detect.interop import hub

    def fetch(repository):
        try:
            return hub.weights(repository)
        except UserError as error:
            unavailable(str(error))

    return fetch


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A small VOC folder of drawn shapes, with an awkward name. Tests must not change it."""
    from tests.helpers import write_voc

    folder = tmp_path_factory.mktemp("data") / "photos [v2]"
    return write_voc(folder, {"train": 12, "val": 5, "test": 3})


@pytest.fixture(scope="session")
def demo_model(tmp_path_factory):
    """A model that `detect demo` trained, which is kept in float16. Tests must not change it."""
    import jax
    import numpy as np

    from detect.models import store

    saved, folder = store.load(ROOT / "tests" / "demo_model"), tmp_path_factory.mktemp("demo")
    store.save(folder, saved.spec, *jax.tree.map(np.float32, saved.weights))
    return folder


@pytest.fixture(scope="session")
def class_folders(tmp_path_factory):
    """A folder of images for each of three drawn shapes. Tests must not change it."""
    from detect.data import synthetic

    root = tmp_path_factory.mktemp("classes")
    for name in synthetic.CLASSES[:3]:
        (root / name).mkdir()
        for image in synthetic.draw_samples(name, 4, [name], max_shapes=1).pictures:
            (root / name / str(image)).write_bytes(image.read_bytes())
    return root


@pytest.fixture
def bucket(monkeypatch):
    """An empty emulator, which every gs:// address leads to. Every wait is a thirtieth as long."""
    import gcsfs.retry

    from detect.common import gcs, lease
    from tests.cluster.bucket import Bucket, serving

    hurried = types.SimpleNamespace(sleep=lambda seconds: asyncio.sleep(seconds / 30))
    monkeypatch.setattr(gcsfs.retry, "asyncio", hurried)
    for module, name in [
        (gcs, "PATIENCE"),
        (gcs, "SECONDS_BETWEEN_TRIES"),
        (lease, "SECONDS_BETWEEN_RENEWALS"),
    ]:
        monkeypatch.setattr(module, name, getattr(module, name) / 30)
    with serving(emulator := Bucket(seconds_between_writes=1 / 30)) as environment:
        for variable in environment.items():
            monkeypatch.setenv(*variable)
        yield emulator


@pytest.fixture
def new_machine(monkeypatch, tmp_path_factory):
    """Each call leaves the local disk behind."""

    def move():
        disk = tmp_path_factory.mktemp("disk")
        monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: disk)

    move()
    return move
