import pickle
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
import transformers
from extracting import CPU, extracted, plain_features
from helpers import pictures, tiny_network

import fewshot_uq
from fewshot_uq.backbones import extraction
from fewshot_uq.backbones.backbone import load_backbone
from fewshot_uq.config.backbone import BackboneSpec
from fewshot_uq.config.source import Source
from fewshot_uq.data.opening import open_source
from fewshot_uq.data.screening import screen


def test_a_timm_backbone_gives_timms_features_and_is_known_to_have_seen_imagenet():
    pool = extracted("resnet18.a1_in1k")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
    np.testing.assert_allclose(pool.items, plain_features(model), atol=1e-4)
    assert pool.origin.saw_test_classes == "yes"
    assert extracted("resnet18.a1_in1k", data=pictures("ab")).origin.saw_test_classes == "unknown"


def test_real_images_give_the_reference_features(shared):
    pool = open_source(Source.model_validate(shared / "data" / "mini-imagenet")).take(
        np.arange(0, 12000, 400)
    )
    backbone = load_backbone(BackboneSpec(model="resnet18.a1_in1k"), 84, None)
    expected = np.load(shared / "reference" / "mini-imagenet-test.npz")["features"][::400]
    np.testing.assert_allclose(
        extraction.extract(backbone, screen(pool), CPU).items, expected, rtol=1e-3, atol=1e-4
    )


def test_a_hugging_face_model_by_name():
    pool = extracted("facebook/dinov2-small", 56)
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    np.testing.assert_allclose(pool.items, plain_features(model, 56).pooler_output, atol=1e-3)
    assert pool.origin.saw_test_classes == "yes"


def test_an_untrained_pooler_is_not_used(tmp_path):
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, **sizes))
    model.save_pretrained(tmp_path)
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32}, resample=3)
    processor.save_pretrained(tmp_path)
    expected = plain_features(model.vit, mean=0.5, std=0.5).last_hidden_state[:, 0]
    np.testing.assert_allclose(extracted(tmp_path, None).items, expected, atol=1e-4)


def test_several_backbones_in_one_run(cli, images, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        torch.save(tiny_network().state_dict(), tmp_path / name / "best.pth")
    checkpoints = [tmp_path / name / "best.pth" for name in "ab"]
    settings = images | {"backbone": "helpers:tiny_network", "saw_test_classes": "no"}
    outcome = cli("run", **settings, checkpoint=checkpoints, out=tmp_path / "out")
    assert " ".join(outcome.out.split()).count("saw the test classes: no") == 2
    means = (
        fewshot_uq.load_results(tmp_path / "out")
        .to_dataframe()
        .query("metric == 'nll' and head == 'edl'")
    )
    assert means.backbone.nunique() == means["mean"].nunique() == 2


CODE = "from torch import nn\nimport torch\nclass Net(nn.Module):\n"


CODE += "    def forward(self, x):\n        return {}\n"


@pytest.mark.parametrize(
    ("returns", "words"),
    [
        ("x, x", "a tuple"),
        ("x[:, 0]", "shape"),
        ("x + torch.rand(1)", "random"),
        ("x / 0", "finite"),
        ("torch.batch_norm(x, *[None] * 4, True, 0.1, 1e-5, False)", "other images"),
        ("x / x.max()", "other images"),
        ("x.cumsum(0)", "other images"),
        ("x / len(x)", "other images"),
        ("x.view(7)", "--image-size"),
        (")", "SyntaxError"),
    ],
)
def test_unusable_modules(cli, images, tmp_path, returns, words):
    (tmp_path / "net.py").write_text(CODE.format(returns))
    cli("run", **images | {"backbone": f"{tmp_path}/net.py:Net"}, out=tmp_path / "out").refused(
        words
    )


@pytest.mark.parametrize(
    ("name", "words"),
    [("resnet18.a1_in1", "'resnet18.a1_in1k'"), ("helpers:tiny_net", "'tiny_network'")],
)
def test_a_mistyped_backbone_gets_the_nearest_name(cli, images, tmp_path, name, words):
    cli("run", **images | {"backbone": name}, out=tmp_path / "out").refused(words)


OWN = """
from torch import nn
from neighbour_of_own import Doubled
class Net(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 4, 3)
        self.then, self.last = Doubled(), lambda x: x.relu()
    def forward(self, x):
        return self.last(self.then(super().forward(x)))
"""
NEIGHBOUR = "import torch\nclass Doubled(torch.nn.Module):\n    forward = lambda _, x: 2 * x"
LOADING = """
import pickle, sys
backbone, pixels = pickle.load(sys.stdin.buffer)
pickle.dump((backbone.features(pixels).numpy(), backbone.weights), sys.stdout.buffer)
"""


def test_a_backbone_of_the_users_own_code_is_pickled_for_another_process(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    (tmp_path / "neighbour_of_own.py").write_text(NEIGHBOUR)
    backbone = load_backbone(BackboneSpec(model=f"{tmp_path}/own.py:Net"), 40, None)
    pixels = torch.from_numpy(pictures("a", 3, 40)["a"])
    expected = backbone.features(pixels)
    (tmp_path / "own.py").unlink()
    command, pickled = [sys.executable, "-c", LOADING], pickle.dumps((backbone, pixels))
    found, weights = pickle.loads(subprocess.check_output(command, input=pickled))
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert weights == backbone.weights


def test_a_network_of_one_channel_gets_grey_images(caplog):
    caplog.set_level("INFO", "fewshot_uq")
    layer = torch.nn.Conv2d(1, 2, 1)
    grey = {"a": np.full((1, 8, 8), 51, np.uint8), "b": np.full((1, 8, 8), 255, np.uint8)}
    found = extracted(layer, 8, grey, mean=0, std=1).items
    expected = layer(torch.tensor([0.2, 1]).view(2, 1, 1, 1)).detach().flatten(1)
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert "gets grey images" in caplog.text
