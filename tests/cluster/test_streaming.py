"""Data on a bucket."""

import functools
import shutil

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from detect import UserError, data
from detect.common import cache, gcs, mirror
from detect.data import streaming
from detect.data.duplicates import Fingerprints
from detect.data.loader import Loader
from detect.data.order import shuffled
from tests.cluster.processes import cluster, train_words
from tests.data import make
from tests.helpers import cli_json, read_metrics

pytestmark = pytest.mark.usefixtures("new_machine")


def first_batch(samples, count=2):
    order = shuffled(len(samples), count, 0)
    return Loader(samples, order, longest=64, capacity=4, seed=0)(0, np.arange(count))


def assert_same_examples(ours, theirs):
    height, width = np.minimum(ours.canvas.shape[1:3], theirs.canvas.shape[1:3])
    cropped = (x._replace(canvas=x.canvas[:, :height, :width]) for x in (ours, theirs))
    jax.tree.map(assert_array_equal, *cropped)


@pytest.mark.parametrize("source", ["photos", "class_folders"])
def test_a_large_set_is_fetched_only_as_it_is_needed(source, bucket, request, monkeypatch):
    monkeypatch.setattr(streaming, "CHECKED_UP_TO", 5)
    bucket.store_folder("b/set", folder := request.getfixturevalue(source))
    remote, local = (next(iter(data.read(x).splits.values())) for x in ("gs://b/set", folder))
    assert_array_equal(Fingerprints.of(remote).digests, Fingerprints.of(local).digests)
    assert not bucket.fetched(".jpg")
    assert source != "photos" or remote.digest() == local.digest()

    for _ in range(2):
        assert_same_examples(first_batch(remote), first_batch(local))
    assert len(bucket.fetched(".jpg")) == 2
    bucket.requests.clear()
    data.read("gs://b/set")
    assert not bucket.fetched() and len(bucket.requests) <= 3


def test_unread_images_can_be_held_out(bucket, class_folders):
    bucket.store_folder("b/set", class_folders)
    splits = data.choose_splits([data.read("gs://b/set", check_images=False)])
    assert (len(splits.train), len(splits.validation), bucket.fetched()) == (10, 2, [])


def test_asking_to_skip_broken_images_reads_them(bucket, class_folders, monkeypatch):
    monkeypatch.setattr(streaming, "CHECKED_UP_TO", 5)
    bucket.store_folder("b/set", class_folders)
    bucket.store("b/set/circle/broken.jpg", b"No image")
    assert data.read("gs://b/set", skip_unreadable=True).findings.repairs["unreadable_picture"] == 1


def test_boxes_in_fractions_get_their_sizes_from_the_images_first_bytes(bucket, tmp_path):
    make.image(tmp_path / "images/a.jpg")
    make.write(tmp_path / "labels/a.txt", "0 0.5 0.5 0.2 0.4")
    bucket.store_folder("b/set", tmp_path)
    remote, local = (
        data.read(x, check_images=False).splits["all"] for x in ("yolo:gs://b/set", tmp_path)
    )
    assert remote.digest() == local.digest() and remote.pictures[0].is_unchecked


def test_a_wrong_size_is_refused_at_the_start_or_when_it_is_met(bucket, photos, tmp_path):
    make.image(shutil.copytree(photos, tmp_path / "set") / "JPEGImages/train_0000.jpg")
    bucket.store_folder("b/set", tmp_path / "set")
    with pytest.raises(UserError, match="train_0000"):
        data.read("gs://b/set")
    with pytest.raises(UserError, match=r"gs://b/set/JPEGImages/train_0000.jpg.*check_images"):
        first_batch(data.read("gs://b/set", check_images=False).splits["train"], 12)


def test_the_cache_keeps_to_its_bound(bucket, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, "0.0002")
    for number in range(60):
        bucket.store(f"b/set/{number}", bytes([number]) * (300_000 if number == 7 else 8192))
    objects, kept = gcs.listing("gs://b/set"), cache.ObjectCache()
    for name in [*objects] * 2:
        assert kept.read(objects[name]) == bucket.objects[f"b/set/{name}"].content
    assert sum(file.stat().st_size for file in mirror.cache_folder().iterdir()) <= 200_000
    bucket.requests.clear()
    assert cache.ObjectCache().read(objects[name]) and not bucket.requests
    (mirror.cache_folder() / "objects.sqlite").write_bytes(b"Damaged" * 9999)
    assert cache.ObjectCache().read(objects[name]) == bucket.objects[f"b/set/{name}"].content


@pytest.mark.slow
def test_two_hosts_stream_their_shares_to_the_single_hosts_result(
    bucket, photos, tmp_path, monkeypatch
):
    bucket.store_folder("b/set", photos)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv(cache.VARIABLE, "0")
    words = functools.partial(train_words, "ssd", **{"data.check_images": False})
    for host in cluster([words("gs://b/set", tmp_path / "2x2")] * 2, devices=2):
        host.wait()
    cli_json(*words(photos, tmp_path / "1x1"))
    ours, theirs = ([x["loss"] for x in read_metrics(tmp_path / name)] for name in ("2x2", "1x1"))
    assert ours == pytest.approx(theirs, rel=1e-4)
    # Ten steps of eight. The first batch is read again to compile, and for the report.
    assert len([name for name in bucket.fetched(".jpg") if "train" in name]) == 80 + 8 + 4
