"""What each format version stored still opens whole. Never regenerate `formats/`: add to it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import train_networks

import fewshot_uq
from fewshot_uq.backbones.architectures import Architecture
from fewshot_uq.config.files import read_config

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture
def stored():
    """Version 1, of every format."""
    return FORMATS / "1"


def assert_has_the_stored_means(results, stored):
    expected = pd.read_csv(stored / "results" / "summary.csv", dtype={"score": str, "ood": str})
    keys = [key for key in ("head", "metric", "score", "ood", "shift") if key in expected]
    expected[keys] = expected[keys].astype("string").fillna("")
    both = expected.merge(results.to_dataframe(), "left", keys)
    assert list(both.mean_y) == pytest.approx(list(both.mean_x), abs=1e-3, nan_ok=True)


def test_a_results_folder(stored):
    results = fewshot_uq.load_results(stored / "results")
    assert_has_the_stored_means(results, stored)
    assert "share no image" in results.table("latex", interval="disjoint")
    assert "ROC against" in results.table("html")


def test_a_config_with_its_features_and_episodes(stored):
    for settings in {}, {"episodes_from": stored / "episodes", "seed": 5}:
        assert_has_the_stored_means(
            fewshot_uq.run(stored / "results" / "config.yaml", **settings), stored
        )


def test_a_results_folder_resumes_and_says_which_episodes_lack_pooled_ece(stored, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "copy") / "results"
    count = len(fewshot_uq.load_results(copy).per_episode().episode.unique())
    results = fewshot_uq.run(copy / "config.yaml", episodes=count + 20, out=copy)
    assert set(results.to_dataframe(metrics="pooled_ece").n_undefined) == {count // 10 * 10}
    assert "Left out where undefined" in results.table("markdown", metrics="pooled_ece")


def test_version_2_of_the_results_folder_and_episode_file():
    stored = FORMATS / "2"
    results = fewshot_uq.load_results(stored / "results")
    assert_has_the_stored_means(results, stored)
    page = results.table("html", figure="shift,roc")
    assert all(x in page for x in ("under shift", "Transductive", "concentration 2", "Coverage"))
    assert_has_the_stored_means(again := fewshot_uq.run(stored / "results" / "config.yaml"), stored)
    data = {key: stored / f"{key}.npz" for key in ("id", "calibration")}
    replayed = fewshot_uq.run(**data, heads="oslo", episodes_from=stored / "episodes")
    assert replayed.per_episode().accuracy.equals(again.per_episode(heads="oslo").accuracy)


def test_version_2_of_the_whole_network_folder():
    stored = FORMATS / "2" / "networks"
    expected, results = pd.read_csv(stored / "summary.csv"), fewshot_uq.load_network_results(stored)
    assert list(results.to_dataframe()["mean"]) == pytest.approx(list(expected["mean"]), abs=1e-5)
    assert "JPEG 3" in results.table("html", figure="shift")


def test_a_network_of_version_1_loads(stored):
    network = fewshot_uq.load_network(stored / "networks")
    scores = np.load(next((stored / "networks").rglob("scores.npz")))["certainty.alpha0"]
    frame = network.predict_uncertainty(np.load(stored / "images" / "test.npz")["images"])
    assert sorted(frame.alpha0) == pytest.approx(sorted(scores[: len(frame)]), 1e-4)


def test_a_whole_network_folder_and_its_checkpoint(stored, tmp_path):
    expected = pd.read_csv(stored / "networks" / "summary.csv")
    results = fewshot_uq.load_network_results(stored / "networks")
    assert list(results.to_dataframe()["mean"]) == pytest.approx(
        list(expected["mean"]), nan_ok=True
    )
    assert "ROC against" in results.table("html")

    copy = shutil.copytree(stored, tmp_path / "copy") / "networks"
    (result,) = copy.rglob("result.json")
    history = json.loads(result.read_text())["history"]
    result.unlink()
    retested = train_networks(copy, read_config(copy / "config.yaml")).to_dataframe()
    assert list(retested["mean"]) == pytest.approx(list(expected["mean"]), abs=1e-3, nan_ok=True)
    train_networks(copy, read_config(copy / "config.yaml"), epochs=len(history) + 1)
    assert json.loads(result.read_text())["history"][:-1] == history


def test_stored_weights_of_each_network_still_fit(stored):
    for name, shapes in json.loads((stored / "weight-shapes.json").read_text()).items():
        with torch.device("meta"):
            weights = Architecture(name, (3, 32, 32)).build(10).state_dict()
        assert {key: list(tensor.shape) for key, tensor in weights.items()} == shapes


def test_a_backbone_folder_gives_its_figures_and_trains_on(stored, tmp_path):
    copy = shutil.copytree(stored / "pretraining", tmp_path / "copy")
    again = fewshot_uq.run(copy / "results" / "config.yaml")
    assert_has_the_stored_means(again, copy)
    assert again.provenance["backbones"]["backbone"]["saw_test_classes"] == "no"
    record = copy / "backbone" / "backbone.json"
    history = json.loads(record.read_text())["history"]
    fewshot_uq.pretrain(copy / "backbone" / "config.yaml", epochs=3, out=copy / "backbone")
    assert json.loads(record.read_text())["history"][:-1] == history


def test_sweeps_options_by_setting_and_pictures(stored):
    page = fewshot_uq.load_results(stored / "pretraining" / "results").table("html", figure="sweep")
    assert all(x in page for x in ("Prototype by scale", "3.0 at 2w1s", "data:image/jpeg"))


def test_stored_trials_are_used_again(cli, stored, tmp_path):
    copy = shutil.copytree(stored / "pretraining", tmp_path / "copy")
    flags = {"val_id": f"{copy}/images.npz@c,d", "episodes": 10, "heads": "protonet(scale=1)"}
    (copy / "tuned.yaml").rename(copy / "study.yaml")
    outcome = cli("tune", copy / "study.yaml", **flags, search="scale=3", out=copy / "tuned.yaml")
    assert "2 stored trial(s) were used again" in outcome.out


def test_version_3_of_the_results_folder_resumes_with_what_it_learned(tmp_path, caplog):
    copy = shutil.copytree(FORMATS / "3" / "meta", tmp_path / "copy")
    assert_has_the_stored_means(results := fewshot_uq.load_results(copy / "results"), copy)
    assert "Taken for OOD" in results.table("markdown", by_class=True)
    with caplog.at_level("INFO", "fewshot_uq"):
        more = fewshot_uq.run(copy / "results" / "config.yaml", episodes=20, out=copy / "results")
    assert len(more.per_episode()) == 2 * 20
    assert "is learning" not in caplog.text


def test_version_2_of_the_trials_and_of_the_backbone_folder(cli, tmp_path):
    copy = shutil.copytree(FORMATS / "3" / "meta", tmp_path / "copy")
    flags = {"id": copy / "id.npz", "val_id": copy / "base.npz", "heads": f"{copy}/mine.py:loss"}
    flags |= {"ways": 2, "shots": 1, "queries": 3, "episodes": 12, "search": "strength=0.01"}
    (copy / "tuned.yaml").unlink()
    assert "2 stored trial(s)" in cli("tune", **flags, out=copy / "tuned.yaml").out
    expected = pd.read_csv(copy / "adapted" / "summary.csv")["mean"]
    found = fewshot_uq.run(copy / "adapted" / "config.yaml").to_dataframe()["mean"]
    assert list(found) == pytest.approx(list(expected), abs=1e-2, nan_ok=True)
