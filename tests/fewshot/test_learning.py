"""Heads that learn across tasks: from which classes, how often, and to what gain."""

import shutil
from typing import ClassVar

import numpy as np
import pytest
import safetensors.torch
import torch
from comparing import assert_same_episodes
from helpers import blobs

import fewshot_uq
from fewshot_uq import Head, Prediction


class Whitened(Head):
    confidence_score = ood_score = "max_prob"
    needs_base = True
    lessons: ClassVar = []

    def learn(self, base, calibration):
        self.lessons.append((len(base.features), calibration))
        support, _ = base.episodes(3, 4, 1, count=5)
        return {"spread": base.features[support].std(2).mean((0, 1)) + torch.rand(1)}

    def embed(self, features, learned):
        return features / learned["spread"]

    def fit(self, task):
        means = task.one_hot.T @ task.support / task.one_hot.sum(0)[:, None]
        return lambda x: Prediction.from_probabilities((-torch.cdist(x, means)).softmax(-1))


@pytest.fixture
def study(features, cache):
    Whitened.lessons.clear()
    return features | {"base": blobs(5, classes=7), "heads": Whitened, "shots": [1, 2]}


def test_it_learns_once_and_the_folder_keeps_what_it_learned(study, cache, tmp_path):
    first = fewshot_uq.run(**study, out=tmp_path / "out")
    assert_same_episodes(fewshot_uq.run(**study), first)
    shutil.rmtree(cache)
    fewshot_uq.run(**study | {"episodes": 30}, out=tmp_path / "out")
    assert Whitened.lessons == [(210, None)]
    (stored,) = (tmp_path / "out" / "learned").iterdir()
    assert safetensors.torch.load_file(stored)["spread"].shape == (24,)
    assert "Given base classes: Whitened." in first.table("markdown", notes=False)


@pytest.mark.parametrize("change", [{"seed": 1}, {"base": blobs(6, classes=7)}])
def test_other_data_or_another_seed_are_learned_anew(study, change):
    for settings in (study, study | change):
        fewshot_uq.run(**settings)
    assert len(Whitened.lessons) == 2


@pytest.mark.parametrize("head", [Whitened, "meta-density(steps=4)"])
def test_shards_without_a_common_cache_learn_the_same(study, cache, tmp_path, head):
    study |= {"heads": head, "calibration": blobs(6)}
    for number in range(2):
        fewshot_uq.run(**study, shard=f"{number}/2", out=tmp_path / str(number))
        shutil.rmtree(cache)
    joined = fewshot_uq.load_results(tmp_path / "0", tmp_path / "1")
    assert_same_episodes(joined, fewshot_uq.run(**study))


@pytest.mark.parametrize("key", ["base", "calibration"])
@pytest.mark.parametrize("tested", ["id", "ood"])
def test_test_classes_are_never_learned_from(study, key, tested):
    settings = study | {"heads": "meta-density", "calibration": blobs(6), key: study[tested]}
    with pytest.raises(fewshot_uq.InputError, match=f"--{key}"):
        fewshot_uq.run(**settings)


def test_mistakes(study):
    class Undeclared(Whitened):
        needs_base = False

    class Untidy(Whitened):
        def learn(self, base, calibration):
            return {"spread": 1.0}

    for head, words in [
        (Undeclared, "needs_base"),
        (Untidy, "dictionary of tensors"),
        ("metaqda(transform=unit)", "takes no transform"),
        ("meta-density", "--calibration"),
    ]:
        with pytest.raises(fewshot_uq.InputError, match=words):
            fewshot_uq.run(**study | {"heads": head})


def with_nuisance(seed):
    """Classes differ in eight features, and the other sixteen are loud noise."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(24), 30)
    signal = rng.normal(size=(24, 8))[labels] + 0.6 * rng.normal(size=(720, 8))
    return np.hstack([signal, 2 * rng.normal(size=(720, 16))]), labels


def test_learning_finds_the_features_that_matter_and_calibrates():
    sources = {key: with_nuisance(n) for n, key in enumerate(["id", "base", "calibration"])}
    heads = "prototype,metaqda(episodes=150, learning_rate=0.02),meta-density(steps=60)"
    results = fewshot_uq.run(**sources, ood="held-out", ways=5, shots=1, episodes=100, heads=heads)
    frame = results.to_dataframe().query("headline or metric == 'pooled_ece'")
    means = frame.groupby("metric")["mean"].agg(list)
    assert min(means.accuracy[1:]) > means.accuracy[0] + 15
    assert means.ood_aupr[2] > means.ood_aupr[0] + 5
    assert means.pooled_ece[2] < 5
