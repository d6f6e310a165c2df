"""`detect predict`."""

import contextlib
import math
import signal
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from detect.cli import USER_ERROR, Outcome, process
from detect.common.progress import log, track
from detect.common.text import pluralise
from detect.data.names import is_image
from detect.data.parsing import walk
from detect.data.videos import Moment, Video, is_url, is_video
from detect.errors import UserError
from detect.inference.detector import Detector
from detect.inference.prediction import Prediction
from detect.inference.tracking import Tracker
from detect.inference.writer import NEXT_FILE, PredictionWriter
from detect.interop.loading import load

NEXT_SHOWN = 5
SECONDS_BETWEEN_LIVE_LINES = 1.0

Source = Path | str | int
"""A file, a stream's URL or a camera's number."""


def run(args: Namespace) -> Outcome:
    with process.tuned_for(args.model):
        return _predict(args)


def _predict(args: Namespace) -> Outcome:
    sources = _sources(args.inputs, args.out)
    paths = [source for source in sources if isinstance(source, Path)]
    options = ("classes", "image_size", "runtime", "hierarchy_threshold", "trust")
    detector = load(args.model, **{name: getattr(args, name) for name in options})
    threshold = detector.checked_threshold(args.threshold)
    out = args.out and PredictionWriter(args.out, args.format, detector.classes, paths, threshold)
    collector = _Collector(detector, threshold, args, out)
    collector.images([path for path in paths if not is_video(path)])
    for source in sources:
        if not isinstance(source, Path) or is_video(source):
            collector.video(source)
    if out:
        by_worth = out.finish(collector.records)
        log.info("Drawn copies and the detections, as %s, are in %s.", args.format, args.out)
        if len(by_worth) > 1:
            first = ", ".join(by_worth[:NEXT_SHOWN])
            log.info("Most worth labelling next: %s. %s ranks them all.", first, NEXT_FILE)
        if out.corrected:
            count = pluralise(len(out.corrected), "image")
            log.info("Skipped there, to keep the labels that were corrected: %s.", count)
    return Outcome(
        collector.records, "\n".join(collector.lines), USER_ERROR if collector.failed else 0
    )


class _Collector:
    """Collects detections as records and as lines of text, and continues past a broken file."""

    def __init__(
        self, detector: Detector, threshold: float, args: Namespace, out: PredictionWriter | None
    ):
        self._detector, self._threshold, self._args, self._out = detector, threshold, args, out
        self._nothing = f"nothing scores above {threshold:g}"
        self.records: list[dict[str, Any]] = []
        self.lines: list[str] = []
        self.failed = False

    def images(self, paths: Sequence[Path]) -> None:
        tracker = Tracker(self._threshold) if self._args.track else None
        results = self._readable(paths, "Predicting", len(paths), tracker)
        results = map(tracker, results) if tracker else results
        with_objects, totals = [], Counter[str]()
        for prediction in self._out.images(results) if self._out else results:
            records = self._confident(prediction).records()
            self.records += [{"image": str(prediction.image)} | record for record in records]
            with_objects.append(bool(records))
            totals.update(record["label"] for record in records)
            if self._out:
                continue
            title = f"{prediction.image}:"
            self.lines.append(title if records else f"{title} {self._nothing}")
            self.lines += [
                f"  {record['score']:.2f}  {record['label']}  {[round(x) for x in record['box']]}"
                for record in records
            ]
        if self._out and with_objects:
            found = f"{_listed(totals)} above {self._threshold:g}"
            empty = (
                f" Nothing is in {count:,} of them." if (count := with_objects.count(False)) else ""
            )
            self.lines.append(
                f"In {pluralise(len(with_objects), 'image')}: {found}.{empty if totals else ''}"
            )
        if tracker and paths:
            self.lines.append(f"Tracked in all: {_listed(tracker.counts)}")

    def video(self, source: Source) -> None:
        try:
            video = Video(source)
        except UserError as error:
            self._report(error)
            return
        tracker = Tracker(self._threshold, video.fps) if self._args.track else None
        results, seen, total = self._frames(video, tracker), 0, 0
        frames_with: Counter[str] = Counter()
        with _ending_on_interrupt(video) if video.is_live else contextlib.nullcontext():
            for moment, candidates in self._out.video(video, results) if self._out else results:
                prediction, seen, total = self._confident(candidates), seen + 1, moment.frame + 1
                frames_with.update(sorted(set(prediction.labels)))
                if self._args.json or self._out:  # A camera can run for weeks.
                    place = {"image": video.name, "frame": moment.frame}
                    self.records += [place | record for record in prediction.records()]
        dropped = f" ({total - seen:,} more were dropped)" if total > seen else ""
        title = f"{video.name}, {pluralise(seen, 'frame')}{dropped}:"
        self.lines.append(title if frames_with else f"{title} {self._nothing}")
        for label, count in frames_with.most_common():
            tracked = f"; {tracker.counts[label]:,} tracked" if tracker else ""
            self.lines.append(f"  {label} in {count:,}{tracked}")

    def _frames(self, video: Video, tracker: Tracker | None) -> Iterator[tuple[Moment, Prediction]]:
        """Yields each frame's prediction. If live, it logs what is in sight as that changes."""
        shown, shown_at = None, -math.inf
        results = self._readable(video, video.name, video.stated_length, tracker)
        for count, prediction in enumerate(results):
            moment = video.moment(count)
            if video.is_live and moment.seconds >= shown_at + SECONDS_BETWEEN_LIVE_LINES:
                in_sight = Counter(self._confident(prediction).labels)
                if in_sight != shown:
                    log.info("frame %d: %s", moment.frame, _listed(in_sight))
                    shown, shown_at = in_sight, moment.seconds
            yield moment, tracker(prediction, moment.seconds) if tracker else prediction

    def _readable(
        self, images: Iterable[Any], description: str, total: int, tracker: Tracker | None
    ) -> Iterator[Prediction]:
        """Yields predictions that go as far below the threshold as the writer and tracker look."""
        floor = min([self._threshold, *(x.floor for x in (self._out, tracker) if x)])
        results = self._detector.stream(images, floor, tile=self._args.tile)
        for result in track(results, description, total, lines=total > 0):
            if isinstance(result, UserError):
                self._report(result)
            else:
                yield result

    def _confident(self, prediction: Prediction) -> Prediction:
        return prediction[prediction.scores > self._threshold]

    def _report(self, error: UserError) -> None:
        log.error("%s", error)
        self.failed = True


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {label}" for label, count in counts.most_common()) or "nothing"


@contextlib.contextmanager
def _ending_on_interrupt(video: Video) -> Iterator[None]:
    """Makes Ctrl-C and SIGTERM end a live video as its last frame would, keeping its results."""
    log.info("Watching %s. Ctrl-C ends it.", video.name)
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: video.stop()))
        yield


def _sources(inputs: Sequence[str], out: Path | None) -> list[Source]:
    """Lists each source once, with a folder as its files. A path that exists wins over a number."""
    sources: dict[Source, Source] = {}
    for word in inputs:
        if is_url(word):
            sources[word] = word
        elif word.isdecimal() and len(word) <= 2 and not Path(word).exists():
            sources[int(word)] = int(word)
        else:
            for file in _files(Path(word), out):
                sources.setdefault(file.resolve(), file)
    return list(sources.values())


def _files(path: Path, out: Path | None) -> list[Path]:
    """Lists a file, or the images and videos in a folder, without those in `out`."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder.")
    if not path.is_dir():
        return [path]
    files = [file for file in walk(path) if is_image(file) or is_video(file)]
    if out and path.resolve() in out.resolve().parents:
        files = [file for file in files if out.resolve() not in file.resolve().parents]
    if not files:
        raise UserError(f"{path} holds no images or videos.")
    return files
