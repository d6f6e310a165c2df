import gzip

import pytest

from detect.data import read
from tests.data import make
from tests.data.make import expect, refused

HEADER = "filename,class,xmin,ymin,xmax,ymax\n"
SCENE = {"a": [("cat, big", 10.5, 5, 30, 25)], "b": []}


def table(folder, text, name="boxes.csv"):
    make.images(folder, SCENE)
    return make.write(folder / name, text)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + 'a.jpg,"cat, big",10.5,5,30,25\nb.jpg,,,,,\n,,,,,\n',
        HEADER + 'a.jpg, "cat, big", "10,5", 5, 30, 25\n' + HEADER + "b.jpg,cat,,,,\n",
        "Y Max;X Max;Y Min;X Min;Label;Image;\n25;30;5;10,5;cat, big;a;\n;;;;;b;\n",
        'Boxes, June\n\n"image_path"\tclass\tx1\ty1\tx2\ty2\n'
        "a.jpg\tcat, big\t10.5\t5\t30\t25\nb\t\t\t\t\t",
        'ImageID,LabelName,XMin,XMax,YMin,YMax\na,"cat, big",0.13125,0.375,0.1,0.5\nb,,,,,\n',
        'a.jpg,10.5,5,30,25,"cat, big"\nb.jpg,,,,,\n',
        "sep=;\nJune;;\n\nb.jpg;;;;;;;\na.jpg;80;50;cat, big;10,5;5;30;25\n",
        'a.jpg,10.5,5,30,25,"cat, big",80,50\nb.jpg,,,,,,80,50\n',
        HEADER + 'a.jpg,"cat, big",10.500,5.000,30.000,25.000\nb.jpg,,,,,\n',
        'image,label,x1,y1,x2,y2,x3,y3,x4,y4\na,"cat, big",12,5,30,8,28,25,10.5,22\nb,,,,,,,,,\n',
    ],
)
def test_ordinary_ways_to_save_a_table(text, tmp_path):
    assert make.scenes_of(read(table(tmp_path, text))) == {"all": SCENE}


def test_gzip(tmp_path):
    [path] = make.label_files(make.csv(tmp_path))
    (tmp_path / "boxes.csv.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()
    expect(tmp_path)


def test_columns_of_flags_and_splits(tmp_path):
    header = HEADER.strip() + ",difficult,IsGroupOf,split\n"
    path = table(tmp_path, header + "a,x,1,2,3,4,TRUE,0,Train\nb,x,1,2,3,4,,1,val\n")
    train, val = read(path).splits.values()
    assert (train.ids, train.difficult.tolist(), train.crowd.tolist()) == (["a"], [True], [False])
    assert (val.ids, val.difficult.tolist(), val.crowd.tolist()) == (["b"], [False], [True])


@pytest.mark.parametrize(
    ("text", "causes"),
    [
        ("cat,a.jpg,1,2,3,4\n", ["line 1", "no header", "xmin (or x1, left)"]),
        ("a.jpg,n/a,2,3,4,cat\na.jpg,1,2,3,4,cat\n", ["line 1: xmin is 'n/a'"]),
        ("a.jpg,1,2,3,4,5\n", ["no header", "not plainly in the order"]),
        ("a.jpg,1,2,3,4,cat\na.jpg,1,2,3,4\n", ["line 2: 5 cells"]),
        (HEADER + "a.jpg,cat,1.010,5,1.020,9\n", ["line 2: xmin is 1.010", "thousands"]),
        (HEADER.replace(",", "\t") + "a.jpg\tx\t5\t5\t1,020\t9\n", ["xmax is 1,020", "thousands"]),
        ("filename,class,x,y,w,h\na.jpg,cat,1,2,3,4\n", ["no header", "filename (or"]),
        (HEADER + "\na.jpg,cat,1,2,3\n", ["line 3: 5 cells", "xmin (or x1, left)"]),
        (HEADER + "a.jpg,cat,1,5,2,3,4\n", ["line 2: 7 cells"]),
        (HEADER + "a.jpg,cat,1,2,,4\n", ["line 2: xmax is missing"]),
        (HEADER + "a.jpg,,1,2,3,4\n", ["line 2: the class is missing"]),
        (HEADER + ",cat,1,2,3,4\n", ["line 2: the filename is missing"]),
        (HEADER + 'a.jpg,cat,1,2,"1,234",4\n', ["xmax is 1,234", "thousands"]),
        (HEADER.replace(",", ";") + "a.jpg;cat;1,5;2;1.234;4\n", ["xmax is 1.234", "thousands"]),
        ("width,height," + HEADER + "8,9,a,x,1,2,3,4\n7,9,a,x,1,2,3,5\n", ["line 3: width"]),
    ],
)
def test_ambiguous_tables_are_refused(text, causes, tmp_path):
    table(tmp_path, text)
    refused(tmp_path, "boxes.csv", *causes)


def test_tables_named_for_splits(tmp_path):
    table(tmp_path, HEADER + "a.jpg,cat,1,2,3,4\n", "train_labels.csv")
    table(tmp_path, HEADER + "b.jpg,cat,1,2,3,4\n", "val_labels.csv")
    assert {name: s.ids for name, s in read(tmp_path).splits.items()} == {
        "train": ["a"],
        "val": ["b"],
    }
    table(tmp_path, "b.jpg,cat,1,2,3,4\n", "val_labels.csv")
    assert read(tmp_path).splits["val"].ids == ["b"]
    table(tmp_path, "cat,b.jpg,1,2,3,4\n", "val_labels.csv")
    refused(tmp_path, "val_labels.csv", "no header")


@pytest.mark.parametrize("row", ["a.jpg,10,5,30,25,7\n", "a.jpg,7,20,5,30,25\n"])
def test_without_a_header_a_number_for_a_class_is_where_it_leaves_the_corners_in_order(
    row, tmp_path
):
    [(name, *box)] = make.scene_of(read(table(tmp_path, row)).splits["all"])["a"]
    assert (name, box[1:]) == ("7", [5, 30, 25])


def test_part_of_open_images_with_the_tables_of_whole_splits(tmp_path):
    header = "ImageID,Source,LabelName,Confidence"
    for split, stems in {"train": "abcde", "validation": "fg"}.items():
        rows = "".join(f"{stem},xclick,/m/{stem},1,0.125,0.375,0.1,0.5\n" for stem in stems)
        boxes = f"{header},XMin,XMax,YMin,YMax\n{rows}"
        make.write(tmp_path / f"{split}-annotations-bbox.csv", boxes)
        make.write(tmp_path / f"{split}-annotations-imagelabels.csv", f"{header}\nb,hand,/m/b,1\n")
    refused(tmp_path, "5 of the 5 in the split train")
    make.image(tmp_path / "train/b.jpg")
    dataset = read(tmp_path)
    assert make.scenes_of(dataset) == {"train": {"b": [("/m/b", 10, 5, 30, 25)]}}
    assert dataset.classes == ("/m/b",)
    assert dataset.findings.counts == {"missing_picture": 6, "ignored_file": 2}
