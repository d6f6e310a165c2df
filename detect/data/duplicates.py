"""Finds near-duplicate images, such as the frames of one clip or augmented copies, by their pixels.

Each image becomes a small grey thumbnail. Its low frequencies propose a few partners, under every
flip and quarter turn and a few shifts. A proposal holds if the two thumbnails, once aligned, agree
in their detail.
"""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple

import cv2
import numpy as np

from detect.common.concurrency import CORES, prefetch_map
from detect.common.progress import track
from detect.data.images import ImageBytes, decode
from detect.data.names import portable
from detect.data.samples import EncodedImage, Samples
from detect.data.streaming import is_unchecked, threads_for

SIDE = 32
MARGIN = 3
"""Thumbnail pixels that are left out at each edge, so that a shifted partner still covers it."""
FREQUENCIES = 8
PARTNERS = 2
SHIFTS = ((0, 2), (0, -2), (2, 0), (-2, 0))
"""Thumbnail pixels by which an image is also moved when partners are proposed, as by a pan."""
MIN_SIMILARITY, SURE_SIMILARITY, MAX_UNSURE_PAIRS = 0.45, 0.85, 3000
"""Of the proposals between those two similarities, only this many of the best are verified."""
MIN_AGREEMENT = 0.85
MAX_COMPARED = 50_000
"""An image is compared with at most this many others, so that the cost grows linearly."""
BLOCK = 64


class Fingerprints(NamedTuple):
    """What identifies each of n images. Without thumbnails, only exact copies are recognised."""

    digests: np.ndarray  # (n,) uint64, from the MD5 of the file, which a bucket lists.
    thumbnails: np.ndarray | None = None  # (n, SIDE, SIDE) uint8
    masks: np.ndarray | None = None  # (n, SIDE, SIDE / 8): a bit for each pixel inside a box.

    @classmethod
    def of(cls, samples: Samples, *, thumbnails: bool = True) -> "Fingerprints":
        """Reads every image, and for thumbnails decodes it too. Unchecked images stay unread."""
        files = samples.pictures
        assert files is not None
        thumbnails = thumbnails and not any(map(is_unchecked, files))

        def compute(file: EncodedImage) -> tuple[bytes, np.ndarray | None]:
            if not thumbnails and (listed := getattr(file, "md5", None)):
                return listed[:8], None
            file = ImageBytes(str(file), content := file.read_bytes())
            digest = hashlib.md5(content, usedforsecurity=False).digest()[:8]
            return digest, _thumbnail(file) if thumbnails else None

        threads, groups = threads_for(files), batched(files, 32)
        batches = prefetch_map(
            lambda x: [*map(compute, x)], groups, workers=threads, depth=2 * threads
        )
        each = track(itertools.chain.from_iterable(batches), "Comparing images", len(samples))
        hashes, pixels = zip(*each, strict=True)
        digests = np.frombuffer(b"".join(hashes), "<u8")
        return cls(digests, np.stack(pixels), _masks(samples)) if thumbnails else cls(digests)

    def take(self, rows: np.ndarray) -> "Fingerprints":
        """Returns the fingerprints at `rows`, which holds indices or is a mask."""
        return Fingerprints(*(column[rows] for column in self if column is not None))

    def join(self, other: "Fingerprints") -> "Fingerprints":
        """Appends the images of `other` that are not here. Those with no thumbnail get a blank."""
        other = other.take(~np.isin(other.digests, self.digests))
        columns = []
        for ours, theirs in zip(self, other, strict=True):
            if ours is not None:
                blank = np.zeros((len(other.digests), *ours.shape[1:]), ours.dtype)
                columns.append(np.concatenate([ours, blank if theirs is None else theirs]))
        return Fingerprints(*columns)


def find_copies(images: Fingerprints, among: Fingerprints) -> np.ndarray:
    """Returns for each image the row of a duplicate or near-duplicate in `among`, or -1."""
    rows = {digest: row for row, digest in enumerate(among.digests.tolist())}
    twins = np.array([rows.get(digest, -1) for digest in images.digests.tolist()], int)
    if images.thumbnails is not None and among.thumbnails is not None:
        rest = np.flatnonzero(twins < 0)
        twins[rest] = _search(images.take(rest), among)
    return twins


def is_among(samples: Samples, seen: Fingerprints) -> np.ndarray:
    """Returns a mask of the images that have a duplicate or near-duplicate in `seen`."""
    return find_copies(Fingerprints.of(samples, thumbnails=seen.thumbnails is not None), seen) >= 0


def group_copies(images: Fingerprints, names: Sequence[str | None]) -> np.ndarray:
    """Labels each image with its group: those linked by a chain of copies, or by an equal name."""
    parents = list(range(len(names)))

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    def link(pairs: Iterator[tuple[int, int]]) -> np.ndarray:
        for one, other in pairs:
            parents[root(one)] = root(other)
        return np.array([root(row) for row in range(len(parents))])

    first: dict[object, int] = {}
    keys = [*enumerate(images.digests.tolist()), *enumerate(names)]
    groups = link((row, first.setdefault(key, row)) for row, key in keys if key is not None)
    # Each round links an image to one outside its group. One that finds none takes no further part.
    active = np.arange(len(groups))
    while images.thumbnails is not None and len(active):
        twins = _search(images.take(active), images, (groups[active], groups))
        active, twins = active[twins >= 0], twins[twins >= 0]
        groups = link(zip(active.tolist(), twins.tolist(), strict=True))
    return groups


def original_names(samples: Samples) -> list[str | None]:
    """Returns the source image's name for each Roboflow copy (`NAME.rf.HASH`), else None."""
    names = (str(x).partition(".rf.") for x in samples.pictures or samples.ids)
    return [portable(name).name if marker else None for name, marker, _ in names]


def find_named_copies(names: Sequence[str | None], among: Sequence[str | None]) -> np.ndarray:
    """Like `find_copies`, for the results of `original_names`."""
    rows = {name: row for row, name in enumerate(among) if name}
    return np.array([rows.get(name or "", -1) for name in names], int)


def describe_thumbnails(thumbnails: np.ndarray) -> np.ndarray:
    """Returns unit vectors of the lowest cosine frequencies, as (n, FREQUENCIES, FREQUENCIES).

    A window fades out the edges, which crops and rotations change. Each frequency is weighted to
    count equally in a photograph. A blank image gives zeros.
    """
    angles, frequencies = np.pi * (np.arange(SIDE) + 0.5) / SIDE, np.arange(FREQUENCIES)
    window = np.sqrt(np.sin(angles))
    basis = (np.cos(frequencies[:, None] * angles) * window).astype(np.float32)
    basis[0] /= np.sqrt(2)
    of_white = np.outer(basis.sum(axis=1), basis.sum(axis=1))
    spectra = np.zeros((len(thumbnails), FREQUENCIES, FREQUENCIES), np.float32)
    for start in range(0, len(thumbnails), 64 * BLOCK):
        part = slice(start, start + 64 * BLOCK)
        spectra[part] = basis @ thumbnails[part].astype(np.float32) @ basis.T
    spectra -= spectra[:, :1, :1] / of_white[0, 0] * of_white  # The mean brightness.
    spectra *= np.hypot(frequencies[:, None], frequencies)
    lengths = np.linalg.norm(spectra, axis=(1, 2), keepdims=True)
    return np.where(lengths > SIDE, spectra / np.maximum(lengths, SIDE), 0)


def _thumbnail(file: EncodedImage) -> np.ndarray:
    grey = cv2.cvtColor(decode(file, longest=2 * SIDE - 8), cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def _masks(samples: Samples) -> np.ndarray:
    masks = np.zeros((len(samples), SIDE, SIDE), bool)
    boxes = SIDE * samples.boxes / np.tile(samples.sizes[samples.rows, ::-1], 2)
    cells = np.column_stack([samples.rows, np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])])
    for row, x1, y1, x2, y2 in cells.astype(int).tolist():
        masks[row, y1:y2, x1:x2] = True
    return np.packbits(masks, axis=-1)


def _search(
    images: Fingerprints, among: Fingerprints, groups: tuple[np.ndarray, np.ndarray] | None = None
) -> np.ndarray:
    """Returns each image's near-duplicate in `among`, or -1. `groups` of the two must differ."""
    twins = np.full(len(images.digests), -1)
    if not len(twins) or not len(among.digests):
        return twins
    partners, turns, similarities = _propose(images, among, groups)
    unsure = np.sort(similarities[similarities < SURE_SIMILARITY])[-MAX_UNSURE_PAIRS:]
    proposed = similarities >= max(unsure[0] if len(unsure) else 0, MIN_SIMILARITY)

    def verify(rows: tuple[int, ...]) -> None:
        for row in rows:
            trials = [(partners[row, x], turns[row, x]) for x in np.flatnonzero(proposed[row])]
            trials.append((partners[row, 0], 0))  # A symmetric object can suggest a false turn.
            for partner, turn in dict.fromkeys(trials):
                if _are_copies(_turned(_layers(images, row), turn), _layers(among, partner)):
                    twins[row] = partner
                    break

    rows = np.flatnonzero(proposed.any(axis=1)).tolist()
    list(prefetch_map(verify, batched(rows, BLOCK), workers=min(CORES, 4)))
    return twins


def _propose(
    images: Fingerprints, among: Fingerprints, groups: tuple[np.ndarray, np.ndarray] | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each image's most similar rows of `among`, its turn for each, and the similarity."""
    assert images.thumbnails is not None and among.thumbnails is not None
    queries, known = describe_thumbnails(images.thumbnails), describe_thumbnails(among.thumbnails)
    # Both sides are sorted by a value that no turn changes, and only nearby ones are compared.
    query_keys, known_keys = (x[:, 0, 2] + x[:, 2, 0] for x in (queries, known))
    query_order, known_order = np.argsort(query_keys), np.argsort(known_keys)
    known_keys, known = known_keys[known_order], known[known_order].reshape(len(known), -1)
    mirror = np.resize(np.array([1, -1], np.float32), FREQUENCIES)  # It negates odd frequencies.

    partners, turns = np.zeros((2, len(queries), PARTNERS), int)
    similarities = np.zeros(partners.shape, np.float32)
    for rows in np.array_split(query_order, len(queries) // BLOCK + 1):
        middle = np.searchsorted(known_keys, query_keys[rows[len(rows) // 2]])
        start = np.clip(middle - MAX_COMPARED // 2, 0, max(len(known) - MAX_COMPARED, 0))
        candidates, vectors = (x[start : start + MAX_COMPARED] for x in (known_order, known))
        turned = [queries[rows], queries[rows].swapaxes(1, 2)]
        turned += [x * mirror for x in turned]
        turned += [x * mirror[:, None] for x in turned]
        padded = np.pad(images.thumbnails[rows], [(0, 0), (2, 2), (2, 2)], "edge")
        moved = [padded[:, 2 + y : 2 + y + SIDE, 2 + x : 2 + x + SIDE] for y, x in SHIFTS]
        variants = [*turned, *map(describe_thumbnails, moved)]
        stacked = np.stack(variants).reshape(len(variants), len(rows), -1)
        best = stacked[0] @ vectors.T
        for variant in stacked[1:]:
            np.maximum(best, variant @ vectors.T, out=best)
        if groups:
            best[groups[0][rows, None] == groups[1][candidates]] = -1
        for rank in range(PARTNERS):
            chosen = np.arange(len(rows)), best.argmax(axis=1)
            partners[rows, rank], similarities[rows, rank] = candidates[chosen[1]], best[chosen]
            variant = (stacked * vectors[chosen[1]]).sum(axis=-1).argmax(axis=0)
            turns[rows, rank] = np.where(variant < len(turned), variant, 0)
            best[chosen] = -1
    return partners, turns, similarities


def _layers(images: Fingerprints, row: int) -> np.ndarray:
    """Returns an image's thumbnail and its mask of boxes, as (2, SIDE, SIDE)."""
    assert images.thumbnails is not None and images.masks is not None
    return np.array([images.thumbnails[row], np.unpackbits(images.masks[row], -1)], np.float32)


def _turned(layers: np.ndarray, turn: int) -> np.ndarray:
    """Transposes, mirrors left to right and mirrors top to bottom, by the three bits of `turn`."""
    layers = layers.swapaxes(1, 2) if turn & 1 else layers
    return layers[:, :: -1 if turn & 4 else 1, :: -1 if turn & 2 else 1]


def _are_copies(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether `other` shows the middle of `one`, as it is or after a small affine warp."""
    middle = np.s_[:, MARGIN:-MARGIN, MARGIN:-MARGIN]
    one, aligned = np.ascontiguousarray(one[middle]), np.ascontiguousarray(other[middle])
    detail = _detail(one[0])
    if detail @ _detail(aligned[0]) < MIN_AGREEMENT:
        try:
            aligned = _align(other, one)
        except cv2.error:  # The search does not converge.
            return False
        if detail @ _detail(aligned[0]) < MIN_AGREEMENT:
            return False
    return not _objects_differ(one, aligned)


def _align(layers: np.ndarray, middle: np.ndarray) -> np.ndarray:
    """Warps an image's layers onto the middle of another image."""
    warp: Any = np.array([[1, 0, MARGIN], [0, 1, MARGIN]], np.float32)
    stop, no_mask = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 2e-3), np.empty(0)
    _, warp = cv2.findTransformECC(middle[0], layers[0], warp, cv2.MOTION_AFFINE, stop, no_mask, 3)
    flags, size = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, middle.shape[1:]
    return np.stack(
        [cv2.warpAffine(x, warp, size, None, flags, cv2.BORDER_REPLICATE) for x in layers]
    )


def _detail(grey: np.ndarray) -> np.ndarray:
    """Returns the fine detail as a unit vector, with the contrast evened out.

    Otherwise one strong edge, such as a horizon or a sheet of paper, would decide the comparison.
    """
    fine = cv2.GaussianBlur(grey, (0, 0), 0.6) - cv2.GaussianBlur(grey, (0, 0), 1.5)
    even = (fine / (np.sqrt(cv2.GaussianBlur(fine * fine, (0, 0), 1.5)) + 1)).ravel()
    return even / max(np.linalg.norm(even), 1e-3)


def _objects_differ(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two aligned images share only their background, as those of a fixed camera do.

    Their boxes are then in other places, and their pixels differ most in those places.
    """
    ours, theirs = one[1] > 0.5, other[1] > 0.5
    background, unshared = ~(ours | theirs), ours ^ theirs
    if (ours & theirs).sum() >= unshared.sum() / 2 or background.sum() < SIDE:
        return False
    x, y = (layers[0] - layers[0][background].mean() for layers in (one, other))
    gain = np.sum(x[background] * y[background]) / max(np.sum(y[background] ** 2), 1e-3)
    error = np.square(x - gain * y)
    return bool(error[unshared].mean() > 9 * error[background].mean() + 4)
