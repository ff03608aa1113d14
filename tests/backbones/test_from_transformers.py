"""Tiny random models of many architectures, against their own processors and pooling."""

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from extracting import PIL_IMAGES, extracted

import fewshot_uq

TOKENS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
TOKENS |= {"intermediate_size": 16, "image_size": 40}
SQUARE = {"size": {"height": 40, "width": 40}}
CROPPED = {"size": {"shortest_edge": 40}, "crop_size": {"height": 40, "width": 40}}
STAGES = {"hidden_sizes": [8, 8], "depths": [1, 1]}


def pooler(model, pixels):
    return model(pixel_values=pixels).pooler_output.flatten(1)


def mean_token(model, pixels):
    return model(pixel_values=pixels).last_hidden_state.mean(1)


def unmasked_class_token(model, pixels):
    model.config.mask_ratio = 0.0
    return model(pixel_values=pixels).last_hidden_state[:, 0]


CASES = {  # the config, its processor, and the features that its makers use
    "ViT": (TOKENS, "ViT", SQUARE, pooler),
    "DeiT": (TOKENS, "DeiT", SQUARE | {"do_center_crop": False}, pooler),
    "Beit": (TOKENS, "Beit", SQUARE, pooler),
    "Dinov2": (TOKENS, "Bit", CROPPED, pooler),
    "CLIPVision": (TOKENS, "CLIP", CROPPED, pooler),
    "SiglipVision": (TOKENS, "Siglip", SQUARE, pooler),
    "IJepa": (TOKENS, "ViT", SQUARE, mean_token),
    "Aimv2Vision": (TOKENS | {"use_head": False}, "CLIP", CROPPED, mean_token),
    "ViTMAE": (TOKENS, "ViT", SQUARE, unmasked_class_token),
    "Swin": (
        {"embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 5},
        "ViT",
        SQUARE,
        pooler,
    ),
    "ResNet": (STAGES | {"embedding_size": 8}, "ViT", SQUARE, pooler),
    "ConvNext": (STAGES | {"num_stages": 2}, "ViT", SQUARE, pooler),
    "MobileViT": (
        {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7},
        "MobileViT",
        CROPPED,
        pooler,
    ),
    "EfficientNet": (
        {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
        "EfficientNet",
        SQUARE | {"include_top": True},
        pooler,
    ),
}


def saved(name, folder):
    sizes, processor_name, options, _ = CASES[name]
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(getattr(transformers, f"{name}Config")(**sizes))
    for module in model.modules():  # else a deep random network answers all images alike
        if isinstance(module, torch.nn.Conv2d | torch.nn.BatchNorm2d):
            module.reset_parameters()
            module.momentum = 1
    processor = getattr(transformers, f"{processor_name}ImageProcessor")(**options)
    pixels = processor(images=PIL_IMAGES, return_tensors="pt").pixel_values
    model.train()(pixel_values=pixels)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model.eval(), pixels


@pytest.mark.parametrize("name", CASES)
def test_features_are_those_of_the_processor_and_the_pooling(name, tmp_path):
    with torch.no_grad():
        expected = CASES[name][-1](*saved(name, tmp_path)).numpy()
    assert expected.std(0).max() > 0.01 * abs(expected).max()
    found = extracted(tmp_path, None).items
    np.testing.assert_allclose(found, expected, atol=2e-3 * expected.std(0).max())


@pytest.mark.parametrize(
    "task", ["ViTModel", "ViTForImageClassification", "ViTForMaskedImageModeling"]
)
def test_a_tasks_head_is_left_out_but_no_other_tensor(task, tmp_path):
    getattr(transformers, task)(transformers.ViTConfig(**TOKENS)).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(**SQUARE).save_pretrained(tmp_path)
    assert extracted(tmp_path, None).items.shape == (6, 16)
    state = safetensors.torch.load_file(file := tmp_path / "model.safetensors")
    token = next(name for name in state if name.endswith("cls_token"))
    for name in token.replace("cls_token", "register_tokens"), "adapter.down.weight":
        safetensors.torch.save_file(state | {name: torch.ones(2, 16)}, file, {"format": "pt"})
        with pytest.raises(fewshot_uq.InputError, match=name.removeprefix("vit.")):
            extracted(tmp_path, None)


def test_a_local_folders_faults_are_named(tmp_path):
    saved("ViT", folder := tmp_path / "model")
    for change, words in [
        ((folder / "preprocessor_config.json").unlink, "Save its image processor"),
        ((folder / "model.safetensors").unlink, "needs config.json and the weights"),
        ((folder / "adapter_config.json").touch, "PEFT adapter"),
        ((folder / "config.json").unlink, "PEFT adapter"),
        (lambda: folder.rename(tmp_path / "moved"), "does not exist"),
    ]:
        change()
        with pytest.raises(fewshot_uq.InputError, match=words) as refusal:
            extracted(folder, None)
        assert "connection" not in str(refusal.value)
        assert "huggingface.co" not in str(refusal.value)


def test_a_processor_that_does_more_is_refused(tmp_path):
    saved("ViT", tmp_path)
    transformers.Siglip2ImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(fewshot_uq.InputError, match="does more than resize"):
        extracted(tmp_path, None)
