import shutil

from tests.helpers import cli_json, python, run_cli
from tests.report.pages import headlines, read_page, rows, sections


def test_the_page_agrees_with_the_check(photos, tmp_path):
    report = cli_json("check", photos, "--config=demo", f"--report={tmp_path / 'data.html'}")
    page, splits = read_page(tmp_path / "data.html"), report["splits"]
    assert sections(page) == {
        "findings",
        "splits",
        "classes",
        "fit",
        "sizes-and-positions",
        "examples",
    }
    assert {row[0]: row[1:] for row in rows(page, "classes")} == {
        name: [str(split["boxes_per_class"][name]) for split in splits.values()]
        for name in report["classes"]
    }
    assert len(page.xpath("//*[@class='scene']")) == 8 + 5 + 3
    totals = [
        sum(map(int, chart.xpath(".//rect/title/text()"))) for chart in page.find_class("chart")
    ]
    boxes = splits["train"]["boxes"]
    assert totals == [boxes, boxes, 12, boxes, boxes, 12]


def test_refused_data_still_gets_its_page(photos, tmp_path):
    broken = shutil.copytree(photos, tmp_path / "broken")
    (broken / "JPEGImages/val_0000.jpg").write_bytes(b"")
    for source, culprit in ((broken, "val_0000.jpg"), (tmp_path / "absent", "no such folder")):
        assert run_cli("check", source, f"--report={tmp_path / 'data.html'}")[0] == 2
        page = read_page(tmp_path / "data.html")
        assert headlines(page)["refusals"] == "1" and culprit in page.xpath("//pre/text()")[0]


def test_class_folders(photos, tmp_path):
    for name, split in (("cat", "val"), ("dog", "test")):
        (tmp_path / "data" / name).mkdir(parents=True)
        for image in (photos / "JPEGImages").glob(f"{split}*"):
            shutil.copy(image, tmp_path / "data" / name)
    cli_json("check", tmp_path / "data", f"--report={tmp_path / 'data.html'}")
    assert rows(read_page(tmp_path / "data.html"), "classes") == [["dog", "3"], ["cat", "5"]]


def test_checking_needs_no_jax():
    assert "jax" not in python("-c", "import sys, detect.cli.check; print(*sys.modules)").split()
