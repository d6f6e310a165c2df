import importlib.util
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.helpers import ROOT, python


@pytest.fixture
def source(tmp_path):
    """A fresh clone."""
    source = tmp_path / "source"
    for name in ("detect", "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    return source


def test_a_script_in_a_clone_finds_that_clones_configs(source):
    """There Python imports the clone's own package, and not the one that pip has installed."""
    script = source / "script.py"
    script.write_text("from detect import configs; print(configs.__file__)", "utf-8")
    assert Path(python(script).strip()).samefile(source / "configs/__init__.py")


def test_nothing_else_in_a_clone_passes_for_part_of_the_package():
    assert importlib.util.find_spec("detect.configs.demo")
    assert not any(importlib.util.find_spec(f"detect.{name}") for name in ("tests", "experiments"))


def test_the_wheel_holds_every_module_and_config(source, tmp_path):
    files = {
        path.relative_to(source).as_posix() for path in source.glob("*/**/*") if path.is_file()
    }

    python("-m", "build", "--wheel", "--no-isolation", f"--outdir={tmp_path}", source)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info" not in name}
    assert shipped == {name.replace("configs/", "detect/configs/") for name in files}
