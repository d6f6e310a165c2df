import io
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from detect.data import decode, find_images, read
from detect.data.images import Header, read_header
from detect.errors import UserError
from tests.data import make

RGB = np.random.default_rng(0).integers(0, 256, (50, 80, 3), np.uint8)
GREY = RGB[..., :1].repeat(3, axis=2)


def encode(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        *((mode, "JPEG") for mode in ("RGB", "L", "CMYK")),
        *((mode, "PNG") for mode in ("RGB", "L", "LA", "P", "1", "RGBA")),
        *(("RGB", format) for format in ("BMP", "WEBP", "TIFF", "GIF")),
    ],
)
def test_every_mode_gives_its_rgb_image_whatever_the_suffix(mode, format, tmp_path):
    path = tmp_path / "x.jpg"
    path.write_bytes(encode(Image.fromarray(RGB).convert(mode), format))
    with Image.open(path) as image:
        expected = np.asarray(image.convert("RGB"))
        for given in (path, str(path), path.read_bytes(), image):
            pixels = decode(given)
            np.testing.assert_array_equal(pixels, expected, strict=True)
            assert pixels.flags.c_contiguous and pixels.flags.writeable
    assert read_header(path).upright_size == (50, 80)


def test_trailing_bytes_after_a_complete_jpeg():
    data = encode(Image.fromarray(RGB), "JPEG")
    np.testing.assert_array_equal(decode(data + b"a phone's trailer"), decode(data))
    assert read_header(data + b"a phone's trailer") == read_header(data)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 10))
def test_images_are_oriented_as_in_pillow(format, orientation):
    exif = Image.Exif()
    exif[274] = orientation if format != "TIFF" else min(orientation, 8)
    data = encode(Image.fromarray(RGB), format, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    np.testing.assert_array_equal(decode(data), expected)
    np.testing.assert_array_equal(decode(Image.open(io.BytesIO(data))), expected)
    assert read_header(data).upright_size == expected.shape[:2]


def test_damaged_exif_is_ignored():
    image = Image.fromarray(RGB)
    for format in ("JPEG", "PNG"):
        damaged = encode(image, format, exif=b"Exif\0\0nonsense")
        np.testing.assert_array_equal(decode(damaged), decode(encode(image, format)))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("pixels", [RGB, RGB[..., 0]])
def test_16_bits_are_scaled_not_clipped(suffix, pixels, tmp_path):
    make.voc(tmp_path)
    for stem, scale in (("a", 257), ("b", 16)):
        pixels_16 = (pixels[..., ::-1] if pixels.ndim == 3 else pixels).astype(np.uint16) * scale
        (tmp_path / f"{stem}.jpg").write_bytes(cv2.imencode(suffix, pixels_16)[1].tobytes())
    np.testing.assert_array_equal(decode(tmp_path / "a.jpg"), RGB if pixels.ndim == 3 else GREY)
    findings = read(tmp_path).findings
    assert findings.counts == {"16_bit_picture": 2, "dark_picture": 1}
    assert findings.examples["dark_picture"] == [str(tmp_path / "b.jpg")]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.5, 0.9])
def test_a_truncated_image_is_refused(format, fraction, tmp_path):
    data = encode(Image.fromarray(RGB), format)
    (tmp_path / "x.jpg").write_bytes(data[: int(fraction * len(data))])
    for function in (read_header, decode):
        with pytest.raises(UserError, match=r"x\.jpg: not a readable image"):
            function(tmp_path / "x.jpg")


PHOTO = cv2.resize(RGB, (320, 200), interpolation=cv2.INTER_CUBIC)
JPEG_KINDS = {
    "baseline": ("RGB", {}),
    "optimised": ("RGB", {"optimize": True}),
    "progressive": ("RGB", {"progressive": True}),
    "restart_markers": ("RGB", {"restart_marker_blocks": 2}),
    "grey": ("L", {}),
    "cmyk": ("CMYK", {}),
}


def jpeg_of(kind, pixels=PHOTO, **more):
    mode, options = JPEG_KINDS[kind]
    return encode(Image.fromarray(pixels).convert(mode), "JPEG", **options, **more)


def assert_refused(data, cause):
    for function in (read_header, decode):
        with pytest.raises(UserError, match=cause):
            function(data)


@pytest.mark.parametrize("kind", JPEG_KINDS)
@pytest.mark.parametrize("pixels", [PHOTO, PHOTO[:48, :64]], ids=["large", "small"])
def test_a_jpeg_that_lacks_its_last_bytes_is_read_quietly(kind, pixels, capfd):
    data = jpeg_of(kind, pixels)
    whole = decode(data)
    for lost in range(1, 25):
        assert read_header(data[:-lost]) == read_header(data)._replace(is_truncated=True)
        rows = len(whole) if lost <= 2 else -17  # The last row of blocks blends into the one above.
        np.testing.assert_array_equal(decode(data[:-lost])[:rows], whole[:rows])
    assert not read_header(data).is_truncated
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("kind", JPEG_KINDS)
@pytest.mark.parametrize("filler", [b"", b"\0"])
def test_a_jpeg_that_lacks_a_real_part_is_refused(kind, filler):
    data = jpeg_of(kind)
    # The last third of a progressive file holds only the lowest bit of each frequency.
    for share in (0.2, 0.4) if kind == "progressive" else (0.2, 0.5, 0.95):
        kept = int(share * len(data))
        assert_refused(data[:kept] + filler * (len(data) - kept), "part of the image is missing")


def test_a_progressive_jpeg_is_read_wherever_its_last_scan_is_cut():
    data = jpeg_of("progressive")
    last_table = data.rindex(b"\xff\xc4")
    for end in range(last_table - 2, data.rindex(b"\xff\xda") + 16):
        assert np.abs(decode(data[:end]).astype(int) - decode(data)).mean() < 5


@pytest.mark.parametrize("colour", ["black", "grey"])
def test_a_blank_image_is_not_mistaken_for_a_missing_one(colour):
    data = encode(Image.new("RGB", (320, 200), colour), "JPEG", optimize=True)
    np.testing.assert_array_equal(decode(data[:-2]), decode(data))


def test_a_truncated_jpeg_keeps_its_orientation_and_does_not_end_with_its_thumbnail():
    exif = Image.Exif()
    exif[274], exif[37500] = 6, jpeg_of("baseline", RGB)
    data = jpeg_of("baseline", exif=exif)
    np.testing.assert_array_equal(decode(data[:-2]), np.rot90(decode(jpeg_of("baseline")), -1))
    assert read_header(data[:-20]).upright_size == (320, 200)
    assert_refused(data[: -len(data) // 3], "part of the image is missing")


def test_no_damage_to_a_jpegs_metadata_hides_its_pixels(recwarn):
    exif = Image.Exif()
    exif[271], exif[274], exif[282] = "A maker", 1, 72
    data = jpeg_of("baseline", RGB, exif=exif, icc_profile=b"a profile")
    start = data.index(b"Exif")
    for place in range(start, start + len(exif.tobytes())):
        damaged = data[:place] + b"\xf0" + data[place + 1 :]
        np.testing.assert_array_equal(decode(damaged), decode(data))
        assert read_header(damaged) == read_header(data)


def png_with(kind, content, checksum=None):
    data = encode(Image.fromarray(RGB), "PNG")
    checksum = zlib.crc32(kind + content) if checksum is None else checksum
    chunk = len(content).to_bytes(4) + kind + content + checksum.to_bytes(4)
    return data[:33] + chunk + data[33:]


@pytest.mark.parametrize(
    "data",
    [
        png_with(b"tEXt", b"Title\0A pier", checksum=0),
        png_with(b"pHYs", b"\0"),
        png_with(b"zTXt", b"Notes\0\0" + zlib.compress(bytes(2**21))),
        png_with(b"tEXt", b"Title\0A pier") + b"a trailer",
    ],
    ids=["checksum", "short_chunk", "long_text", "trailer"],
)
def test_a_png_is_read_whatever_surrounds_its_pixels(data):
    np.testing.assert_array_equal(decode(data), RGB)
    assert read_header(data) == Header((50, 80))


@pytest.mark.parametrize("pixels", [RGB, np.zeros_like(RGB[:, :9])], ids=["noise", "blank"])
def test_a_png_that_lacks_its_last_bytes_is_read(pixels):
    data = encode(Image.fromarray(pixels), "PNG")
    for lost in range(1, 21):
        np.testing.assert_array_equal(decode(data[:-lost]), pixels)
        assert read_header(data[:-lost]) == Header(pixels.shape[:2], is_truncated=True)


def test_a_png_with_damaged_pixels_is_refused():
    data = encode(Image.fromarray(RGB), "PNG")
    with pytest.raises(UserError, match="PNG data is damaged"):
        read_header(data[:500] + b"damage" + data[506:])


def test_heic_is_read_upright_with_its_plug_in():
    pillow_heif = pytest.importorskip("pillow_heif")
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = 6
    image = pillow_heif.from_pillow(Image.fromarray(PHOTO))
    image.save(file, quality=95, chroma=444, exif=exif.tobytes())
    data = file.getvalue()
    assert np.abs(decode(data).astype(int) - np.rot90(PHOTO, -1)).mean() < 3
    assert read_header(data).upright_size == (320, 200)
    assert "HEIF" not in Image.OPEN
    assert_refused(data[: len(data) // 2], "not a readable image")


def test_heic_without_its_plug_in_is_refused_with_advice(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert_refused(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "pip install pillow-heif")


def test_missing_files_huge_images_and_postscript_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"gone\.jpg"):
        decode(tmp_path / "gone.jpg")
    with pytest.raises(UserError, match="more than 178,956,970 pixels"):
        read_header(b"P5 20000 20000 255\n")
    with pytest.raises(UserError, match="no known format"):
        decode(encode(Image.fromarray(RGB), "EPS"))


@pytest.mark.parametrize(("longest", "width"), [(None, 80), (41, 80), (40, 40), (19, 20), (3, 10)])
def test_a_jpeg_is_reduced_no_further_than_asked(longest, width, tmp_path):
    colour = (200, 90, 20)
    pixels = decode(encode(Image.new("RGB", (80, 48), colour), "JPEG"), longest=longest)
    assert pixels.shape == (width * 3 // 5, width, 3)
    assert np.abs(pixels.astype(int) - colour).max() <= 2


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (RGB, RGB),
        (RGB[..., 0], GREY),
        (RGB[..., :2], GREY),
        (np.dstack([RGB, RGB[..., 0]]), RGB),
        (RGB.astype(np.uint16) * 257, RGB),
        (RGB.astype(np.float32) / 255, RGB),
        (RGB.astype(float), RGB),
        (RGB.tolist(), RGB),
    ],
)
def test_arrays(array, expected):
    np.testing.assert_array_equal(decode(array), expected, strict=True)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (RGB.transpose(2, 0, 1), "channels last"),
        (RGB[None], r"not \(1, 50, 80, 3\)"),
        (RGB / 127.5 - 1, "from -1 to 1"),
        (RGB * np.nan, "scale is unclear"),
        (None, "shape"),
    ],
)
def test_ambiguous_arrays_are_refused(array, cause):
    with pytest.raises(UserError, match=cause):
        decode(array)


def test_find_images(tmp_path):
    folder = tmp_path / "photos [v2]"
    for name in ("b.JPG", "a/c.png", "._b.JPG", ".cache/d.jpg", "Thumbs.db", "e.jpg/f.txt"):
        make.write(folder / name, "")
    assert find_images(folder) == [folder / "a/c.png", folder / "b.JPG"]


def test_links_are_followed_but_not_in_cycles(tmp_path):
    make.write(tmp_path / "far/a.jpg", "")
    (tmp_path / "set").mkdir()
    try:
        (tmp_path / "set/images").symlink_to(tmp_path / "far", target_is_directory=True)
        (tmp_path / "far/back").symlink_to(tmp_path / "set", target_is_directory=True)
    except OSError:
        pytest.skip("This account may not make links.")
    assert find_images(tmp_path / "set") == [tmp_path / "set/images/a.jpg"]
