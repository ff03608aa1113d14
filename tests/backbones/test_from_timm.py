import re

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from extracting import extracted, plain_features

from fewshot_uq import InputError
from fewshot_uq.backbones.from_timm import _SAW_IMAGENET

HALVES = {"mean": 0.5, "std": 0.5}


def test_a_checkpoints_position_embeddings_are_resampled_as_timm_does(tmp_path):
    torch.save(timm.create_model("test_vit", img_size=64).state_dict(), path := tmp_path / "w.pth")
    oracle = timm.create_model(
        "test_vit", True, num_classes=0, img_size=32, pretrained_cfg_overlay={"file": path}
    )
    found = extracted("test_vit", checkpoint=path).items
    np.testing.assert_allclose(found, plain_features(oracle, **HALVES), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("vit_small_patch16_224", {}), ("vit_base_patch32_clip_224", HALVES)],
)
def test_a_checkpoint_needs_a_tag_where_tags_differ_in_colours_or_activation(name, settings):
    with pytest.raises(InputError, match=f"Name a tag.*{name}"):
        extracted(name, checkpoint="w.pth", **settings)


@pytest.fixture
def small_clips(monkeypatch):
    """CLIP's architectures, one narrow block deep."""
    build = timm.models.vision_transformer.build_model_with_cfg

    def narrow(*arguments, **options):
        return build(*arguments, **options | {"depth": 1, "embed_dim": 24})

    monkeypatch.setattr(timm.models.vision_transformer, "build_model_with_cfg", narrow)


def clip(name, **options):
    model = timm.create_model(name, **{"num_classes": 0} | options)
    for tensor in model.parameters():
        tensor.data.normal_(std=0.3)
    return model


def clip_features(model):
    return plain_features(model, 224, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])


@pytest.mark.parametrize("source", ["checkpoint", "folder"])
def test_weights_that_were_trained_with_quick_gelu_get_it(small_clips, tmp_path, source):
    quick = clip("vit_base_patch32_clip_quickgelu_224.openai")
    found = {}
    for tag in "openai", "laion2b":
        model = clip(name := f"vit_base_patch32_clip_224.{tag}")
        model.load_state_dict(quick.state_dict())
        timm.models.save_for_hf(model, tmp_path / tag, safe_serialization=True)
        if source == "folder":
            found[tag] = extracted(f"local-dir:{tmp_path / tag}", 224)
        else:
            found[tag] = extracted(name, 224, checkpoint=tmp_path / tag / "model.safetensors")
    np.testing.assert_allclose(found["openai"].items, clip_features(quick), atol=2e-5)
    np.testing.assert_allclose(found["laion2b"].items, clip_features(model), atol=2e-5)
    assert abs(found["openai"].items - found["laion2b"].items).max() > 2e-4
    for key in "fingerprint", "weights":
        assert getattr(found["openai"].origin, key) != getattr(found["laion2b"].origin, key)


OPEN_CLIP = {
    "patch_embed.proj": "conv1",
    "^norm_pre": "ln_pre",
    r"^norm\.": "ln_post.",
    "blocks": "transformer.resblocks",
    r"norm(?=\d)": "ln_",
    r"qkv\.": "in_proj_",
    "attn.proj": "attn.out_proj",
    "fc1": "c_fc",
    "fc2": "c_proj",
}


def test_a_checkpoint_in_its_publishers_layout_is_converted(small_clips, tmp_path):
    model = clip(name := "vit_base_patch32_clip_224.laion2b")
    state = model.state_dict()
    for ours, theirs in OPEN_CLIP.items():
        state = {re.sub(ours, theirs, key): x for key, x in state.items()}
    state["class_embedding"] = state.pop("cls_token")[0, 0]
    state["positional_embedding"] = state.pop("pos_embed")[0]
    state["proj"] = torch.randn(24, 512)
    state = {f"module.visual.{key}": x for key, x in state.items()}
    state["module.token_embedding.weight"] = torch.ones(9, 9)
    torch.save({"state_dict": state}, path := tmp_path / "w.pth")
    expected = clip_features(model)
    np.testing.assert_allclose(extracted(name, 224, checkpoint=path).items, expected, atol=1e-4)
    projected = extracted(name, 224, checkpoint=path, projected=True).items
    np.testing.assert_allclose(projected, expected @ state["module.visual.proj"], atol=1e-4)

    with pytest.raises(InputError, match="Name the architecture"):
        extracted("vit_base_patch16_clip_224.laion2b", 224, checkpoint=path)
    torch.save(state | {"module.adapter.fc.weight": torch.ones(4, 24)}, path)
    with pytest.raises(InputError, match="adapter"):
        extracted(name, 224, checkpoint=path)


def test_dinov2s_registers_are_used_or_refused(small_clips, tmp_path):
    model = clip("vit_small_patch14_reg4_dinov2", img_size=28)
    state = model.state_dict()
    state["register_tokens"], state["mask_token"] = state.pop("reg_token"), torch.ones(1, 24)
    state["pos_embed"] = torch.cat([torch.zeros(1, 1, 24), state["pos_embed"]], 1)
    torch.save(state, path := tmp_path / "w.pth")
    found = extracted("vit_small_patch14_reg4_dinov2", 28, checkpoint=path).items
    np.testing.assert_allclose(found, plain_features(model, 28), atol=1e-4)
    with pytest.raises(InputError, match="register_tokens"):
        extracted("vit_small_patch14_dinov2", 28, checkpoint=path)


def test_a_local_folders_faults_are_named(tmp_path):
    timm.models.save_for_hf(
        model := timm.create_model("test_vit"), tmp_path, safe_serialization=True
    )
    state, file = model.state_dict(), tmp_path / "model.safetensors"
    without = {key: x for key, x in state.items() if key != "cls_token"}
    for change, words in [
        (
            lambda: safetensors.torch.save_file(state | {"blocks.0.lora": torch.ones(2)}, file),
            "lora",
        ),
        (lambda: safetensors.torch.save_file(without, file), "no weights for cls_token"),
        (file.unlink, "The folder needs"),
        ((tmp_path / "adapter_config.json").touch, "adapter"),
    ]:
        change()
        with pytest.raises(InputError, match=words) as refusal:
            extracted(f"local-dir:{tmp_path}")
        assert "connection" not in str(refusal.value)


def test_a_local_folder_takes_another_image_size(tmp_path):
    timm.models._hub.save_for_hf(timm.create_model("test_vit"), tmp_path, safe_serialization=True)
    oracle = timm.create_model(name := f"local-dir:{tmp_path}", True, num_classes=0, img_size=32)
    np.testing.assert_allclose(extracted(name).items, plain_features(oracle, **HALVES), atol=1e-4)


def test_a_deprecated_name(tmp_path):
    old, new = "gluon_resnet18_v1b", timm.create_model("resnet18", num_classes=0)
    torch.save(new.state_dict(), tmp_path / "w.pth")
    found = extracted(old, checkpoint=tmp_path / "w.pth").items
    np.testing.assert_allclose(found, plain_features(new), atol=1e-4)


def test_a_naflex_model():
    about = timm.models.NaFlexVitCfg(embed_dim=16, depth=1, num_heads=2, global_pool="avg")
    model = timm.models.NaFlexVit(about, num_classes=0)
    np.testing.assert_allclose(extracted(model).items, plain_features(model), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "has_seen"),
    [
        ("vit_small_patch16_224.dino", True),
        ("vit_base_patch16_224.mae", True),
        ("convnextv2_atto.fcmae", True),
        ("vit_small_patch14_dinov2.lvd142m", True),
        ("vit_base_patch16_clip_224.openai", False),
    ],
)
def test_tags_of_imagenet_training(name, has_seen):
    assert bool(_SAW_IMAGENET.search(timm.models.get_pretrained_cfg(name).tag)) == has_seen
