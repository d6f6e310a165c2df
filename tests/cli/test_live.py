"""Streams, from a server of the test's own, and tracking."""

import contextlib
import importlib.util
import itertools
import json
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import av
import cv2
import numpy as np
import pytest
from PIL import Image

import detect
from detect.data import decode, synthetic, videos
from detect.inference.prediction import Labels, Prediction
from detect.inference.tracking import Tracker
from tests.helpers import cli_json, python, refusal, run_cli, terminating_at

SCENE = np.asarray(
    Image.fromarray(decode(synthetic.draw_samples("live", 1).pictures[0])).resize((96, 96))
)
needs_trackers = pytest.mark.skipif(not importlib.util.find_spec("trackers"), reason="No trackers")


@contextlib.contextmanager
def serving(frames):
    """Yields the URL of a Motion JPEG stream, as cheap cameras send, for one client."""

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                for frame in frames:
                    jpeg = cv2.imencode(".jpg", frame[..., ::-1])[1].tobytes()
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}"
                    self.wfile.write(f"{head}\r\n\r\n".encode() + jpeg + b"\r\n")
                    time.sleep(0.005)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Camera) as server:
        server.timeout = 60
        (thread := threading.Thread(target=server.handle_request)).start()
        yield f"http://127.0.0.1:{server.server_port}/video"
        thread.join()


def test_a_slow_reader_gets_the_newest_frame():
    begun = threading.Event()

    def frames():
        """Each frame's brightness is its number, once the reader has begun."""
        while not begun.is_set():
            yield np.zeros((16, 16, 3), np.uint8)
        yield from (np.full((16, 16, 3), shade, np.uint8) for shade in range(10, 201, 10))

    with serving(frames()) as url:
        video = videos.Video(url)
        first = next(arriving := iter(video))
        begun.set()
    time.sleep(1)  # The server has ended, and this lets the frames cross.
    assert video.is_live and [round(x.mean(), -1) for x in (first, *arriving)] == [0, 200]
    assert video.moment(1).frame >= 20


def test_a_program_that_leaves_a_stream_unfinished_ends():
    script = "from detect.data.videos import Video; print(next(frames := iter(Video({!r}))).shape)"
    with serving(itertools.repeat(SCENE)) as url:
        assert python("-c", script.format(url)).strip() == "(96, 96, 3)"


def test_images_of_unknown_number_are_not_read_ahead(demo_model):
    count = itertools.count()
    results = detect.load(demo_model).stream(SCENE for _ in count)
    assert len(next(results)) and len(next(results)) and next(count) == 2


def test_a_signal_ends_a_stream_with_its_results_and_no_password(demo_model, tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    with serving(itertools.repeat(SCENE)) as url, terminating_at("frame "):
        secret = url.replace("//", "//me:hunter2@") + "?token=hunter2"
        status, out, err = run_cli("predict", demo_model, secret, f"--out={tmp_path}", "--json")
    assert status == 0 and {record["image"] for record in json.loads(out)} == {url}
    assert signal.getsignal(signal.SIGTERM) is handler
    written = [f"{path} {path.read_bytes()}" for path in tmp_path.iterdir()]
    assert not any("hunter2" in text for text in (out, err, *written))
    (copy,) = tmp_path.glob("http-127-0-0-1-*.drawn.mp4")
    assert next(iter(videos.Video(copy))).shape == SCENE.shape


@pytest.mark.parametrize("password", ["plain", "a#b", "a?b", "a/b", "a@b"])
def test_no_part_of_a_password_is_shown(password):
    url = f"rtsp://me:{password}@127.0.0.1:554/live?mail=me@home"
    assert videos.without_secrets(url) == "rtsp://127.0.0.1:554/live"


def test_a_source_that_gives_nothing_is_named(demo_model, tmp_path, monkeypatch):
    with serving([]) as url:
        status, _, err = run_cli("predict", demo_model, url)
    assert status == 2 and f"{url}: no video comes" in err
    with pytest.raises(detect.UserError, match="is a video"):
        detect.load(demo_model)("clip.mp4")

    opened, closed = [], cv2.VideoCapture()
    monkeypatch.setattr(cv2, "VideoCapture", lambda source, *_: opened.append(source) or closed)
    monkeypatch.chdir(tmp_path)
    status, _, err = run_cli("predict", demo_model, "1")
    assert (status, opened) == (2, [1]) and "camera 1: no such camera" in err


def test_dropped_frames_take_their_time_in_a_drawn_video(tmp_path):
    with videos.writing(path := tmp_path / "a.mp4", 10) as add:
        for seconds in (0, 0.01, 2):
            add(SCENE[:95], seconds)
    with av.open(path) as file:
        assert [(x.time, x.height) for x in file.decode()] == [(0, 94), (0.1, 94), (2, 94)]


@pytest.mark.slow
@needs_trackers
def test_an_object_keeps_its_number_through_doubt_and_absence():
    tracker, numbers = Tracker(0.5, fps=10), []
    for frame in range(12):
        boxes = np.array([[0, 0, 40, 40], [100, 0, 140, 40], [0, 90, 9, 99.0]]) + 3 * frame
        scores = np.array([0.3 if frame == 4 else 0.9, 0.8, 0.3])
        labels = Labels(["car", "bus" if frame == 3 else "car", "cat"])
        whole = Prediction(boxes, scores, np.zeros(3, int), labels, None, (200, 200))
        order = [2, 0] if frame in (6, 7) else [2, 1, 0]
        tracked = tracker(whole[order], frame / 10)
        numbers.append(dict(zip(order, (x["track"] for x in tracked.records()), strict=True)))
    assert set(numbers[0].values()) == {None} and numbers[1][2] is None
    assert all(x.items() <= numbers[1].items() for x in numbers[1:])
    assert tracker.counts == {"car": 2}


@pytest.mark.slow
@needs_trackers
def test_a_model_that_takes_seconds_for_a_frame_still_tracks():
    tracker, box = Tracker(0.5), np.array([[0, 0, 40, 40.0]])
    still = Prediction(box, np.ones(1), np.zeros(1, int), Labels(["car"]), None, (50, 50))
    assert [tracker(still, 3.0 * frame).track_ids[0] for frame in range(4)] == [-1, 0, 0, 0]


@pytest.mark.slow
@needs_trackers
def test_tracking_only_adds_to_the_records(demo_model, tmp_path):
    with videos.writing(clip := tmp_path / "clip.mp4", 10) as add:
        for shift in range(6):
            add(np.roll(SCENE, shift, axis=1))
    plain, tracked = (cli_json("predict", demo_model, clip, *x) for x in ((), ("--track",)))
    numbers = {(record["label"], record.pop("track")) for record in tracked if record["frame"]}
    assert [x for x in tracked if x["frame"]] == [x for x in plain if x["frame"]]
    assert len(numbers) == sum(not x["frame"] for x in plain) > 0
    out = run_cli("predict", demo_model, clip, "--track", f"--out={tmp_path / 'out'}")[1]
    assert sum(int(line.split()[-2]) for line in out.splitlines()[1:]) == len(numbers)


def test_tracking_names_its_extra(demo_model, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "trackers", None)
    assert "[track]" in refusal("predict", demo_model, photos / "JPEGImages", "--track")
