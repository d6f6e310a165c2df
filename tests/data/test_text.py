"""Text as Excel and Notepad save it."""

import codecs

import pytest

from detect.data import describe, inspect, read
from detect.data.parsing import read_text
from tests.data import make
from tests.data.make import SCENE, expect

WORDS = {
    "utf-16": ["crêpe", "猫"],
    "cp1252": ["Käfer", "crème brûlée"],
    "cp1251": ["кошка", "собака"],
    "cp1250": ["kočka", "člověk"],
    "gbk": ["安全帽", "没有戴安全帽的行人"],
    "cp932": ["横断歩道の歩行者", "トラック"],
}


@pytest.mark.parametrize("write", [make.csv, make.retinanet, make.yolo])
@pytest.mark.parametrize("encoding", WORDS)
def test_tables_and_lists_in_utf_16_or_a_code_page(write, encoding, tmp_path):
    first, second = WORDS[encoding]
    scene = {first: [(first, 1, 2, 11, 12)], second: [(second, 3, 4, 13, 14)]}
    for path in make.label_files(write(tmp_path, scene)):
        path.write_bytes(path.read_bytes().decode().replace("\n", "\r\n").encode(encoding))
    assert make.scenes_of(read(tmp_path)) == {"all": scene}
    assert "(read as " in describe(inspect(tmp_path))


def test_the_report_names_each_file_once_with_its_encoding(tmp_path):
    make.yolo(tmp_path / "train")
    (tmp_path / "data.yaml").write_bytes("train: train\nnames: [cat, dog]\n".encode("utf-16"))
    findings = read(tmp_path).findings
    assert findings.counts == {"other_encoding": 1}
    assert findings.examples["other_encoding"] == [f"{tmp_path / 'data.yaml'} (read as utf-16le)"]


@pytest.mark.parametrize("text", ["é", "猫", "ü\n", "Ã©", "0", "a+b-c", "~{x~}", "GIF89a", "x\x1a"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_valid_utf_8_is_never_taken_for_anything_else(text, encoding, tmp_path):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.txt") == text


@pytest.mark.parametrize("content", [b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE])
def test_an_empty_label_as_notepad_saves_it(content, tmp_path, caplog):
    (make.yolo(tmp_path) / "b.txt").write_bytes(content)
    expect(tmp_path, {**SCENE, "b": []}, notes={"empty_labels": 1})
    assert not caplog.records
