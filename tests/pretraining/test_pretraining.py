"""Training a backbone, and using its folder."""

import importlib.util
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
from extracting import extracted
from helpers import encoded, flags, pictures, snapshot, start, write_folders
from PIL import Image
from torch.nn.functional import cross_entropy

import fewshot_uq
from fewshot_uq import InputError
from fewshot_uq.backbones.pretrained import BackboneRecord
from fewshot_uq.config.files import list_configs
from fewshot_uq.config.pretraining import PretrainConfig
from fewshot_uq.pretraining import data, runner
from fewshot_uq.pretraining.training import BackboneTrainer, rate_at
from fewshot_uq.training.processes import ALONE

EPISODIC = {"objective": "episodic", "ways": 4, "shots": 2, "queries": 2, "episodes": 6}


def trained(out, settings, **changes):
    """`pretrain` without its figure. Returns the record."""
    runner.run_pretraining(PretrainConfig.load(None, settings | changes), out, lambda _: None)
    return json.loads((out / "backbone.json").read_text())


def weights(folder):
    return (folder / "weights.safetensors").read_bytes()


def trainer_of(settings, device="cpu", **changes):
    config = PretrainConfig.load(None, settings | changes)
    record = runner.describe(config, *(sets := data.open_data(config)))
    images = tuple(data.decoded(each, record) for each in sets)
    return BackboneTrainer(config, record, images, ALONE, torch.device(device), print)


@pytest.fixture(scope="module")
def folder(settings, tmp_path_factory):
    return fewshot_uq.pretrain(
        **settings | {"epochs": 25, "batch_size": 16}, out=tmp_path_factory.mktemp("mine")
    )


def test_it_learns_features_for_classes_that_it_never_saw(settings, folder, tmp_path):
    trained(tmp_path, settings, epochs=1, learning_rate=1e-9)
    results = fewshot_uq.run(
        id=settings["id"],
        ood="held-out",
        backbone=[tmp_path, folder],
        ways=2,
        shots=3,
        queries=5,
        episodes=100,
        heads="prototype",
    )
    frame = results.to_dataframe(metrics="accuracy")
    assert frame["mean"][0] + 20 < frame["mean"][1] > 90
    assert list(frame.saw_test_classes) == ["no", "no"]
    assert frame.backbone[1] == folder.name


def test_the_folder_holds_the_best_epoch_and_says_how_it_was_made(settings, folder):
    record = json.loads((folder / "backbone.json").read_text())
    accuracies = [epoch["validation_accuracy"] for epoch in record["history"]]
    assert accuracies[record["best_epoch"] - 1] == max(accuracies)
    assert ("".join(record["classes"]), "".join(record["validation_classes"])) == (
        "abcdefgh",
        "pqrst",
    )
    assert (record["format_version"], record["image_size"], record["recipe"]["batch_size"]) == (
        2,
        16,
        16,
    )
    best = torch.load(folder / "checkpoint.pt", weights_only=True)["best_weights"]
    stored = safetensors.torch.load_file(folder / "weights.safetensors")
    assert all(x.equal(best[f"body.{name}"]) for name, x in stored.items())
    assert (folder / "figures" / "learning.png").exists()

    # What chose the epoch is what a run on the validation classes measures.
    again = fewshot_uq.run(
        id=f"{settings['id']}@val",
        ood=f"{settings['id']}@base",
        backbone=folder,
        ways=5,
        shots=[1, 5],
        queries=7,
        episodes=1000,
        heads="prototype",
    )
    assert again.to_dataframe(metrics="accuracy")["mean"].mean() == pytest.approx(
        100 * max(accuracies), abs=1
    )


def test_leakage_is_worked_out(settings, folder, tmp_path):
    def leakage(source, backbone=folder):
        return fewshot_uq.extract(source, backbone=backbone).pool.origin.saw_test_classes

    renamed = shutil.copytree(settings["id"] / "train" / "a", tmp_path / "renamed" / "zebra").parent
    assert leakage(settings["id"]) == leakage(settings["id"] / "test") == "no"
    assert leakage(pictures([0, 1])) == leakage(pictures(["rose", "tank"])) == "unknown"
    files = sorted((settings["id"] / "train" / "a").iterdir())
    assert leakage({"rose": np.stack([np.asarray(Image.open(x)) for x in files])}) == "yes"
    assert leakage(f"{settings['id']}@train") == leakage(f"{settings['id']}@val") == "yes"
    assert leakage(pictures(["A", "zebra"])) == leakage(renamed) == "yes"
    trained(
        tmp_path / "numbers",
        settings,
        id=pictures([0, 1], pixels=16),
        val=pictures([2, 3], seed=1),
        epochs=1,
    )
    assert leakage(pictures([0, 1], seed=2), tmp_path / "numbers") == "unknown"
    assert leakage(pictures([4, 5], seed=2), tmp_path / "numbers") == "unknown"
    as_files = write_folders(tmp_path / "files", pictures(["rose", "tank"], pixels=16))
    assert leakage(as_files, tmp_path / "numbers") == "yes"


def test_wordnet_ids_show_other_classes_wherever_they_are_stored(settings, tmp_path):
    base, val, test = (
        pictures([f"n0000000{2 * seed}", f"n0000000{2 * seed + 1}"], pixels=16, seed=seed)
        for seed in range(3)
    )
    trained(tmp_path, settings, id=base, val=val, epochs=1)
    assert extracted(tmp_path, None, test).origin.saw_test_classes == "no"


def test_validation_keeps_groups_apart(settings, tmp_path):
    def scans(split, names, patients, seed):
        for name, images in pictures(names, 2 * len(patients), 16, seed).items():
            (tmp_path / split / name).mkdir(parents=True)
            for n, image in enumerate(images):
                path = tmp_path / split / name / f"patient{patients[n // 2]}_{name}{n}.png"
                path.write_bytes(encoded(image))

    scans("train", "ab", [1, 2, 3], 0)
    scans("val", "cd", range(3, 10), 1)
    _, val = data.open_data(PretrainConfig.load(None, settings | {"id": tmp_path}))
    assert sorted(Path(x.name).name[7] for x in val.pool.items) == list("456789")
    assert list(val.pool.class_sizes) == [3, 3]


def test_it_writes_neither_into_nor_around_its_data(cli, settings, tmp_path):
    root = shutil.copytree(settings["id"], tmp_path / "data")
    before = sorted(tmp_path.rglob("*"))
    splits = settings | {"id": root / "train", "val": root / "val"}
    for out in root / "train", root / "val" / "new", root, tmp_path:
        cli("pretrain", **splits, out=out).refused(out)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_stored_record_is_written_back_as_it_was():
    path = Path(__file__).parents[1] / "formats/1/pretraining/backbone/backbone.json"
    assert json.dumps(BackboneRecord.read(path).as_json()) == json.dumps(
        json.loads(path.read_text()) | {"format_version": 2}
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"network": "conv4", "optimizer": "adam", "rotation": True},
        {"network": "wrn28_10", "widths": "4,4,8", "train_size": 12, "augment": "flip,crop,zoom"},
        {"network": "resnet10t", "widths": None, "precision": "bfloat16", "image_size": 32},
        {"precision": "float16", "crop": 0.9},
        EPISODIC,
    ],
    ids=["conv4", "wrn", "timm", "float16", "episodic"],
)
def test_interrupted_and_extended_training_ends_as_unbroken_training(settings, tmp_path, changes):
    settings = settings | changes | {"decay_at": 1, "epochs": 3}
    unbroken = trained(tmp_path / "a", settings)
    trained(tmp_path / "b", settings, epochs=1)
    with (
        mock.patch.object(BackboneTrainer, "after_epoch", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        trained(tmp_path / "b", settings)
    resumed = trained(tmp_path / "b", settings)
    assert [x["loss"] for x in resumed["history"]] == [x["loss"] for x in unbroken["history"]]
    assert weights(tmp_path / "a") == weights(tmp_path / "b")
    assert np.isfinite(extracted(tmp_path / "b", None).items).all()


def test_it_resumes_after_a_kill(cli, settings, tmp_path):
    settings = settings | {"epochs": 12}
    with start("pretrain", **settings, out=tmp_path / "a") as process:
        while not (tmp_path / "a" / "checkpoint.pt").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    with pytest.raises(InputError, match="not trained to its end"):
        extracted(tmp_path / "a")
    assert "--backbone" in cli("pretrain", tmp_path / "a" / "config.yaml", out=tmp_path / "a").out
    trained(tmp_path / "b", settings)
    assert weights(tmp_path / "a") == weights(tmp_path / "b")


def test_the_episodic_loss_is_that_of_prototypical_networks(settings):
    trainer = trainer_of(settings | EPISODIC)
    first, second = (trainer.batches(epoch) for epoch in (0, 1))
    assert len(first) == 6
    assert not first[0].equal(second[0])
    labels, images = trainer.labels[first[0]].view(4, 4), torch.randn(16, 3, 16, 16)
    assert (labels == labels[:, :1]).all()
    assert len(labels.unique()) == 4
    features = trainer.network.body(images).view(4, 4, -1)
    logits = -(torch.cdist(features[:, 2:].flatten(0, 1), features[:, :2].mean(1)) ** 2)
    expected = cross_entropy(logits, torch.arange(8) // 2)
    assert trainer.network(images, labels.flatten()).item() == pytest.approx(
        expected.item(), rel=1e-4
    )


def test_rotation_adds_the_loss_of_four_quarter_turns(settings):
    network = trainer_of(settings, rotation=True).network
    images, labels = torch.randn(8, 3, 16, 16), torch.arange(8)
    turns = labels // 2
    features = network.body(
        torch.stack([x.rot90(int(k), (1, 2)) for x, k in zip(images, turns, strict=True)])
    )
    expected = cross_entropy(network.classes(features), labels) + cross_entropy(
        network.turns(features), turns
    )
    assert network(images, labels).item() == pytest.approx(expected.item() / 2, rel=1e-4)


def test_tasks_may_come_from_learn2learn(settings, need, tmp_path):
    need(importlib.util.find_spec("learn2learn"), "needs learn2learn")
    theirs, again, ours = (
        trained(tmp_path / str(n), settings | EPISODIC, sampler=sampler)["history"][1]["loss"]
        for n, sampler in enumerate(["learn2learn", "learn2learn", "standard"])
    )
    assert theirs == again != ours


def test_schedules_are_torchs(settings):
    for changes, schedule in [
        ({"decay_at": "3,6"}, lambda x: torch.optim.lr_scheduler.MultiStepLR(x, [3, 6])),
        ({}, lambda x: torch.optim.lr_scheduler.CosineAnnealingLR(x, 10)),
    ]:
        config = PretrainConfig.load(None, settings | changes | {"epochs": 10})
        theirs = schedule(optimizer := torch.optim.SGD([torch.zeros(1)], 0.02))
        for epoch in range(1, 10):
            optimizer.step(), theirs.step()
            assert rate_at(config, epoch) == pytest.approx(theirs.get_last_lr()[0])


def test_images_are_decoded_once_and_read_from_the_disk(settings, cache):
    trainer_of(settings)
    with mock.patch("fewshot_uq.backbones.pixels.decode") as decode:
        assert isinstance(trainer_of(settings).base.pixels, np.memmap)
    assert not decode.called
    whole = {path: path.read_bytes() for path in cache.glob("decoded-1/*") if not path.suffix}
    for path, content in whole.items():
        path.write_bytes(content[:-1])
    trainer_of(settings)
    assert len(whole) == 2
    assert all(path.read_bytes() == content for path, content in whole.items())


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes", [{"batch_size": 16}, EPISODIC], ids=["classification", "episodic"]
)
def test_two_processes_under_torchrun_stay_in_step(settings, tmp_path, changes):
    (script := tmp_path / "train.py").write_text(UNDER_TORCHRUN)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += [
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
        "--local-addr=127.0.0.1",
        script,
    ]
    command += flags(settings | changes | {"out": tmp_path / "out"})
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("best of 2 epochs") == 1
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert first["parameters"].equal(second["parameters"])
    assert not first["rows"].equal(second["rows"])
    if "batch_size" in changes:
        assert sorted(torch.cat([first["rows"], second["rows"]]).tolist()) == list(range(96))
    assert extracted(tmp_path / "out", None).items.shape == (6, 16)


UNDER_TORCHRUN = """
import sys, torch
from fewshot_uq.cli import main
from fewshot_uq.pretraining.training import BackboneTrainer as Trainer

def train(self, *arguments, train=Trainer.train):
    history = train(self, *arguments)
    torch.manual_seed(0)
    parameters = torch.cat([x.flatten() for x in self.network.parameters()])
    found = {"parameters": parameters, "rows": torch.cat(self.batches(0))}
    torch.save(found, f"{self.processes.rank}.pt")
    return history

Trainer.train = train
sys.exit(main(["pretrain", *sys.argv[1:]]))
"""


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"network": "conv5"}, "Only conv4, resnet12, wrn28_10 take widths"),
        ({"network": "mlp"}, "for whole networks"),
        ({"widths": "8,8"}, "takes 4 widths"),
        ({"train_size": 8}, "16 px or more"),
        ({"ways": 5}, "'ways' is for the objective episodic"),
        ({"objective": "episodic"}, "needs 20"),
        ({"id": "{id}@train", "val": "{id}/train@a,b"}, "share the class(es) a, b"),
        ({"id": "{id}/train/a"}, "one class"),
        ({"id": "{id}/train"}, "--val"),
        ({"id": "{features}"}, "holds features"),
    ],
)
def test_mistakes_are_found_before_anything_is_written(
    cli, settings, features, tmp_path, changes, words
):
    changes = {
        key: str(x).format(id=settings["id"], features=features["id"]) for key, x in changes.items()
    }
    cli("pretrain", **settings | changes, out=tmp_path / "out").refused(words)
    assert not (tmp_path / "out").exists()


def test_a_folder_is_never_mixed_overwritten_or_used_damaged(cli, settings, folder, tmp_path):
    out, same = (
        shutil.copytree(folder, tmp_path / "copy"),
        settings | {"epochs": 25, "batch_size": 16},
    )
    before = snapshot(out)
    cli("pretrain", **same | {"epochs": 30}, out=out).refused("trained otherwise", "epochs is 25")
    assert snapshot(out) == before
    (out / "weights.safetensors").write_bytes(weights(out)[:-4] + b"1234")
    with pytest.raises(InputError, match="missing or changed"):
        extracted(out)
    trained(out, same)
    assert weights(out) == weights(folder)
    (out / "checkpoint.pt").unlink()
    cli("pretrain", **same, out=out).refused("not its checkpoint")
    (tmp_path / "checkpoint.pt").write_text("someone's own")
    cli("pretrain", **same, out=tmp_path).refused("yet holds checkpoint.pt")
    cli("pretrain", **same | {"learning_rate": 1e30}, out=tmp_path / "new").refused("diverged")


def test_the_ready_configs_load_and_belong_to_pretrain(cli, tmp_path):
    networks = {PretrainConfig.load(name, {}).network for name in list_configs("pretrain")}
    assert networks == {"conv4", "resnet12", "wrn28_10"}
    for command in ("run", "network"):
        cli(command, "conv4", out=tmp_path).refused("fewshot-uq pretrain conv4")
    cli("pretrain", "mnist", out=tmp_path).refused("fewshot-uq network mnist")
    cli("pretrain", "paper", out=tmp_path).refused("fewshot-uq run paper")
