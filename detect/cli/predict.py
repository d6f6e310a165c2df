"""`detect predict`."""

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
from detect.data.videos import Video, is_video
from detect.errors import UserError
from detect.inference.detector import Detector
from detect.inference.prediction import Prediction
from detect.inference.writer import NEXT_FILE, PredictionWriter
from detect.interop.loading import load

NEXT_SHOWN = 5


@process.tuned()
def run(args: Namespace) -> Outcome:
    paths = _files(args.inputs, args.out)
    detector = load(
        args.model,
        classes=args.classes,
        image_size=args.image_size,
        hierarchy_threshold=args.hierarchy_threshold,
        trust=args.trust,
    )
    threshold = detector.checked_threshold(args.threshold)
    out = args.out and PredictionWriter(args.out, args.format, detector.classes, paths, threshold)
    collector = _Collector(detector, threshold, args.tile, out)
    collector.images([path for path in paths if not is_video(path)])
    for path in filter(is_video, paths):
        collector.video(path)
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
        self, detector: Detector, threshold: float, tile: bool, out: PredictionWriter | None
    ):
        self._detector, self._tile, self._out = detector, tile, out
        self._threshold = out.floor if out else threshold
        self._nothing = f"nothing scores above {threshold:g}"
        self.records: list[dict[str, Any]] = []
        self.lines: list[str] = []
        self.failed = False

    def images(self, paths: Sequence[Path]) -> None:
        results = self._readable(paths, "Predicting", len(paths))
        for prediction in self._out.images(results) if self._out else results:
            records = prediction.records()
            self.records += [{"image": str(prediction.image)} | record for record in records]
            title = f"{prediction.image}:"
            self.lines.append(title if records else f"{title} {self._nothing}")
            self.lines += [
                f"  {record['score']:.2f}  {record['label']}  {[round(x) for x in record['box']]}"
                for record in records
            ]

    def video(self, path: Path) -> None:
        try:
            video = Video(path)
        except UserError as error:
            self._report(error)
            return
        results, frame = self._readable(video, path.name, video.stated_length), -1
        frames_with: Counter[str] = Counter()
        for frame, prediction in enumerate(
            self._out.video(video, results) if self._out else results
        ):
            self.records += [{"image": str(path), "frame": frame} | x for x in prediction.records()]
            frames_with.update(sorted(set(prediction.labels)))
        title = f"{path}, {pluralise(frame + 1, 'frame')}:"
        self.lines.append(title if frames_with else f"{title} {self._nothing}")
        self.lines += [f"  {label} in {count:,}" for label, count in frames_with.most_common()]

    def _readable(
        self, images: Iterable[Any], description: str, total: int
    ) -> Iterator[Prediction]:
        results = self._detector.stream(images, self._threshold, tile=self._tile)
        for result in track(results, description, total):
            if isinstance(result, UserError):
                self._report(result)
            else:
                yield result

    def _report(self, error: UserError) -> None:
        log.error("%s", error)
        self.failed = True


def _files(inputs: Sequence[Path], out: Path | None) -> list[Path]:
    """Lists each named file and each file in a named folder once, skipping those in `out`."""
    paths: dict[Path, Path] = {}
    for path in inputs:
        if not path.exists():
            raise UserError(f"{path}: no such file or folder.")
        files = [path]
        if path.is_dir():
            files = [file for file in walk(path) if is_image(file) or is_video(file)]
            if out and path.resolve() in out.resolve().parents:
                files = [file for file in files if out.resolve() not in file.resolve().parents]
        if not files:
            raise UserError(f"{path} holds no images or videos.")
        for file in files:
            paths.setdefault(file.resolve(), file)
    return list(paths.values())
