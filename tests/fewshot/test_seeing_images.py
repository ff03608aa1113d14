"""Heads that are given images and the backbone, in place of features."""

from typing import ClassVar

import pytest
import torch
from comparing import assert_same_episodes
from helpers import blobs, pictures, write_folders

import fewshot_uq
from fewshot_uq import FewShotClassifier, Head, InputError, Prediction


class OnFeatures(Head):
    confidence_score = ood_score = "max_prob"

    def fit(self, task):
        return self.nearest(task, lambda features: features)

    def nearest(self, task, embed):
        means = task.one_hot.T @ embed(task.support)
        return lambda x: Prediction.from_probabilities((-torch.cdist(embed(x), means)).softmax(-1))


class OnImages(OnFeatures):
    needs_images = True
    seen: ClassVar = []

    def fit(self, task):
        self.seen.append(task.support.shape)
        return self.nearest(
            task, lambda x: task.backbone(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        )


class Destructive(OnImages):
    def fit(self, task):
        for weight in task.backbone.parameters():
            weight.mul_(2)
        return super().fit(task)


class Peeking(OnImages):
    def fit(self, task):
        task.backbone.module[1].train()
        return super().fit(task)


def means(results, head):
    table = results.to_dataframe()
    return table[table["head"] == head]["mean"].tolist()


def test_the_images_are_those_that_features_come_from(images, tmp_path):
    sharp = write_folders(tmp_path / "sharp", pictures(["x", "y", "z"], pixels=30, seed=1))
    settings = images | {"ood": sharp, "image_size": 20}
    results = fewshot_uq.run(**settings, heads=[Destructive, OnImages, OnFeatures])
    assert len(means(results, "OnImages")) > 5
    expected = pytest.approx(means(results, "OnFeatures"), abs=1e-3, nan_ok=True)
    assert means(results, "OnImages") == expected
    assert means(results, "Destructive") != expected
    assert OnImages.seen[-1][1:] == (2, 3, 20, 20)


def test_nothing_is_extracted_and_small_pieces_resume(images, cache, tmp_path):
    settings = images | {"heads": OnImages, "episodes": 30}
    fewshot_uq.run(**settings | {"episodes": 20}, out=tmp_path / "out")
    resumed = fewshot_uq.run(**settings, out=tmp_path / "out")
    assert_same_episodes(resumed, fewshot_uq.run(**settings))
    assert not list(cache.glob("features-*"))


def test_statistics_of_the_queries_are_found_out(images):
    heads = fewshot_uq.run(**images, heads=[OnImages, Peeking]).provenance["heads"]
    assert [head.get("transductive", False) for head in heads.values()] == [False, True]


def test_features_are_refused(features):
    with pytest.raises(InputError, match=r"needs images, but .* holds features"):
        fewshot_uq.run(**features | {"heads": OnImages})
    with pytest.raises(InputError, match="adapts the backbone"):
        FewShotClassifier(head=OnImages).fit(*blobs())
