import io
import json
import shutil
import tracemalloc

import cv2
import jax
import numpy as np
import pytest
from PIL import ExifTags, Image

import detect
from detect import data, ops
from detect.common.concurrency import prefetch_map
from detect.data import decode, synthetic, videos
from detect.engine import devices
from tests.helpers import TINY, cli_json, flags, python, refusal, run_cli


@pytest.fixture(scope="module")
def detector(demo_model):
    return detect.load(demo_model)


@pytest.fixture
def inputs(photos, tmp_path):
    """Images with awkward names: two alike, one stored on its side, and one of nothing."""
    folder = tmp_path / "in"
    names = ["a/same.jpg", "b/SAME.jpg", "classes.jpg", "same.drawn.jpg", "猫 [1].JPG"]
    for index, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photos / f"JPEGImages/val_000{index}.jpg", folder / name)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright = Image.open(photos / "JPEGImages/test_0000.jpg").resize((200, 140))
    upright.rotate(90, expand=True).save(folder / "turned.jpg", exif=exif)
    Image.new("RGB", (50, 40), "grey").save(folder / "blank.png")
    return folder


@pytest.fixture
def clip(tmp_path):
    """A video of three drawn scenes."""
    path = tmp_path / "clip 100%d.mp4"
    with videos.writing(path, 12.0) as add:
        for image in synthetic.draw_samples("clip", 3).pictures:
            add(np.asarray(Image.fromarray(decode(image)).resize((256, 192))))
    return path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def names_in(folder):
    return {path.name for path in folder.glob("[!.]*")}


def test_boxes_are_in_the_pixels_of_an_image_of_any_size(detector):
    truth = synthetic.draw_samples("unseen", 1, max_shapes=1)
    image = Image.fromarray(decode(truth.pictures[0])).resize((1500, 900))
    found = detector(image, threshold=0.5)
    scale = np.tile(np.divide(image.size, truth.sizes[0, ::-1]), 2)
    assert found.labels == [truth.classes[truth.labels[0]]]
    assert ops.iou(found.boxes, truth.boxes * scale).item() > 0.7
    assert found.draw().size == image.size and found.draw().tobytes() != image.tobytes()


def test_paths_arrays_and_images_agree(detector, photos):
    path = photos / "JPEGImages/val_0000.jpg"
    results = detector([path, str(path), decode(path), Image.open(path)])
    assert len(results[0]) and all(found.records() == results[0].records() for found in results)
    assert detector([]) == []


def test_new_sizes_and_thresholds_compile_nothing(detector, caplog):
    detector(np.zeros((300, 300, 3), np.uint8), tile=True)
    with jax.log_compiles():
        for size, threshold in (((1, 1), 0.1), ((37, 901), 0.5), ((640, 480), 0.9)):
            for tile in (False, True):
                assert detector(np.zeros(size, np.uint8), threshold, tile=tile).size == size
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text


def test_a_result_shows_itself(detector):
    truth = synthetic.draw_samples("unseen", 1, max_shapes=1)
    found = detector(Image.fromarray(decode(truth.pictures[0])).resize((1800, 1200)), 0.5)
    assert repr(found) == f"Prediction({found.labels[0]} {found.scores[0]:.2f}, in 1800 x 1200)"
    shown = Image.open(io.BytesIO(found._repr_png_()))
    assert shown.size == (900, 600) and shown.tobytes() == found.draw(at_most=900).tobytes()
    nothing = detector(np.zeros((20, 40)), 1.0)
    assert repr(nothing) == "Prediction(nothing, in 40 x 20)"
    assert Image.open(io.BytesIO(nothing._repr_png_())).size == (400, 200)


def test_batches_give_what_single_images_do(detector, monkeypatch):
    images = list(synthetic.draw_samples("batches", 35).pictures)
    singly = detector(images)
    monkeypatch.setattr(devices, "is_accelerator", lambda: True)
    batched = list(detector.stream([*images[:3], b"broken", *images[3:]]))
    assert isinstance(batched.pop(3), detect.UserError)
    for one, other in zip(singly, batched, strict=True):
        assert one.labels == other.labels
        np.testing.assert_allclose(one.boxes, other.boxes, atol=0.01)


def test_tiles_find_small_objects_once_each(demo_model, detector, tmp_path):
    truth, mosaic = synthetic.draw_samples("mosaic", 20, max_shapes=1), Image.new("RGB", (500, 400))
    for row, image in enumerate(truth.pictures):
        scene = Image.fromarray(decode(image)).resize((100, 100))
        mosaic.paste(scene, (row % 5 * 100, row // 5 * 100))
    origins = np.column_stack([np.arange(20) % 5, np.arange(20) // 5] * 2)
    boxes = 100 * (truth.boxes / np.tile(truth.sizes[:, ::-1], 2) + origins)
    mosaic.save(tmp_path / "mosaic.png")

    records = cli_json("predict", demo_model, tmp_path / "mosaic.png", "--tile", "--threshold=0.7")
    matches = np.asarray(ops.iou(np.array([record["box"] for record in records]), boxes)) > 0.5
    assert matches.any(axis=0).sum() >= 18 and len(records) <= 22
    assert len(detector(mosaic, 0.7)) < 5


def test_the_tiles_of_an_image_are_never_all_in_memory(detector, monkeypatch):
    monkeypatch.setattr(prefetch_map, "__kwdefaults__", {"workers": 2, "depth": 4})
    image = np.zeros((1500, 1500, 3), np.uint8)
    detector(image, tile=True)
    tracemalloc.start()
    detector(image, tile=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < image.nbytes


def test_predict_goes_on_past_broken_files(demo_model, inputs):
    (inputs / "broken.jpg").write_bytes(b"")
    (inputs / "broken.mp4").write_bytes(b"no video")
    status, out, err = run_cli("predict", demo_model, inputs, inputs / "a/../a/same.jpg", "--json")
    assert status == 2 and "broken.jpg" in err and "broken.mp4" in err
    records = json.loads(out)
    assert len({record["image"] for record in records}) == 6
    assert records[0].keys() == {"image", "label", "score", "box"}


@pytest.mark.parametrize("format", ["json", "yolo", "voc", "cvat", "labelstudio"])
def test_results_are_read_back_with_the_undrawn_images(demo_model, inputs, format):
    originals, out = contents(inputs), inputs / "out"
    command = "predict", demo_model, inputs, f"--out={out}", f"--format={format}"
    records, written = cli_json(*command), contents(out).keys()
    # A second time, it neither reads the first results nor adds to them.
    assert cli_json(*command) == records and contents(out).keys() == written
    assert len([*out.glob("*.drawn.*")]) == len(originals)
    assert originals.items() <= contents(inputs).items()

    dataset = data.read(out)
    (samples,) = dataset.splits.values()
    assert not dataset.findings.repairs.keys() - {"rotated_picture", "clipped_box"}
    sources = {content: str(path) for path, content in originals.items()}
    read = [sources[image.read_bytes()] for image in samples.pictures]
    assert sorted(read) == sorted(sources.values())
    for row, source in enumerate(read):
        one, wanted = samples.take([row]), [x for x in records if x["image"] == source]
        assert [one.classes[label] for label in one.labels] == [x["label"] for x in wanted]
        boxes = np.reshape([x["box"] for x in wanted], (-1, 4))
        np.testing.assert_allclose(
            one.boxes, boxes, atol={"voc": 0.5, "cvat": 0.005}.get(format, 1e-3)
        )


@pytest.mark.slow
def test_train_takes_the_results_and_writes_its_report(demo_model, inputs, tmp_path):
    cli_json("predict", demo_model, inputs, f"--out={tmp_path / 'out'}", "--format=yolo")
    words = "--config=demo", f"--data={tmp_path / 'out'}", f"--workdir={tmp_path / 'run'}"
    assert cli_json("train", *words, *flags(TINY))["split"] == "validation"
    assert b'id="batch"' in (tmp_path / "run/report.html").read_bytes()


def test_nothing_of_anyone_elses_is_overwritten(demo_model, inputs, tmp_path):
    out, image = tmp_path / "out", inputs / "a/same.jpg"
    command = "predict", demo_model, image, f"--out={out}", "--format=voc"
    out.mkdir()
    (out / "Same.drawn.jpg").write_bytes(b"mine")
    cli_json(*command)
    (out / "annotations/same-2.xml").write_bytes(b"corrected")
    before = {path: content for path, content in contents(out).items() if path.name[0] != "."}
    cli_json(*command)
    cli_json("predict", demo_model, inputs / "turned.jpg", *command[3:])
    cli_json("predict", demo_model, out / "images/turned.jpg", *command[3:])
    assert before.items() < contents(out).items()
    assert names_in(out / "images") == {"same-2.jpg", "turned.jpg", "turned-2.jpg"}

    assert "holds results as voc" in refusal(*command[:-1], "--format=yolo")
    assert "being read" in refusal("predict", demo_model, image, f"--out={image.parent}")
    (tmp_path / "detections.json").write_bytes(b"mine")
    assert "overwritten" in refusal("predict", demo_model, image, f"--out={tmp_path}")
    assert (tmp_path / "detections.json").read_bytes() == b"mine"


def test_yolo_labels_replace_json_but_do_not_mix_with_other_classes(demo_model, inputs, tmp_path):
    rest = inputs / "turned.jpg", f"--out={tmp_path / 'out'}"
    cli_json("predict", demo_model, *rest)
    cli_json("predict", demo_model, *rest, "--format=yolo")
    assert names_in(tmp_path / "out") == {"turned.drawn.jpg", "images", "labels", "data.yaml"}
    spec = shutil.copytree(demo_model, tmp_path / "model") / "model.json"
    spec.write_bytes(spec.read_bytes().replace(b'"circle"', b'"disc"'))
    assert "other classes" in refusal("predict", spec.parent, *rest, "--format=yolo")


def test_a_video_gives_frames_a_drawn_copy_and_data(demo_model, detector, clip, tmp_path):
    out, capture = tmp_path / "out", cv2.VideoCapture(str(clip), cv2.CAP_FFMPEG)
    frames = [capture.read()[1][..., ::-1] for _ in range(3)]
    capture.release()
    records = cli_json("predict", demo_model, clip, f"--out={out}", "--format=voc")
    assert records == [
        {"image": str(clip), "frame": frame} | record
        for frame, found in enumerate(detector(frames))
        for record in found.records()
    ]
    assert "3 frames" in run_cli("predict", demo_model, clip)[1]

    copy, samples = videos.Video(out / f"{clip.stem}.drawn.mp4"), data.read(out).splits["all"]
    assert copy.fps == 12 and samples.rows.tolist() == [record["frame"] for record in records]
    for frame, drawn_on, kept in zip(frames, copy, samples.pictures, strict=True):
        changed = [(np.abs(x - frame.astype(int)) > 60).sum() for x in (drawn_on, decode(kept))]
        assert changed[0] > 500 and changed[1] < 50


def test_a_video_that_is_cut_short_says_so(demo_model, tmp_path):
    path, noise = tmp_path / "cut.avi", np.random.default_rng(0)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 64))
    for frame in noise.integers(0, 256, (20, 64, 64, 3), np.uint8):
        writer.write(frame)
    writer.release()
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    status, _, err = run_cli("predict", demo_model, path)
    assert status == 0 and "states 20 frames" in err


def test_a_name_that_would_crash_opencv_is_refused():
    with pytest.raises(detect.UserError, match="Rename"):
        videos.Video("caf\udce9.mp4")


def test_a_video_is_turned_upright(clip):
    stored = next(iter(videos.Video(clip)))
    # The track's header holds a matrix of nine fixed-point numbers, 44 bytes after its name.
    content = bytearray(clip.read_bytes())
    start = content.rindex(b"tkhd") + 44
    content[start : start + 20] = (np.array([0, 1, 0, -1, 0]) << 16).astype(">i4").tobytes()
    clip.write_bytes(content)
    np.testing.assert_array_equal(next(iter(videos.Video(clip))), np.rot90(stored, -1))


def test_predicting_imports_nothing_of_training():
    loaded = set(python("-c", "import sys, detect.cli.predict; print(*sys.modules)").split())
    assert not loaded & {"orbax", "tensorboardX", "ml_collections", "matplotlib", "detect.assemble"}
