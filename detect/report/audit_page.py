"""The page of an audit: a crop round each of the likeliest wrong labels."""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from detect.data import Samples, decode
from detect.data.resize import resize
from detect.metrics.audit import LIKELY, Suspect
from detect.report import page, scenes
from detect.report.markup import Html
from detect.report.page import Section
from detect.report.scenes import Scene

KIND = "Label audit"
MAX_OF_A_KIND = 48
CONTEXT, MIN_CROP = 2.5, 96
"""A crop is this many times the side of its boxes, and has at least so many pixels."""
LABEL, DETECTION, OTHERS = "#ff8080", "#66ff99", "#e0e0e0"
SECTIONS = {
    "missing": ("Missing", "The model finds an object that has no label."),
    "wrong_class": ("Wrong class", "The model finds another class in this box."),
    "spurious": ("Spurious", "The model finds nothing in this box."),
    "poor_box": ("Poor box", "The model finds the object, in a different box."),
}


def render(source: str, samples: Samples, ranked: Sequence[Suspect]) -> Html:
    """Renders the suspects, which come likeliest first, by their kind."""
    counts, sections = {}, []
    for kind, (title, about) in SECTIONS.items():
        likely = [x for x in ranked if x.kind == kind and x.score >= LIKELY]
        counts[title.lower()] = f"{len(likely):,}"
        if len(likely) > MAX_OF_A_KIND:
            about += f" These are the likeliest {MAX_OF_A_KIND}, and --json lists all."
        crops = [_crop(samples, suspect) for suspect in likely[:MAX_OF_A_KIND]]
        sections.append(Section(title, about, scenes.gallery(crops, kind) if crops else None))
    about = page.paragraph(
        f"Of {len(samples.boxes):,} labels in {len(samples):,} images, these score {LIKELY} or "
        "more. Red is the label in doubt, green is the model's detection, and other labels are "
        "grey. The model can be the one that is wrong."
    )
    title = PurePath(source).name or source
    return page.document(KIND, title, (about, page.tiles(counts)), sections)


def _crop(samples: Samples, suspect: Suspect) -> Scene:
    one, name = samples.take([suspect.row]), samples.classes[suspect.label]
    shown = [(suspect.box, name, DETECTION if suspect.kind == "missing" else LABEL)]
    if suspect.suggested_box is not None and suspect.suggested_label is not None:
        shown.append((suspect.suggested_box, samples.classes[suspect.suggested_label], DETECTION))

    corners, size = np.reshape([box for box, *_ in shown], (-1, 2)), one.sizes[0, ::-1]
    sides = np.minimum(round(max(CONTEXT * np.ptp(corners, axis=0).max(), MIN_CROP)), size)
    centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
    left, top = origin = np.clip(centre - sides / 2, 0, size - sides).astype(int)
    assert one.pictures
    pixels = decode(one.pictures[0])[top : top + sides[1], left : left + sides[0]]
    width, height = np.maximum(sides * scenes.DISPLAY_SIDE // sides.max(), 1).tolist()

    def mark(box: np.ndarray, caption: str, colour: str) -> scenes.Mark:
        fractions = ((box.reshape(2, 2) - origin) / sides).ravel()
        return scenes.mark(fractions, caption, colour, stress=colour != OTHERS)

    others = [
        mark(box, samples.classes[label], OTHERS)
        for box, label in zip(one.boxes, one.labels, strict=True)
        if (box[2:] > origin).all() and (box[:2] < origin + sides).all()
        if not (np.array_equal(box, suspect.box) and label == suspect.label)
    ]
    marks = [mark(*item) for item in shown] + others
    pixels = resize(pixels, (height, width))
    return scenes.scene(pixels, one.pictures[0], f"{suspect.score:.2f}", marks)
