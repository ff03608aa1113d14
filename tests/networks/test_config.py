import pytest
import torch
from helpers import in_network, train_networks

import fewshot_uq
from fewshot_uq.config.networks import NetworkConfig


def test_the_stored_config_repeats_the_experiment(settings, tmp_path):
    methods = ["iedl(lambda1=0.1, epochs=2)", {"method": "edl", "name": "Mine", "seeds": 2}]
    first = train_networks(tmp_path / "a", settings, methods=methods)
    again = fewshot_uq.run_network(tmp_path / "a" / "config.yaml", out=tmp_path / "b")
    assert again.table("csv") == first.table("csv") == (tmp_path / "b/summary.csv").read_text()
    counts = again.per_seed(metrics="accuracy")[["method", "seed", "epochs"]].to_numpy().tolist()
    assert counts == [["iedl(lambda1=0.1)", 0, 2], ["Mine", 0, 3], ["Mine", 1, 3]]


def test_naming_a_configs_method_keeps_its_settings_and_flags_override_them():
    config = NetworkConfig.load(
        "cifar10", {"methods": "iedl,EDL(epochs=7),iedl(annealing_epochs=2)"}
    )
    iedl, edl, changed = config.methods
    assert (iedl.label, in_network(iedl).lambda1, in_network(changed).lambda1) == (
        "iedl",
        0.05,
        0.05,
    )
    assert changed.label == "iedl(annealing_epochs=2, lambda1=0.05)"
    assert [config.setting_of(edl, key) for key in ("learning_rate", "epochs")] == [1e-4, 7]
    config = NetworkConfig.load("cifar10", {"methods": "edl", "learning_rate": "0.3"})
    assert config.setting_of(config.methods[0], "learning_rate") == 0.3
    config = NetworkConfig.load("cifar10", {"methods": "edl,edl(learning_rate=0.3)"})
    assert [spec.label for spec in config.methods] == ["edl", "edl(learning_rate=0.3)"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("methods: idel", "Did you mean 'iedl'"),
        ("methods: iedl(lambda=1)", "Did you mean 'lambda1'"),
        ("methods: [edl, edl]", "appears twice"),
        ("methods: kl-pn", "needs OOD training data"),
        ("methods: edl\nepoch: 3", "Did you mean 'epochs'"),
        ("methods: edl\nepochs: 0", "epochs"),
        ("methods: edl\nmetrics: acuracy", "Did you mean 'accuracy'"),
        ("methods: edl\nmetrics: ood_aupr:alpha", "Did you mean 'ood_aupr:alpha0'"),
        ("methods: edl\ngaussians: 1", "'id' does not apply"),
        ("methods: edl\npixel_range: [1, 0]", "black"),
        ("methods: edl\nformat_version: 3", "newer"),
        ("heads: edl", "fewshot-uq run"),
        ("seeds: 2", "'methods' is missing"),
    ],
)
def test_mistakes_in_a_config_are_found_before_any_work(text, words, cli, tmp_path):
    (tmp_path / "c.yaml").write_text(f"id: a\nood: b\nnetwork: mlp\n{text}")
    cli("network", tmp_path / "c.yaml", out=tmp_path / "out").refused(words)
    assert not (tmp_path / "out").exists()


def test_a_network_config_given_to_run(cli, tmp_path):
    cli("run", "mnist", out=tmp_path).refused("fewshot-uq network mnist")


def test_what_is_for_images_is_refused_for_features(settings, tmp_path):
    with pytest.raises(fewshot_uq.InputError, match="is for images"):
        train_networks(tmp_path, settings, methods="kl-pn", outliers="tanh-factors")
    with pytest.raises(fewshot_uq.InputError, match="or resized"):
        train_networks(tmp_path, settings, ood={"source": settings["ood"], "resampling": "nearest"})


def test_the_ready_prior_network_aims_at_101_for_the_label_and_1_elsewhere():
    for name in ("mnist", "cifar10"):
        (spec,) = NetworkConfig.load(name, {"methods": "kl-pn"}).methods
        target = torch.tensor([[101.0] + [1.0] * 9], dtype=torch.float64)
        loss = in_network(spec).loss(target.log(), torch.tensor([0]), 0)
        assert loss.item() == pytest.approx(0, abs=1e-9)
