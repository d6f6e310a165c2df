import shutil
import zipfile

from tests.helpers import ROOT, python


def test_the_wheel_holds_every_module_and_config(tmp_path):
    source = tmp_path / "source"
    for name in ("detect", "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    files = {
        path.relative_to(source).as_posix() for path in source.glob("*/**/*") if path.is_file()
    }

    python("-m", "build", "--wheel", "--no-isolation", f"--outdir={tmp_path}", source)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info" not in name}
    assert shipped == {name.replace("configs/", "detect/configs/") for name in files}
