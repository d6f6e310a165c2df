"""Writes one small scene in every format, sharing no code with the readers.

A scene maps each image's stem to its objects, as (class, x1, y1, x2, y2) in continuous pixels.
"""

import json
import zlib

import numpy as np
import pytest
from PIL import Image

from detect.data import read
from detect.errors import UserError

WIDTH, HEIGHT = 80, 50
SCENE = {
    "a": [("cat", 10, 5, 30, 25), ("dog", 40, 10, 70, 45)],
    "b": [("dog", 2, 3, 22, 33)],
    "c": [("cat", 20, 20, 60, 40)],
}
OTHER = {"d": [("dog", 4, 4, 14, 24)], "e": [("cat", 30, 10, 50, 20)]}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def edit(path, old, new):
    text = path.read_bytes().decode()
    assert old in text
    write(path, text.replace(old, new))


def image(path, size=(WIDTH, HEIGHT), orientation=1):
    """Writes noise seeded by the stem, so that images are copies only if their stems agree."""
    rng = np.random.default_rng(zlib.crc32(path.stem.encode()))
    exif = Image.Exif()
    exif[274] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(0, 256, (*size[::-1], 3), np.uint8)).save(path, exif=exif)
    return path


def images(folder, scene):
    for stem in scene:
        image(folder / f"{stem}.jpg")


def classes_of(scene):
    return sorted({name for objects in scene.values() for name, *_ in objects})


def voc_xml(stem, objects):
    body = "".join(
        f"<object><name>{name}</name><difficult>0</difficult><bndbox><xmin>{x1 + 1}</xmin>"
        f"<ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2 in objects
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation>\n<filename>{stem}.jpg</filename>{size}\n{body}</annotation>\n"


def voc(folder, scene=SCENE):
    images(folder, scene)
    for stem, objects in scene.items():
        write(folder / f"{stem}.xml", voc_xml(stem, objects))
    return folder


def devkit(folder, **splits):
    for split, scene in splits.items():
        images(folder / "JPEGImages", scene)
        write(folder / f"ImageSets/Main/{split}.txt", "".join(f"{stem}\n" for stem in scene))
        for stem, objects in scene.items():
            write(folder / f"Annotations/{stem}.xml", voc_xml(stem, objects))
    return folder


def coco_document(scene=SCENE):
    names = classes_of(scene)
    rows = [(n, *item) for n, objects in enumerate(scene.values(), 1) for item in objects]
    return {
        "images": [
            {"id": n, "file_name": f"{stem}.jpg", "width": WIDTH, "height": HEIGHT}
            for n, stem in enumerate(scene, 1)
        ],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names, 1)],
        "annotations": [
            {
                "id": n,
                "image_id": image,
                "category_id": names.index(name) + 1,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            for n, (image, name, x1, y1, x2, y2) in enumerate(rows, 1)
        ],
    }


def coco(folder, scene=SCENE, document=None):
    images(folder, scene)
    text = json.dumps(document or coco_document(scene), indent=1, ensure_ascii=False)
    write(folder / "_annotations.coco.json", text)
    return folder


def yolo_labels(folder, scene=SCENE, names=("cat", "dog")):
    for stem, objects in scene.items():
        rows = (
            f"{names.index(name)} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} "
            f"{(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
            for name, x1, y1, x2, y2 in objects
        )
        write(folder / f"{stem}.txt", "".join(rows))


def yolo(folder, scene=SCENE):
    images(folder, scene)
    yolo_labels(folder, scene, classes_of(scene))
    write(folder / "_darknet.labels", "\n".join(classes_of(scene)))
    return folder


def csv(folder, scene=SCENE):
    images(folder, scene)
    rows = [
        f"{stem}.jpg,{WIDTH},{HEIGHT},{','.join(map(str, item))}\n"
        for stem, objects in scene.items()
        for item in objects or [[""] * 5]
    ]
    header = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    write(folder / "_annotations.csv", header + "".join(rows))
    return folder


def cvat(folder, scene=SCENE):
    images(folder, scene)
    labels = "".join(f"<label><name>{name}</name></label>" for name in classes_of(scene))
    text = f"<annotations>\n<meta><task><labels>{labels}</labels></task></meta>\n"
    for stem, objects in scene.items():
        text += f'<image name="{stem}.jpg" width="{WIDTH}" height="{HEIGHT}">\n'
        for name, x1, y1, x2, y2 in objects:
            text += f'<box label="{name}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>\n'
        text += "</image>\n"
    write(folder / "annotations.xml", text + "</annotations>\n")
    return folder


def labelme(folder, scene=SCENE):
    images(folder, scene)
    for stem, objects in scene.items():
        shapes = [
            {"label": name, "points": [[x1, y1], [x2, y2]], "shape_type": "rectangle"}
            for name, x1, y1, x2, y2 in objects
        ]
        size = {"imageWidth": WIDTH, "imageHeight": HEIGHT}
        document = {"shapes": shapes, "imagePath": f"{stem}.jpg", **size}
        write(folder / f"{stem}.json", json.dumps(document, indent=1, ensure_ascii=False))
    return folder


def labelstudio_region(name, x1, y1, x2, y2):
    """Returns a rectangle as Label Studio stores it, in percent."""
    x, y, width, height = x1 / WIDTH, y1 / HEIGHT, (x2 - x1) / WIDTH, (y2 - y1) / HEIGHT
    value = {"x": 100 * x, "y": 100 * y, "width": 100 * width, "height": 100 * height}
    value |= {"rotation": 0, "rectanglelabels": [name]}
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    return {"id": f"r{x1}", "type": "rectanglelabels", "value": value, **size}


def labelstudio_tasks(scene=SCENE):
    return [
        {
            "id": n,
            "data": {"image": f"/data/upload/3/0fe4a91c-{stem}.jpg"},
            "annotations": [{"result": [labelstudio_region(*item) for item in objects]}],
        }
        for n, (stem, objects) in enumerate(scene.items(), 1)
    ]


def labelstudio(folder, scene=SCENE, tasks=None):
    images(folder, scene)
    write(folder / "project-3.json", json.dumps(tasks or labelstudio_tasks(scene), indent=1))
    return folder


def createml(folder, scene=SCENE):
    images(folder, scene)
    document = []
    for stem, objects in scene.items():
        items = []
        for name, x1, y1, x2, y2 in objects:
            box = {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1}
            items.append({"label": name, "coordinates": box})
        document.append({"image": f"{stem}.jpg", "annotations": items})
    write(folder / "_annotations.createml.json", json.dumps(document, indent=1))
    return folder


def imagefolder(folder, scene=SCENE):
    images(folder, scene)
    lines = []
    for stem, objects in scene.items():
        boxes = [[x1, y1, x2 - x1, y2 - y1] for _, x1, y1, x2, y2 in objects]
        fields = {"bbox": boxes, "categories": [name for name, *_ in objects]}
        lines.append(json.dumps({"file_name": f"{stem}.jpg", "objects": fields}) + "\n")
    write(folder / "metadata.jsonl", "".join(lines))
    return folder


def retinanet(folder, scene=SCENE):
    images(folder, scene)
    rows = [
        f"{stem}.jpg,{','.join(map(str, box))},{name}\n"
        for stem, objects in scene.items()
        for name, *box in objects or [[""] * 5]
    ]
    write(folder / "_annotations.csv", "".join(rows))
    return folder


def kitti_labels(folder, scene=SCENE):
    for stem, objects in scene.items():
        rows = (
            f"{name} 0.00 0 -1.57 {x1} {y1} {x2} {y2} 1.6 1.7 4.1 2.9 1.5 8.3 -1.2\n"
            for name, x1, y1, x2, y2 in objects
        )
        write(folder / f"{stem}.txt", "".join(rows))


def kitti(folder, scene=SCENE):
    images(folder, scene)
    kitti_labels(folder, scene)
    return folder


def dota(folder, scene=SCENE):
    images(folder, scene)
    for stem, objects in scene.items():
        rows = (f"{a} {b} {c} {b} {c} {d} {a} {d} {name} 0\n" for name, a, b, c, d in objects)
        write(folder / f"{stem}.txt", "".join(rows))
    return folder


FORMATS = [voc, coco, yolo, csv, cvat, labelme]
MORE_FORMATS = [labelstudio, createml, imagefolder, retinanet, kitti, dota]
WITH_SIZES = [voc, coco, csv, cvat, labelme]
ONE_FILE_PER_IMAGE = [voc, yolo, labelme]


def label_files(folder):
    return sorted(path for path in folder.iterdir() if path.suffix != ".jpg")


def scene_of(samples):
    """Converts samples back to a scene."""
    stems = [path.stem for path in samples.pictures] if samples.pictures else samples.ids
    return {
        stem: [
            (samples.classes[samples.labels[k]], *samples.boxes[k].round(6).tolist())
            for k in range(*samples.offsets[row : row + 2])
        ]
        for row, stem in enumerate(stems)
    }


def scenes_of(dataset):
    return {name: scene_of(samples) for name, samples in dataset.splits.items()}


def expect(source, scene=SCENE, *, repairs=None, notes=None, **options):
    """Asserts that an unsplit source reads as `scene`, with exactly these findings."""
    dataset = read(source, **options)
    assert scenes_of(dataset) == {"all": scene}
    assert dataset.findings.repairs == (repairs or {})
    assert dataset.findings.notes == (notes or {})
    return dataset


def refused(source, *fragments, **options):
    """Asserts that a source is refused with a message that holds every fragment."""
    with pytest.raises(UserError) as caught:
        read(source, **options)
    for fragment in fragments:
        assert str(fragment) in str(caught.value)
    return str(caught.value)
