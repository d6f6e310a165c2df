import pytest

from detect import UserError
from detect.data.trees import from_hypernyms, read_tree


def parents_by_name(tree):
    return {
        name: tree.names[p] if p >= 0 else None
        for name, p in zip(tree.names, tree.parents, strict=True)
    }


def write(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "animal:\n  - no\n  - hot dog: [007]\nkärry:\n"),
        ("a.YML", "\ufeff- animal: {no: , hot dog: 007}\r\n- kärry\r\n"),
        ("a.tree", "\ufeffanimal -1\r\nno 0\r\n\r\n007 4\r\nkärry -1 \r\nhot dog\t0\r\n"),
        ("a.txt", "animal no\nanimal\thot dog\nhot dog\t007\nkärry unused\n"),
    ],
)
def test_every_form_gives_the_same_tree(tmp_path, name, text):
    tree = read_tree(write(tmp_path, name, text), concepts=["no", "007", "kärry"])
    expected = {
        "animal": None,
        "kärry": None,
        "no": "animal",
        "hot dog": "animal",
        "007": "hot dog",
    }
    assert parents_by_name(tree) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tree", "top -1\nhen 2\negg 1\n", "cycle: .*hen"),
        ("a.tree", "top -1\norphan 7\n", "line 2, 'orphan 7', has no known parent"),
        ("a.yaml", "pet: [cat]\nwild: [cat]\n", "'cat' is in the tree more than once"),
        ("a.yaml", "pet: [cat]\npet: [dog]\n", "'pet' is in the tree more than once"),
        ("a.yaml", "pet: [cat\n", "a.yaml"),
        ("a.yaml", "", "no nodes"),
        ("a.txt", "hen egg\negg hen\nhen cat\n", "cycle"),
        ("a.txt", "pet dog\n", "lacks 'cat'"),
    ],
)
def test_refusals_name_the_cause(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        read_tree(write(tmp_path, name, text), concepts=["cat"])


def test_a_concept_takes_the_path_that_adds_the_fewest_edges():
    graph = {
        "dog": ["pet", "canine"],
        "pet": ["thing"],
        "canine": ["mammal"],
        "mammal": ["thing"],
        "wolf": ["canine"],
    }
    assert parents_by_name(from_hypernyms(graph, ["dog"]))["dog"] == "pet"
    with_wolf = parents_by_name(from_hypernyms(graph, ["dog", "wolf"]))
    assert with_wolf["dog"] == "canine" and "pet" not in with_wolf


def test_darknets_names_ids_and_maps(reference_data):
    folder = reference_data / "darknet/data"
    coco = (folder / "coco.names").read_text("utf-8").splitlines()
    tree = read_tree(folder / "9k.tree").with_map(folder / "coco9k.map", coco)
    assert len(set(tree.names)) == 9418
    assert tree.nodes_of(["person", "bicycle", "n00002452", "CAR"]) == [5177, 3768, 0, 3802]
    with pytest.raises(UserError, match="no node for 'flying saucepan'"):
        tree.nodes_of(["person", "flying saucepan"])
    with pytest.raises(UserError, match="200 lines, but the data has 80"):
        tree.with_map(folder / "inet9k.map", coco)
