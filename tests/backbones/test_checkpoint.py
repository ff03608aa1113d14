import argparse
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from extracting import extracted, plain_features
from helpers import tiny_network

import fewshot_uq


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda s: s,
        lambda s: {
            "state_dict": prefixed("module.", s),
            "epoch": 3,
            "args": argparse.Namespace(lr=1),
        },
        lambda s: {"model": prefixed("_orig_mod.backbone.", s), "best": np.float64(0.7)},
        None,
    ],
)
def test_checkpoints_in_the_usual_wrappers(tmp_path, wrap):
    model = timm.create_model("resnet10t", num_classes=64)
    path = tmp_path / ("w.pth.tar" if wrap else "w.safetensors")
    torch.save(wrap(model.state_dict()), path) if wrap else safetensors.torch.save_file(
        model.state_dict(), path
    )
    pool = extracted("resnet10t", checkpoint=path)
    model.reset_classifier(0)
    np.testing.assert_allclose(pool.items, plain_features(model), atol=1e-5)
    assert pool.origin.saw_test_classes == "unknown"


def test_a_transformer_at_its_own_normalisation_and_another_size(tmp_path):
    model = timm.create_model("vit_tiny_patch16_224", num_classes=0, img_size=32)
    torch.save(model.state_dict(), tmp_path / "w.pth")
    found = extracted("vit_tiny_patch16_224", checkpoint=tmp_path / "w.pth").items
    np.testing.assert_allclose(found, plain_features(model, mean=0.5, std=0.5), atol=1e-4)


@pytest.mark.parametrize(
    ("stored", "asked", "words"),
    [("resnet34", "resnet18", "layers that the model lacks"), ("resnet18", "resnet34", "lacks")],
)
def test_a_checkpoint_of_another_architecture_is_refused(tmp_path, stored, asked, words):
    torch.save(timm.create_model(stored).state_dict(), tmp_path / "w.pth")
    with pytest.raises(fewshot_uq.InputError, match=words):
        extracted(asked, checkpoint=tmp_path / "w.pth")


MATRIX = torch.ones(5, 8)


@pytest.mark.parametrize(
    "name",
    [
        "model.net.register_tokens",
        "model.net.cls_token",
        "model.net.0.lora_A",
        "model.net.fc_adapter.down.weight",
        "model.net.something_new.weight",
        "model.prompt_proj.weight",
        "model.bottleneck.weight",
        "lora.0.A",
    ],
)
def test_trained_tensors_that_are_no_head_are_refused(tmp_path, name):
    state = prefixed("model.net.", tiny_network().state_dict())
    torch.save(state | {name: MATRIX}, tmp_path / "w.pth")
    with pytest.raises(fewshot_uq.InputError, match=name.removeprefix("model.net.")):
        extracted(tiny_network(), checkpoint=tmp_path / "w.pth")


@pytest.mark.parametrize(
    ("further", "key"),
    [
        ({"net.out.weight": MATRIX, "net.out.bias": torch.ones(5)}, None),
        ({"out.weight": MATRIX, "out.bias": torch.ones(5)}, None),
        ({"net.mask_token": MATRIX, "net.decoder_blocks.0.weight": MATRIX}, None),
        ({"projector.0.weight": MATRIX, "queue": MATRIX, "accuracies": torch.ones(9)}, None),
        ({"opt": {"state": {0: {"exp_avg": MATRIX}}}, "net.0.indices": torch.arange(3)}, None),
        ({"discriminator.weight": MATRIX}, "net"),
    ],
)
def test_heads_and_the_state_of_training_are_left_out(tmp_path, further, key):
    model = tiny_network()
    torch.save(prefixed("net.", model.state_dict()) | further, tmp_path / "w.pth")
    found = extracted(tiny_network(), checkpoint=tmp_path / "w.pth", checkpoint_key=key).items
    np.testing.assert_allclose(found, plain_features(model).mean((2, 3)), atol=1e-5)


def test_a_checkpoint_with_two_networks_needs_a_choice(tmp_path):
    student, teacher = tiny_network(), tiny_network()
    torch.save(
        {"student": student.state_dict(), "teacher": teacher.state_dict()}, tmp_path / "w.pth"
    )
    with pytest.raises(fewshot_uq.InputError, match="student, teacher"):
        extracted(student, checkpoint=tmp_path / "w.pth")
    found = extracted(student, checkpoint=tmp_path / "w.pth", checkpoint_key="teacher").items
    np.testing.assert_allclose(found, plain_features(teacher).mean((2, 3)), atol=1e-5)
    assert student.training


class Hyperparameters(dict):
    """As Lightning has a class of its own for them."""


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_what_a_training_script_adds_is_skipped_and_never_run(tmp_path, protocol):
    model = tiny_network()
    extras = {
        "hyper_parameters": Hyperparameters(rate=0.1),
        "args": argparse.Namespace(out=Path("runs"), sizes={1, 2}),
        "version": torch.__version__,
        "optimizer": torch.optim.Adam(model.parameters()).state_dict(),
        "callback": MakesAFolder(tmp_path / "made"),
    }
    path = tmp_path / "last.ckpt"
    torch.save(extras | {"state_dict": model.state_dict()}, path, pickle_protocol=protocol)
    found = extracted(tiny_network(), checkpoint=path).items
    np.testing.assert_allclose(found, plain_features(model).mean((2, 3)), atol=1e-5)
    assert not (tmp_path / "made").exists()


def test_a_whole_pickled_module_gives_its_weights(tmp_path):
    torch.save(model := tiny_network(), tmp_path / "whole.pth")
    found = extracted(tiny_network(), checkpoint=tmp_path / "whole.pth").items
    np.testing.assert_allclose(found, plain_features(model).mean((2, 3)), atol=1e-5)
