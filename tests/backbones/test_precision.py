import json

import numpy as np
import pytest
import timm
import torch
import yaml
from extracting import extracted, plain_features
from torch import nn

import fewshot_uq
from fewshot_uq.backbones import precision
from fewshot_uq.fewshot import features


def trained_looking(module):
    generator = torch.Generator().manual_seed(0)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.1, generator=generator)
            layer.weight.data.uniform_(0.5, 1.5, generator=generator)
            layer.bias.data.normal_(0, 0.1, generator=generator)
    return module.eval()


def timm_model(name, tmp_path):
    """As a module, and as the settings that load it as library code."""
    torch.manual_seed(0)
    model = trained_looking(timm.create_model(name, num_classes=0))
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    return model, {"model": name, "checkpoint": tmp_path / "weights.pt"}


def spread_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean(0))


# The last adds to a convolution's output before the next batch norm, so it cannot be folded.
@pytest.mark.parametrize("name", ["resnet10t", "mobilenetv3_small_050", "resnetv2_18"])
def test_folding_batch_norm_leaves_the_features(name, tmp_path):
    model, spec = timm_model(name, tmp_path)
    about = {key: model.pretrained_cfg[key] for key in ("mean", "std")}
    expected = plain_features(model, **about).numpy()
    found = extracted(**spec, crop="none").items
    assert abs(found - expected).max() <= 1e-4 * abs(expected).max()


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_16_bits_without_their_instructions_are_torchs_own(name):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 5, 3), nn.ReLU(), nn.Flatten(), nn.Linear(800, 64))
    exact = plain_features(model).numpy()
    with torch.autocast("cpu", getattr(torch, name)):
        expected = plain_features(model).float().numpy()
    found = extracted(model, extraction_precision=name).items
    assert spread_error(found, expected) < spread_error(exact, expected) / 3


def test_features_past_float16s_range_are_taken_in_float32():
    model = nn.Sequential(nn.Conv2d(3, 4, 32), nn.Flatten())
    model[0].weight.data *= 1e6
    found = extracted(model, extraction_precision="float16").items
    np.testing.assert_allclose(found, plain_features(model), rtol=1e-3, atol=10)


@pytest.fixture
def cpu_with_bfloat16(monkeypatch):
    """Torch's own bfloat16 kernels then run, however slowly."""
    for module in features, precision:
        monkeypatch.setattr(module, "quickest_precision", lambda device: "bfloat16")
    return monkeypatch


def steady_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.AdaptiveAvgPool2d(2), nn.Flatten())


def recorded(results):
    (record,) = results.provenance["backbones"].values()
    return record["extraction_precision"]


@pytest.mark.usefixtures("cpu_with_bfloat16")
class TestTheDefault:
    @pytest.fixture
    def run(self, images):
        images["backbone"] = f"{__file__}:steady_network"
        return lambda **settings: fewshot_uq.run(**images | settings)

    def test_it_is_recorded_pinned_and_shown(self, run, tmp_path):
        results = run(out=tmp_path / "out")
        assert recorded(results) == "bfloat16"
        assert "bfloat16" in results.table()
        config = yaml.safe_load((tmp_path / "out" / "config.yaml").read_text())
        assert config["backbone"][0]["extraction_precision"] == "bfloat16"

    def test_it_is_float32_under_paper_and_for_shards(self, run, tmp_path):
        assert recorded(run(protocol="paper")) == "float32"
        assert recorded(run(shard="0/2", episodes=20, out=tmp_path / "out")) == "float32"

    def test_a_backbone_that_would_suffer_stays_in_float32_unless_forced(self, run):
        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.AdaptiveAvgPool2d(2), nn.Flatten())
        model[0].bias.data += 100  # which leaves few bits for what tells images apart
        assert recorded(run(backbone=model)) == "float32"
        forced = {"model": model, "extraction_precision": "bfloat16"}
        assert recorded(run(backbone=forced)) == "bfloat16"

    def test_code_that_fails_in_16_bits_stays_in_float32(self, run):
        class ThroughNumpy(nn.Conv2d):
            def forward(self, images):
                return torch.from_numpy(super().forward(images).numpy())

        assert recorded(run(backbone=ThroughNumpy(3, 8, 3))) == "float32"
        with pytest.raises(fewshot_uq.InputError, match="fails in bfloat16"):
            run(backbone={"model": ThroughNumpy(3, 8, 3), "extraction_precision": "bfloat16"})

    def test_a_folder_from_before_the_record_resumes_in_float32(self, run, tmp_path):
        forced = {"model": f"{__file__}:steady_network", "extraction_precision": "float32"}
        run(backbone=forced, out=tmp_path / "out")
        path = tmp_path / "out" / "provenance.json"
        stored = json.loads(path.read_text())
        for backbone in stored["backbones"].values():
            del backbone["extraction_precision"]
        path.write_text(json.dumps(stored))
        resumed = run(episodes=20, out=tmp_path / "out")
        assert resumed.per_episode().equals(run(backbone=forced, episodes=20).per_episode())

    def test_a_folder_keeps_its_precision_on_another_cpu(self, run, cpu_with_bfloat16, tmp_path):
        run(out=tmp_path / "out")
        cpu_with_bfloat16.undo()
        assert recorded(run(episodes=20, out=tmp_path / "out")) == "bfloat16"

    def test_images_take_the_precision_of_the_features_beside_them(self, run, images, tmp_path):
        spec = {"model": images["backbone"], "extraction_precision": "float32"}
        fewshot_uq.extract(images["ood"], backbone=spec, out=tmp_path / "ood.npz")
        assert recorded(run(ood=tmp_path / "ood.npz")) == "float32"


def test_two_precisions_are_never_mixed(cli, images, tmp_path):
    files = {key: tmp_path / f"{key}.npz" for key in ("id", "ood")}
    for (key, path), name in zip(files.items(), ["float32", "bfloat16"], strict=True):
        cli(
            "extract", images[key], backbone=images["backbone"], extraction_precision=name, out=path
        )
    cli("run", **images | files, out=tmp_path / "mixed").refused("precisions differ")

    assert cli("run", **images, out=tmp_path / "a").status == 0
    rounded = images | {"extraction_precision": "bfloat16"}
    cli("run", **rounded, out=tmp_path / "a").refused("extraction_precision")
    assert cli("run", **rounded, out=tmp_path / "b").status == 0
    both = fewshot_uq.load_results(tmp_path / "a", tmp_path / "b").to_dataframe()
    assert both.backbone.nunique() == 2
