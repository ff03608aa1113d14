"""Resuming whole networks, and what their folder keeps apart."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from filelock import FileLock
from helpers import snapshot, train_networks
from stored_networks import checkpoint

import fewshot_uq
from fewshot_uq import InputError
from fewshot_uq.config.networks import NetworkConfig
from fewshot_uq.networks import runner
from fewshot_uq.results import networks as stored
from fewshot_uq.training import checkpoint as checkpoints
from fewshot_uq.training.loop import Trainer


@pytest.mark.parametrize("method", ["dropout", "kl-pn", "postnet", "iedl"])
def test_interrupted_and_extended_training_ends_as_unbroken_training(
    method, settings, tmp_path, monkeypatch
):
    settings = settings | {"methods": method, "outliers": "factor-analysis", "noise": 0.1}
    unbroken = train_networks(tmp_path / "a", settings, epochs=4).per_seed()
    train_networks(tmp_path / "b", settings, epochs=1)
    fit_epoch, fitted = Trainer._fit_epoch, []

    def interrupted_once(self, epoch):
        fitted.append(epoch)
        loss = fit_epoch(self, epoch)
        if fitted == [1, 2]:
            raise KeyboardInterrupt
        return loss

    monkeypatch.setattr(Trainer, "_fit_epoch", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train_networks(tmp_path / "b", settings, epochs=4)
    with pytest.raises(InputError, match="unfinished"):
        fewshot_uq.load_network_results(tmp_path / "b").table()
    pd.testing.assert_frame_equal(
        train_networks(tmp_path / "b", settings, epochs=4).per_seed(), unbroken, check_exact=True
    )
    assert fitted == [1, 2, 2, 3]


def test_other_test_data_need_no_new_training(settings, tmp_path, monkeypatch, caplog):
    first = train_networks(tmp_path, settings, methods="softmax,edl").to_dataframe(methods="edl")
    monkeypatch.delattr(Trainer, "_fit_epoch")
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
    jobs = runner._jobs(NetworkConfig.load(None, settings | {"seeds": 2}), tmp_path / "out")
    held, order, finish = jobs[0].key.folder_in(tmp_path), [], runner._finish
    train_networks(tmp_path, settings, epochs=1)
    lock = FileLock(held / ".lock")
    lock.acquire()

    def finish_and_release(earlier, *arguments):
        order.append(earlier.job.seed)
        finish(earlier, *arguments)
        lock.release()

    monkeypatch.setattr(runner, "_finish", finish_and_release)
    assert set(train_networks(tmp_path, settings, seeds=2).per_seed().seed) == {0, 1}
    assert order == [1, 0]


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


@pytest.mark.parametrize("was_finished", [True, False])
def test_a_checkpoint_is_read_once(settings, tmp_path, was_finished):
    train_networks(tmp_path, settings, epochs=1)
    if not was_finished:
        next(tmp_path.rglob("result.json")).unlink()
    with mock.patch.object(checkpoints, "load_torch", wraps=checkpoints.load_torch) as load:
        assert set(train_networks(tmp_path, settings, epochs=2).per_seed().epochs) == {2}
    assert load.call_count == 1


@pytest.fixture
def formats(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "formats", tmp_path / "formats")


def test_a_folder_begun_with_other_ready_settings_resumes_from_its_own_config(formats):
    folder = formats / "1" / "networks"
    old = NetworkConfig.load(folder / "config.yaml", {})
    data = {key: getattr(old, key) for key in ("id", "test", "ood", "network", "batch_size")}
    before = snapshot(folder)
    with pytest.raises(InputError, match="trained otherwise"):
        fewshot_uq.run_network("mnist", out=folder, methods="postnet", seeds=1, **data)
    assert snapshot(folder) == before
    (path,) = folder.rglob("result.json")
    history = json.loads(path.read_text())["history"]
    fewshot_uq.run_network(folder / "config.yaml", out=folder, epochs=4)
    result = json.loads(path.read_text())
    assert result["history"][:-1] == history
    assert result["training"]["options"]["entropy_weight"] == 1e-6


def test_the_records_are_written_as_they_were_read(formats):
    folder = formats / "2" / "networks"
    (result,) = folder.rglob("result.json")
    for model, path in (stored.Result, result), (stored.NetworkRecord, folder / "network.json"):
        content = json.loads(path.read_text())
        content.pop("edition", None)
        model.read(path).write(path)
        assert json.loads(path.read_text()) == content
