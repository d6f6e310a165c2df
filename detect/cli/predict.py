"""`detect predict`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from detect import api, data
from detect.cli import USER_ERROR, Outcome
from detect.detector import DEFAULT_THRESHOLD, Found
from detect.errors import UserError
from detect.files import write_json
from detect.progress import log, track
from detect.threads import ahead


def run(args: Namespace) -> Outcome:
    paths = _pictures(args.inputs, args.out)
    copies = dict(zip(paths, _copies(paths, args.out), strict=True)) if args.out else {}
    detector = api.load(
        args.model,
        image_size=args.image_size,
        hierarchy_threshold=args.hierarchy_threshold,
        trust=args.trust,
    )
    threshold = DEFAULT_THRESHOLD if args.threshold is None else args.threshold

    def draw(found: Found | UserError) -> Found | UserError:
        if isinstance(found, Found):
            copies[found.picture].parent.mkdir(parents=True, exist_ok=True)
            found.draw().save(copies[found.picture], quality=92)
        return found

    results = detector.stream(paths, threshold)
    records: list[dict[str, Any]] = []
    lines, unreadable = [], 0
    for found in track(ahead(draw, results) if copies else results, "Predicting", len(paths)):
        if isinstance(found, UserError):
            log.error("%s", found)
            unreadable += 1
            continue
        records += [{"image": str(found.picture)} | record for record in found.records()]
        lines += _describe(found, threshold)
    if args.out:
        write_json(args.out / "detections.json", records)
        log.info("Drawn copies and detections.json are in %s.", args.out)
    return Outcome(records, "\n".join(lines), USER_ERROR if unreadable else 0)


def _pictures(inputs: Sequence[Path], out: Path | None) -> list[Path]:
    """The files named, and those in the folders named but for earlier results among them."""
    paths = []
    for path in inputs:
        if not path.exists():
            raise UserError(f"{path}: no such file or folder.")
        if not path.is_dir():
            paths.append(path)
            continue
        found = data.find_pictures(path)
        if out and path.resolve() in out.resolve().parents:
            found = [file for file in found if out.resolve() not in file.resolve().parents]
        if not found:
            raise UserError(f"{path} holds no pictures.")
        paths += found
    return list(dict.fromkeys(paths))


def _copies(paths: Sequence[Path], out: Path) -> Iterator[Path]:
    """A name under `out` for each picture's drawn copy, which is no input's and no other copy's."""
    if out.resolve() in {path.resolve().parent for path in paths}:
        raise UserError(f"--out={out} holds pictures that are being read. Choose another folder.")
    taken = set()
    for path in paths:
        suffix = ".png" if path.suffix.lower() == ".png" else ".jpg"
        name, count = path.stem + suffix, 1
        while name.casefold() in taken:
            count += 1
            name = f"{path.stem}-{count}{suffix}"
        taken.add(name.casefold())
        yield out / name


def _describe(found: Found, threshold: float) -> list[str]:
    if not found:
        return [f"{found.picture}: nothing scores above {threshold:g}"]
    return [f"{found.picture}:"] + [
        f"  {record['score']:.2f}  {record['label']}  {[round(x) for x in record['box']]}"
        for record in found.records()
    ]
