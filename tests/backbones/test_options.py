"""A centre crop, an inner layer, and CLIP's projection."""

import numpy as np
import pytest
import timm
import torch
import transformers
from extracting import extracted, plain_features
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

import fewshot_uq
from fewshot_uq import InputError
from fewshot_uq.backbones.preprocessing import square_pixels

SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}
VISION = SIZES | {"image_size": 32, "patch_size": 16, "projection_dim": 6}


@given(st.integers(9, 90), st.integers(9, 90), st.integers(16, 31), st.booleans())
def test_the_crop_is_torchvisions(width, height, resized, squash):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
    expected = transforms.CenterCrop(16)(
        transforms.Resize((resized,) * 2 if squash else resized)(image)
    )
    assert (square_pixels(image, 16, "bilinear", 16 / resized, squash) == expected).all()


def test_matching_the_resolution_does_not_move_the_crop():
    pixels = np.zeros((100, 300, 3), np.uint8)
    pixels[:, 80:220] = 255
    assert square_pixels(Image.fromarray(pixels), 16, "bilinear", 1, False, (50, 50)).min() > 250


def test_a_crop_is_a_backbone_of_its_own(cli, images, tmp_path):
    cli("run", **images, heads="prototype", out=tmp_path)
    assert cli("run", **images, heads="prototype", crop=0.5, out=tmp_path).status == 0
    means = (
        fewshot_uq.load_results(tmp_path).to_dataframe(metrics="nll").set_index("backbone")["mean"]
    )
    assert means["helpers.py:tiny_network, crop 0.5"] != means["helpers.py:tiny_network"]
    cli("run", **images, crop=87.5, out=tmp_path).refused("crop")


@pytest.mark.parametrize(
    ("name", "options", "layer", "expected"),
    [
        ("resnet10t", {}, "layer2", lambda maps: maps[1].mean((2, 3))),
        (
            "swin_tiny_patch4_window7_224",
            {"depths": (1, 1, 1, 1), "img_size": 32},
            "layers.0",
            lambda maps: maps[0].mean((2, 3)),
        ),
    ],
)
def test_an_inner_layer_is_timms_intermediate_map(name, options, layer, expected):
    model = timm.create_model(name, num_classes=0, **options).eval()
    outputs = plain_features(
        Calling(lambda x: model.forward_intermediates(x, 4, intermediates_only=True))
    )
    np.testing.assert_allclose(extracted(model, layer=layer).items, expected(outputs), atol=1e-5)
    with pytest.raises(InputError, match=f"'{layer}'"):
        extracted(model, layer=layer + "_")


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize("is_whole", [True, False])
def test_clips_projection_and_an_inner_block(tmp_path, is_whole):
    whole = transformers.CLIPConfig(text_config=SIZES, vision_config=VISION, projection_dim=6)
    model = (
        transformers.CLIPModel(whole)
        if is_whole
        else transformers.CLIPVisionModelWithProjection(transformers.CLIPVisionConfig(**VISION))
    )
    model.save_pretrained(tmp_path)
    processor = transformers.CLIPImageProcessor(size=32, crop_size=32)
    processor.save_pretrained(tmp_path)
    vision = Calling(lambda x: model.eval().vision_model(x))
    pooled = plain_features(vision, 32, processor.image_mean, processor.image_std).pooler_output
    np.testing.assert_allclose(extracted(tmp_path).items, pooled, atol=1e-4)
    projected = extracted(tmp_path, projected=True).items
    np.testing.assert_allclose(projected, model.visual_projection(pooled).detach(), atol=1e-4)
    assert projected.shape == (6, 6)
    tokens = plain_features(vision, 32, processor.image_mean, processor.image_std).last_hidden_state
    np.testing.assert_allclose(
        extracted(tmp_path, layer="encoder.layers.1").items, tokens.mean(1), atol=1e-4
    )


@pytest.mark.slow
def test_timms_clip_keeps_its_projection_as_its_head(tmp_path):
    name = "vit_base_patch32_clip_224.openai"
    model = timm.create_model(name, img_size=32, act_layer="quick_gelu")  # as it was trained
    torch.save(model.state_dict(), tmp_path / "clip.pth")
    found = extracted(name, checkpoint=tmp_path / "clip.pth", projected=True).items
    about = model.pretrained_cfg
    np.testing.assert_allclose(
        found, plain_features(model, 32, about["mean"], about["std"]), atol=1e-4
    )
    assert found.shape == (6, 512)


def test_a_model_without_a_projection_is_refused():
    for model in ("resnet18.a1_in1k", "helpers:tiny_network"):
        with pytest.raises(InputError, match="no projection"):
            extracted(model, projected=True)
