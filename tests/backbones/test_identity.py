"""A backbone stays the same backbone when a library is upgraded, and only then."""

import json
from pathlib import Path

import pytest
import torch
from extracting import extracted
from helpers import pictures, tiny_network
from torch import nn

import fewshot_uq

MODEL = tiny_network()


def test_an_upgrade_that_describes_layers_otherwise_changes_nothing(images, tmp_path, monkeypatch):
    settings = images | {"backbone": MODEL, "heads": "prototype", "out": tmp_path / "out"}
    before = fewshot_uq.run(**settings).provenance["backbones"]["Sequential"]
    monkeypatch.setattr(nn.BatchNorm2d, "extra_repr", lambda _: "bias=True")
    after = fewshot_uq.run(**settings | {"episodes": 20}).provenance["backbones"]["Sequential"]
    assert before["fingerprint"] != after["fingerprint"]
    assert before["weights"] == after["weights"]


@pytest.mark.parametrize("other", [tiny_network(), nn.Sequential(*MODEL[:2], nn.Tanh())])
def test_other_weights_or_layers_are_another_experiment(images, tmp_path, other):
    settings = images | {"heads": "prototype", "out": tmp_path / "out"}
    fewshot_uq.run(**settings | {"backbone": MODEL})
    with pytest.raises(fewshot_uq.InputError, match="different experiment"):
        fewshot_uq.run(**settings | {"backbone": other})


def test_the_fingerprint_that_version_1_stored_is_still_given():
    path = Path(__file__).parents[1] / "formats" / "1" / "results" / "provenance.json"
    (stored,) = json.loads(path.read_text())["backbones"].values()
    with torch.random.fork_rng():
        origin = extracted("helpers:tiny_network", 12, pictures("ab")).origin
    assert origin.fingerprint == stored["fingerprint"]
