"""Small networks in the many forms that darknet's cfgs take, with OpenCV as the oracle."""

import random
import re
import struct

import cv2
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from detect import UserError
from detect.inference.pipeline import Pipeline
from detect.interop.darknet import export_darknet, import_darknet
from detect.models import build
from detect.models.spec import output_shapes

POOL = "[maxpool]\nsize=2\nstride=2\n"
AVERAGE, SOFTMAX = "[avgpool]\n", "[softmax]\n"
REGION = "[region]\nanchors=1,2,3,2\nnum=2\nclasses=2\nsoftmax=1\n"


def net(width, height=None, channels=3):
    return f"[net]\nwidth={width}\nheight={height or width}\nchannels={channels}\n"


def conv(filters, size=3, activation="leaky", **options):
    options = {"filters": filters, "size": size, "pad": 1, "activation": activation} | options
    return "[convolutional]\n" + "".join(f"{key}={value}\n" for key, value in options.items())


def dense(outputs, activation="linear", norm=0):
    return f"[connected]\noutput={outputs}\nactivation={activation}\nbatch_normalize={norm}\n"


def shortcut(source):
    return f"[shortcut]\nfrom={source}\nactivation=leaky\n"


def conv_weights(filters, inputs, norm=False):
    """The lengths of a convolution's arrays. Those that must be positive are negated."""
    return [filters, *([filters, filters, -filters] if norm else []), filters * inputs]


def write(folder, cfg, lengths):
    """Writes a cfg with random weights, and returns the path of those."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(0, 0.4, n) if n > 0 else rng.uniform(0.5, 2, -n) for n in lengths]
    (folder / "a.cfg").write_text(cfg, "utf-8")
    values = np.concatenate(arrays).astype("<f4")
    (folder / "a.weights").write_bytes(struct.pack("<4i", 0, 1, 0, 0) + values.tobytes())
    return folder / "a.weights"


def image_of(saved):
    return np.random.default_rng(1).integers(0, 256, (*saved.spec["image_size"], 3), np.uint8)


def candidates(saved, image):
    """The boxes and class scores before NMS."""
    pipeline = Pipeline.of(saved.spec, "float32", None)
    run = jax.jit(lambda images: pipeline.decode(pipeline.outputs(saved.weights, images)))
    boxes, scores, _ = run(image[None])
    return np.asarray(boxes[0]), np.asarray(scores[0])


def opencv(weights, pixels):
    network = cv2.dnn.readNetFromDarknet(str(weights.with_suffix(".cfg")), str(weights))
    network.setInput(cv2.dnn.blobFromImage(pixels, 1 / 255))
    return network.forward()


FIRST = conv_weights(4, 27)
CLASSIFIERS = {
    "convolution_after_the_average": (
        conv(4) + POOL + AVERAGE + conv(5, 1, "linear"),
        FIRST + conv_weights(5, 4),
    ),
    "dense_after_the_average": (conv(4) + AVERAGE + dense(5, "leaky"), [*FIRST, 5, 20]),
    "dense_layers_alone": (
        conv(4, stride=4, pad=0) + POOL + dense(6, "relu") + "[dropout]\n" + dense(5),
        [*FIRST, 6, 6 * 16, 5, 30],
    ),
    "norm_in_the_output": (
        conv(4) + conv(5, 1, batch_normalize=1) + AVERAGE,
        FIRST + conv_weights(5, 4, norm=True),
    ),
    "shortcut": (
        conv(4) + conv(6, 1, "tanh") + shortcut(-2) + AVERAGE + conv(5, 1, "linear"),
        FIRST + conv_weights(6, 4) + conv_weights(5, 6),
    ),
    "pools_after_mish_and_swish": (
        conv(4, 3, "mish") + POOL + conv(4, 3, "swish") + POOL + dense(5),
        [*FIRST, *conv_weights(4, 36), 5, 5 * 64],
    ),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_gives_opencvs_probabilities_also_when_exported_again(name, tmp_path):
    layers, lengths = CLASSIFIERS[name]
    weights = write(tmp_path, net(16) + layers + SOFTMAX, lengths)
    saved = import_darknet(weights)
    image = image_of(saved)
    expected = opencv(weights, image).ravel()
    assert_allclose(candidates(saved, image)[1].ravel(), expected, rtol=1e-3)
    export_darknet(saved, tmp_path / "b.weights", (16, 16))
    again = import_darknet(tmp_path / "b.weights")
    assert_allclose(candidates(again, image)[1].ravel(), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("width", "height", "channels", "norm"), [(30, 21, 3, 0), (16, 16, 3, 1), (16, 16, 1, 0)]
)
def test_a_detector_gives_opencvs_boxes(width, height, channels, norm, tmp_path):
    layers = conv(4) + POOL * 3 + conv(14, 1, "linear", batch_normalize=norm)
    lengths = conv_weights(4, 9 * channels) + conv_weights(14, 4, norm)
    weights = write(tmp_path, net(width, height, channels) + layers + REGION, lengths)
    saved = import_darknet(weights)
    image = image_of(saved)
    pixels = image if channels == 3 else cv2.cvtColor(np.float32(image), cv2.COLOR_RGB2GRAY)
    rows, (boxes, scores) = opencv(weights, pixels), candidates(saved, image)
    assert_allclose((boxes[:, :2] + boxes[:, 2:]) / 2, rows[:, :2], atol=1e-4)
    assert_allclose(boxes[:, 2:] - boxes[:, :2], rows[:, 2:4], rtol=1e-3)
    kept = rows[:, 5:] > 0  # OpenCV zeroes the scores that it suppresses.
    assert kept.sum() > 3
    assert_allclose(scores[kept], rows[:, 5:][kept], atol=1e-4)
    with pytest.raises(UserError, match="multiples of 8"):
        Pipeline.of(saved.spec, "float32", 28)


def test_a_shortcut_subsamples_a_larger_source_and_a_crop_sets_the_input(tmp_path):
    """OpenCV has neither, nor the ramp."""
    crop = "[crop]\ncrop_width=4\ncrop_height=4\n"
    layers = conv(2, 1, "ramp") + conv(3, 1, "linear", stride=2) + "[shortcut]\nfrom=1\n" + dense(5)
    lengths = [2, 6, 3, 6, 5, 60]
    weights = write(tmp_path, net(6) + crop + layers + SOFTMAX, lengths)
    values = np.frombuffer(weights.read_bytes(), "<f4", offset=16)
    bias1, kernel1, bias2, kernel2, bias3, matrix = np.split(values, np.cumsum(lengths)[:-1])
    saved = import_darknet(weights)
    image = image_of(saved)

    first = (image / 127.5 - 1) @ kernel1.reshape(2, 3).T + bias1
    first = np.where(first > 0, 1.1, 0.1) * first
    second = first[::2, ::2] @ kernel2.reshape(3, 2).T + bias2
    second[..., :2] += first[::2, ::2]
    odds = np.exp(matrix.reshape(5, 12) @ second.transpose(2, 0, 1).ravel() + bias3)
    assert_allclose(candidates(saved, image)[1].ravel(), odds / odds.sum(), rtol=1e-3)
    with pytest.raises(UserError, match="only inputs of 4 by 4"):
        Pipeline.of(saved.spec, "float32", 8)


def test_a_classifiers_backbone_ends_before_its_average(tmp_path):
    layers, lengths = CLASSIFIERS["dense_after_the_average"]
    spec = import_darknet(write(tmp_path, net(16) + layers + SOFTMAX, lengths)).spec
    assert [layer["type"] for layer in spec["backbone"]["layers"]] == ["conv"]
    assert Pipeline.of(spec, "float32", 24).size == (24, 24)


def test_a_cfg_with_no_ending_is_a_backbone(tmp_path):
    saved = import_darknet(write(tmp_path, net(10) + conv(4) + POOL, FIRST))
    assert saved.partial and saved.params["backbone"]["conv1"]["kernel"].shape == (3, 3, 3, 4)


PASSTHROUGH = (
    *(net(16), conv(4, batch_normalize=1), POOL, "[dropout]\nprobability=.5\n"),
    *("[route]\nlayers=0\n", "[reorg]\nstride=2\n", "[route]\nlayers=-1,-3\n", shortcut(1)),
    *(conv(14, 1, "linear", groups=1, stride=1), REGION),
)
PASSTHROUGH_WEIGHTS = conv_weights(4, 27, norm=True) + conv_weights(14, 20)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("classes=2", "classes=300000000", "classes=300000000 is not within the limit of 100,000"),
        ("filters=4", "filters=2000000000", "limit of 1,000,000"),
        ("num=2", "num=1e999", "limit of 1,000,000"),
        ("anchors=1", "anchors=nan", "anchors=nan,2,3,2 is not within"),
        ("width=16", "width=100000", "limit of 8,192"),
        ("size=2", "size=50000", "limit of 32"),
        ("stride=2", "stride=2147483648", "limit of 32"),
        (POOL, POOL * 1001, "1,009 layers, and the limit is 1,000"),
        (POOL, POOL * 20, "stride in input pixels is 8,192. The limit is 4,096"),
        (POOL, conv(20_000) * 2, "number of weights .* limit is 1,000,000,000"),
        (POOL, "[route]\nlayers=-1,-1\n" * 40, "number of its outputs .* limit is 1,000,000,000"),
        (POOL, "#" * 2**20, "limit of 1 MiB"),
        ("width=16", "width=15", r"\[reorg\].* 15 x 16 x 4.* width and height in \[net\]"),
        ("-1,-3", "-1,0", "cannot join 8 x 8 x 16 and 16 x 16 x 4"),
        ("groups=1", "groups=3", "groups must divide"),
        ("probability=.5", "probability=", "probability must be one number"),
        (REGION, SOFTMAX, r"its input is 8 x 8 x 14. Put \[avgpool\] before it"),
    ],
    ids=lambda text: text[:20],
)
def test_a_cfg_beyond_a_limit_or_out_of_shape_is_refused(old, new, message, tmp_path):
    weights = write(tmp_path, "".join(PASSTHROUGH).replace(old, new, 1), PASSTHROUGH_WEIGHTS)
    with pytest.raises(UserError, match=message):
        import_darknet(weights)


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [(0, np.nan, "not finite"), (200, -np.inf, "not finite"), (12, -1, "negative variance")],
)
def test_impossible_weights_are_refused(index, value, message, tmp_path):
    weights = write(tmp_path, "".join(PASSTHROUGH), PASSTHROUGH_WEIGHTS)
    content = bytearray(weights.read_bytes())
    struct.pack_into("<f", content, 16 + 4 * index, value)
    weights.write_bytes(content)
    with pytest.raises(UserError, match=message):
        import_darknet(weights)


ODD_VALUES = ("", "0", "-1", "1", "2", "3", "7", "0.5", "1,2", "x", "nan", "1e99", "300000000")
ODD_LINES = (AVERAGE, SOFTMAX, POOL, dense(14), "[upsample]", "[local]", "[crop]", "[detection]")


def damage_cfg(rng, text):
    lines = text.splitlines()
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(lines))
        odd_value = re.sub("=.*", "=" + rng.choice(ODD_VALUES), lines[place])
        changes = [[], [odd_value], [odd_value], [rng.choice(lines)], [rng.choice(ODD_LINES)]]
        lines[place : place + 1] = rng.choice(changes)
    return "\n".join(lines)


def damage_weights(rng, content):
    place = rng.choice([rng.randrange(20), rng.randrange(len(content))])
    rest = rng.choice([b"", content[place:], content[place + 4 :]])
    return content[:place] + rng.choice([rng.randbytes(4), b"\xff" * 4]) + rest


def import_damaged(folder, seed):
    """Imports damaged files, and traces the model. Returns whether they were accepted."""
    rng = random.Random(seed)
    weights = write(folder, "".join(PASSTHROUGH), PASSTHROUGH_WEIGHTS)
    if rng.random() < 0.9:
        (folder / "a.cfg").write_text(damage_cfg(rng, "".join(PASSTHROUGH)), "utf-8")
    else:
        weights.write_bytes(damage_weights(rng, weights.read_bytes()))
    try:
        saved = import_darknet(weights)
    except UserError:
        return False
    output_shapes(build(**saved.spec), saved.spec["image_size"])
    assert all(np.isfinite(array).all() for array in saved.arrays.values())
    return True


def test_damaged_files_give_a_model_or_a_refusal(tmp_path):
    accepted = [import_damaged(tmp_path, seed) for seed in range(120)]
    assert 5 < sum(accepted) < 100
