"""OWL-ViT and OWLv2 against transformers, which .ci/run installs for these."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import detect
from detect import data, ops
from detect.interop import clip_tokens, hub, owl
from detect.interop.catalogue import MODELS
from detect.interop.classes import COCO
from tests.interop.owl_checkpoints import VOCABULARY, write_tokenizer

pytestmark = [pytest.mark.slow, pytest.mark.optimised]
REPOSITORY = MODELS["owlvit"].repository


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


def compare(detector, reference, tokenizer, processor, image, pixels, score):
    """Checks the box, score and class of every patch, each side with its own preprocessing."""
    import torch

    text = tokenizer(
        [*map(clip_tokens.prompt, detector.classes)], padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        theirs = reference(**text, **processor(Image.fromarray(image), return_tensors="pt"))
    pipeline = detector.runtime.pipeline
    ours = jax.jit(pipeline.outputs)(detector.runtime.weights, pipeline.preprocess(image)[0][None])
    corners = ops.to_corners(theirs.pred_boxes.numpy())
    assert_allclose(ours.boxes, corners, atol=pixels / max(image.shape))
    assert_allclose(jax.nn.sigmoid(ours.logits), theirs.logits.sigmoid(), atol=score)
    assert np.ptp(theirs.logits.sigmoid().numpy()) > 0.1


@pytest.mark.parametrize(("kind", "activation"), [("OwlViT", "quick_gelu"), ("Owlv2", "gelu")])
def test_a_tiny_random_checkpoint(transformers, kind, activation, tmp_path):
    import torch

    tower = {"num_hidden_layers": 2, "intermediate_size": 20, "hidden_act": activation}
    text = {"hidden_size": 16, "num_attention_heads": 2, "vocab_size": len(VOCABULARY)}
    text |= {"bos_token_id": len(VOCABULARY) - 2, "eos_token_id": len(VOCABULARY) - 1}
    vision = {"hidden_size": 24, "num_attention_heads": 3, "image_size": 48, "patch_size": 16}
    config = getattr(transformers, f"{kind}Config")(
        text_config=tower | text, vision_config=tower | vision, projection_dim=16
    )
    torch.manual_seed(0)
    reference = getattr(transformers, f"{kind}ForObjectDetection")(config).eval()
    for name, parameter in reference.named_parameters():
        parameter.data.normal_(float("norm" in name and "weight" in name), 0.2)
    reference.save_pretrained(tmp_path / "model")
    write_tokenizer(tmp_path)
    tokenizer = transformers.CLIPTokenizer.from_pretrained(tmp_path, pad_token="!")
    tokenizer.save_pretrained(tmp_path / "model")
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(size={"height": 48, "width": 48})

    detector = detect.load(f"hf:{tmp_path / 'model'}", classes=["cat", "a red hat"])
    image = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
    compare(detector, reference, tokenizer, processor, image, pixels=0.01, score=1e-4)


def test_owlv2_pads_and_shrinks_a_photograph_alike(transformers, reference_data):
    image = data.decode(reference_data / "darknet/data/dog.jpg")
    processor = transformers.Owlv2ImageProcessorPil(size={"height": 256, "width": 256})
    theirs = processor(Image.fromarray(image), do_normalize=False)["pixel_values"][0]
    ours, _ = data.resize.preprocess(image, (256, 256), **owl.RESIZE["owlv2"])
    errors = np.abs(ours - 255 * np.moveaxis(np.asarray(theirs), 0, -1))
    assert errors.mean() < 0.3 and errors[:190].max() < 3  # Row 191 is the photograph's last.


def test_the_real_tokens(transformers, from_hub):
    from_hub(REPOSITORY)
    names = [*COCO, "Café's  42 T-shirts", "猫", "x-ray (chest)"]
    ours = clip_tokens.tokenise(names, *hub.download(REPOSITORY, *clip_tokens.FILES), limit=16)
    assert ours == transformers.AutoTokenizer.from_pretrained(REPOSITORY)(names)["input_ids"]


def test_the_real_model_on_photographs(transformers, from_hub, reference_data):
    from_hub(REPOSITORY)
    reference = transformers.OwlViTForObjectDetection.from_pretrained(REPOSITORY).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(REPOSITORY)
    processor = transformers.OwlViTImageProcessorPil.from_pretrained(REPOSITORY)
    detector = detect.load("owlvit", classes=["dog", "red bicycle", "person", "horse"])
    for name in ("dog.jpg", "person.jpg"):
        image = data.decode(reference_data / "darknet/data" / name)
        compare(detector, reference, tokenizer, processor, image, pixels=0.5, score=1e-3)
    assert {"person", "horse", "dog"} == set(detector(image, 0.2).labels)
