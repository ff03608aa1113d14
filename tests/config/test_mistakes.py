"""Each mistake gets status 2 and one message, before anything is written."""

import pytest


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ways": 9}, ["id.npz has 8 class", "needs 9"]),
        ({"shots": 16}, ["needs 32 images", "'0' has 30"]),
        ({"ood": "held-out", "ways": 5}, ["held-out", "needs 10"]),
        ({"ways": 1}, ["ways", "greater than or equal to 2"]),
        ({"ways": "5,x"}, ["ways", "'x'"]),
        ({"ways": "3,3"}, ["appears twice"]),
        ({"ways": 2000, "shots": 50}, ["limits"]),
        ({"episodes": 0}, ["episodes"]),
        ({"heads": "ield"}, ["no head 'ield'", "'iedl'"]),
        ({"heads": "iedl(lambda=1)"}, ["unknown key 'lambda'", "'lambda1'"]),
        ({"heads": "iedl(lambda1=nan)"}, ["lambda1", "finite"]),
        ({"device": "gpu"}, ["'gpu' is not available"]),
        ({"id": "mini-imagnet"}, ["'mini-imagenet'"]),
        ({"id": "no/such/folder"}, ["does not exist"]),
        ({"id": "torchvision:CIFAR1"}, ["'CIFAR10'"]),
        ({"id": "held-out"}, ["only be an OOD source"]),
        ({"heads": "matching"}, ["no head 'matching'", "Choose from"]),
        ({"heads": "iedl(lambda1=0.1|0.10)"}, ["a value twice"]),
        ({"heads": "iedl(lambda1=0.1|-1)"}, ["lambda1", "greater than or equal"]),
        ({"heads": f"iedl(lambda1={'1|' * 20}2,penalty={'1|' * 20}2)"}, ["200 heads", "441"]),
        ({"shot": 1}, ["unrecognized", "--shot"]),
    ],
)
def test_mistaken_settings(refuses, features, change, words):
    refuses(features | change, *words)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("episode: 5", ["unknown key 'episode'", "'episodes'"]),
        ("seed: 1\nseed: 2", ["line 2", "given twice"]),
        ("ways: [5", ["not valid YAML"]),
        ("heads: {head: iedl, per_setting: {5x1: {lambda1: 1}}}", ["'5x1' is no setting"]),
        ("- edl", ["key: value"]),
        ("format_version: 3", ["newer"]),
        ("backbone: {model: resnet18, checkpiont: x}", ["'checkpoint'"]),
    ],
)
def test_mistaken_configs(refuses, features, tmp_path, text, words):
    (tmp_path / "c.yaml").write_text(text)
    refuses(features, "c.yaml", *words, config=[tmp_path / "c.yaml"])


def test_missing_settings_and_configs(refuses):
    refuses({"ood": "digits"}, "'id' is missing")
    refuses({}, "'paper'", config=["papr"])
