"""A tiny random vision-language model, as a folder that open_clip opens."""

import json

import open_clip
import safetensors.torch
import torch

SHAPE = {
    "embed_dim": 16,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "layers": 1, "width": 16, "head_width": 8, "patch_size": 8},
    "text_cfg": {"context_length": 24, "vocab_size": 49408, "width": 8, "heads": 2, "layers": 1},
}


def tiny_clip(folder, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    colours = {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4]}
    config = {"model_cfg": SHAPE, "preprocess_cfg": colours}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model = open_clip.CLIP(**SHAPE)
    safetensors.torch.save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return folder
