"""Training whole networks: the figures, early stopping, checkpoints and settings."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from filelock import FileLock
from helpers import network_arrays, train_networks
from sklearn.metrics import average_precision_score, roc_auc_score

import fewshot_uq
from fewshot_uq import InputError
from fewshot_uq.networks import runner, training
from fewshot_uq.networks.config import load_network_config
from fewshot_uq.networks.methods import METHODS


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return network_arrays(tmp_path_factory.mktemp("arrays"))


def checkpoint(folder):
    (path,) = folder.rglob("checkpoint.pt")
    return torch.load(path, weights_only=True)


def test_with_overlap_differential_entropy_finds_ood_points_and_entropy_does_not(tmp_path):
    results = fewshot_uq.run_network("gaussians", out=tmp_path, seeds=1)
    frame = results.to_dataframe(metrics="ood_auroc").set_index(["data", "score"])["mean"]
    apart, overlapping = frame["Gaussians, spread 1"], frame["Gaussians, spread 4"]
    assert apart["entropy"] > 99
    assert overlapping["differential_entropy"] > max(99, overlapping["entropy"] + 8)
    for kind in ("maps", "simplex"):
        assert len(list(tmp_path.glob(f"figures/*{kind}*.png"))) == 2


@pytest.mark.parametrize("method", METHODS)
def test_each_method_learns_and_its_metrics_are_scikit_learns(method, settings, tmp_path):
    changes = {"methods": method, "outliers": "uniform-noise", "epochs": 8, "batch_size": 16}
    results = train_networks(tmp_path, settings | changes)
    found = results.per_seed().set_index(["metric", "score"]).value / 100
    arrays = np.load(next(tmp_path.rglob("scores.npz")))
    count = len(arrays["labels"])
    is_correct = arrays["predicted"][:count] == np.sort(
        np.load(settings["test"])["labels"], kind="stable"
    )
    assert 0.6 < found["accuracy", ""] == pytest.approx(is_correct.mean()) != 1
    for key in (key for key in arrays if "certainty." in key):
        name, score = key.partition(".")[2], arrays[key] * (-1 if key.startswith("un") else 1)
        is_inside = np.arange(len(score)) < count
        assert [found[m, name] for m in ("ood_aupr", "ood_auroc", "conf_aupr")] == pytest.approx(
            [
                average_precision_score(is_inside, score),
                roc_auc_score(~is_inside, -score),
                average_precision_score(is_correct, score[:count]),
            ]
        )


def test_a_prior_network_learns_the_flat_dirichlet_on_its_outliers(settings, tmp_path):
    like_the_ood = {"source": settings["ood"].with_name("outliers.npz")}
    changes = {"methods": "rkl-pn", "outliers": like_the_ood, "epochs": 25, "batch_size": 16}
    results = train_networks(tmp_path, settings | changes)
    arrays = np.load(next(tmp_path.rglob("scores.npz")))
    inside, outside = np.split(arrays["certainty.alpha0"], [len(arrays["labels"])])
    assert 2 < np.median(outside) < 8 and np.median(inside) > 30  # the targets are 4 and 104
    assert "OOD training data of rkl-pn: outliers.npz" in results.table("markdown")


def test_early_stopping_tests_the_best_epoch(settings, tmp_path):
    stopped = train_networks(tmp_path / "a", settings, epochs=60, patience=4).per_seed()
    accuracies = [epoch["validation_accuracy"] for epoch in checkpoint(tmp_path / "a")["history"]]
    best = stopped.best_epoch[0]
    assert accuracies[best - 1] == max(accuracies) and len(accuracies) == best + 4
    cut_there = train_networks(tmp_path / "b", settings, epochs=int(best)).per_seed()
    assert list(stopped.value) == list(cut_there.value)
    last, kept = (checkpoint(tmp_path / "a")[key] for key in ("weights", "best_weights"))
    assert not any(map(torch.equal, last.values(), kept.values()))


def test_the_test_data_do_not_steer_training(settings, tmp_path):
    train_networks(tmp_path / "a", settings)
    data = np.load(settings["test"])
    np.savez(tmp_path / "test.npz", features=-data["features"], labels=data["labels"])
    train_networks(tmp_path / "b", settings, test=tmp_path / "test.npz")
    first, second = (checkpoint(tmp_path / name)["best_weights"] for name in "ab")
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("method", ["dropout", "kl-pn", "postnet", "iedl"])
def test_interrupted_and_extended_training_ends_as_unbroken_training(
    method, settings, tmp_path, monkeypatch
):
    settings = settings | {"methods": method, "outliers": "factor-analysis", "noise": 0.1}
    unbroken = train_networks(tmp_path / "a", settings, epochs=4).per_seed()
    train_networks(tmp_path / "b", settings, epochs=1)
    fit_epoch, fitted = training._Trainer.fit_epoch, []

    def interrupted_once(self, rows, epoch):
        fitted.append(epoch)
        loss = fit_epoch(self, rows, epoch)
        if fitted == [1, 2]:
            raise KeyboardInterrupt
        return loss

    monkeypatch.setattr(training._Trainer, "fit_epoch", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train_networks(tmp_path / "b", settings, epochs=4)
    with pytest.raises(InputError, match="unfinished"):
        fewshot_uq.load_network_results(tmp_path / "b").table()
    pd.testing.assert_frame_equal(
        train_networks(tmp_path / "b", settings, epochs=4).per_seed(), unbroken, check_exact=True
    )
    assert fitted == [1, 2, 2, 3]


def test_training_leaves_the_callers_random_state_alone(settings, tmp_path):
    before = torch.get_rng_state()
    train_networks(tmp_path, settings, methods="dropout")
    assert torch.equal(before, torch.get_rng_state())


def test_other_test_data_need_no_new_training(settings, tmp_path, monkeypatch, caplog):
    first = train_networks(tmp_path, settings, methods="softmax,edl").to_dataframe(methods="edl")
    monkeypatch.delattr(training._Trainer, "fit_epoch")
    more = [settings["ood"], settings["ood"].with_name("outliers.npz")]
    second = train_networks(tmp_path, settings, methods="edl", ood=more).to_dataframe()
    assert (
        set(second.method) == {"edl"} and "softmax on train.npz, seed(s) 0: left out" in caplog.text
    )
    assert list(second[second.ood != "outliers.npz"]["mean"]) == list(first["mean"])
    assert "outliers.npz" in set(second.ood)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"learning_rate": 0.5}, "learning_rate is 0.01 there and 0.5 here"),
        (
            {"methods": [{"method": "edl", "annealing_epochs": 3, "name": "edl"}]},
            "annealing_epochs",
        ),
        ({"validation_share": 0.3}, "validation_share"),
        ({"epochs": 2}, "has had 3 epochs"),
    ],
)
def test_a_folder_never_mixes_trainings(change, words, settings, tmp_path):
    before = train_networks(tmp_path, settings).table()
    for _ in ("with the checkpoint", "with the result alone"):
        with pytest.raises(InputError, match=words):
            train_networks(tmp_path, settings, **change)
        assert fewshot_uq.load_network_results(tmp_path).table() == before
        for path in tmp_path.rglob("checkpoint.pt"):
            path.unlink()


def test_changed_training_data_under_the_same_name(settings, tmp_path):
    copy = shutil.copy(settings["id"], tmp_path)
    train_networks(tmp_path / "out", settings, id=copy)
    data = dict(np.load(copy))
    data["features"][7, 0] += 1
    np.savez(copy, **data)
    with pytest.raises(InputError, match="trained otherwise: data is"):
        train_networks(tmp_path / "out", settings, id=copy)


def test_a_network_that_another_process_holds_is_left_for_last(settings, tmp_path, monkeypatch):
    jobs = runner._jobs(load_network_config(None, settings | {"seeds": 2}))
    held, order, finish = jobs[0].key.folder_in(tmp_path), [], runner._finish
    train_networks(tmp_path, settings, epochs=1)
    lock = FileLock(held / ".lock")
    lock.acquire()

    def finish_and_release(job, *arguments):
        order.append(job.seed)
        finish(job, *arguments)
        lock.release()

    monkeypatch.setattr(runner, "_finish", finish_and_release)
    assert set(train_networks(tmp_path, settings, seeds=2).per_seed().seed) == {0, 1}
    assert order == [1, 0]


def test_a_diverging_loss_is_an_error_and_a_lower_rate_may_follow(cli, settings, tmp_path):
    flags = {key: settings[key] for key in ("id", "test", "ood", "network", "epochs")}
    outcome = cli("network", **flags, methods="softmax", learning_rate=1e20, out=tmp_path)
    outcome.refused("softmax on train.npz, seed 0", "diverged", "epoch 1", "learning rate")
    assert cli("network", **flags, methods="softmax", out=tmp_path).status == 0


def test_the_others_finish_when_one_diverges_and_it_blocks_nothing(settings, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"learning_rate=1e\+20.*diverged.*1 of the 2 networks"):
        train_networks(tmp_path, settings, methods="softmax(learning_rate=1e20),edl")
    monkeypatch.delattr(training._Trainer, "fit_epoch")
    assert set(train_networks(tmp_path, settings).to_dataframe().method) == {"edl"}


def test_an_abandoned_extension_leaves_the_finished_result(settings, tmp_path, monkeypatch):
    before = train_networks(tmp_path, settings).table()
    with monkeypatch.context() as patch, pytest.raises(NameError):
        patch.delattr(runner, "measure")
        train_networks(tmp_path, settings, epochs=5)
    assert len(checkpoint(tmp_path)["history"]) == 5
    assert train_networks(tmp_path, settings).table() == before


def test_later_seeds_and_noise_levels_join_the_earlier_ones(settings, tmp_path):
    train_networks(tmp_path, settings, seeds=2)
    frame = train_networks(tmp_path, settings, seed=5, noise=[0, 1]).per_seed(metrics="accuracy")
    assert frame[["noise", "seed"]].to_numpy().tolist() == [[0, 0], [0, 1], [0, 5], [1, 5]]
    assert len(list(tmp_path.rglob("checkpoint.pt"))) == 4


def test_a_prior_network_answers_inputs_of_any_size(settings, tmp_path):
    huge = 1e4 * np.random.default_rng(0).normal(size=(200, 24)), np.zeros(200, int)
    results = train_networks(
        tmp_path, settings, methods="kl-pn", outliers="uniform_noise", ood=huge
    )
    assert results.to_dataframe()["mean"].notna().all()


def test_a_network_that_learns_nothing_is_flagged(settings, tmp_path):
    assert "constant answer" not in train_networks(tmp_path / "a", settings).table("markdown")
    dead = train_networks(tmp_path / "b", settings, learning_rate=1e4, epochs=1)
    assert "edl, seed 0, is no better than a constant answer" in dead.table("markdown")


@pytest.mark.parametrize("name", ["checkpoint.pt", "result.json", "network.json"])
def test_damaged_and_newer_files(name, settings, tmp_path):
    train_networks(tmp_path, settings)
    (path,) = tmp_path.rglob(name)
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match=f"{name} is damaged"):
        train_networks(tmp_path, settings, epochs=4)
    if name == "checkpoint.pt":
        torch.save({"format_version": 99}, path)
    else:
        path.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer fewshot-uq"):
        train_networks(tmp_path, settings, epochs=4)
    path.unlink()
    assert set(train_networks(tmp_path, settings, epochs=4).per_seed().epochs) == {4}


def test_other_peoples_files_are_not_overwritten(cli, features, settings, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    cli("network", "gaussians", out=tmp_path).refused("config.yaml", "another --out")
    assert (tmp_path / "config.yaml").read_text() == "mine"
    train_networks(tmp_path / "networks", settings)
    cli("run", **features, out=tmp_path / "networks").refused("not a few-shot results folder")


def test_the_stored_config_repeats_the_experiment(settings, tmp_path):
    methods = ["iedl(lambda1=0.1, epochs=2)", {"method": "edl", "name": "Mine", "seeds": 2}]
    first = train_networks(tmp_path / "a", settings, methods=methods)
    again = fewshot_uq.run_network(tmp_path / "a" / "config.yaml", out=tmp_path / "b")
    assert again.table("csv") == first.table("csv") == (tmp_path / "b/summary.csv").read_text()
    counts = again.per_seed(metrics="accuracy")[["method", "seed", "epochs"]].to_numpy().tolist()
    assert counts == [["iedl(lambda1=0.1)", 0, 2], ["Mine", 0, 3], ["Mine", 1, 3]]


def test_naming_a_configs_method_keeps_its_settings_and_flags_override_them():
    config = load_network_config(
        "cifar10", {"methods": "iedl,EDL(epochs=7),iedl(annealing_epochs=2)"}
    )
    iedl, edl, changed = config.methods
    assert (iedl.label, iedl.build().lambda1, changed.build().lambda1) == ("iedl", 0.05, 0.05)
    assert changed.label == "iedl(annealing_epochs=2, lambda1=0.05)"
    assert [config.setting_of(edl, key) for key in ("learning_rate", "epochs")] == [1e-4, 7]
    config = load_network_config("cifar10", {"methods": "edl", "learning_rate": "0.3"})
    assert config.setting_of(config.methods[0], "learning_rate") == 0.3
    config = load_network_config("cifar10", {"methods": "edl,edl(learning_rate=0.3)"})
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
        ("methods: edl\nformat_version: 2", "newer"),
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
