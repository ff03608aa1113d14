"""Users' own losses and heads."""

from typing import ClassVar

import numpy as np
import pytest
import torch
from helpers import blobs
from tasks import close

import fewshot_uq
from fewshot_uq import Head, Prediction

PLUGINS = """
import torch
from fewshot_uq import Head, Prediction, dirichlet

def my_edl(alpha, labels, kl_weight, strength=0.0):
    return dirichlet.edl_loss(alpha, labels, kl_weight=strength * kl_weight)

def averaged(alpha, labels):
    return alpha.mean(0)

class Vandal(Head):
    confidence_score = ood_score = "max_prob"

    def fit(self, task):
        task.support.zero_()
        return lambda x: Prediction.from_probabilities(x.zero_()[..., : task.n_way].softmax(-1))

class Undeclared(Vandal):
    ood_score = "alpha0"
"""


@pytest.fixture
def plugins(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGINS)
    return tmp_path / "mine.py"


def test_a_loss_from_a_file_matches_the_built_in_one(features, plugins):
    heads = f"{plugins}:Vandal,{plugins}:my_edl(strength=1),edl"
    means = (
        fewshot_uq.run(**features, heads=heads, protocol="converged")
        .to_dataframe()
        .query("headline")
    )
    table = means.pivot_table("mean", "metric", "head")
    close(table["my_edl(strength=1)"].to_numpy(copy=True), table["edl"].to_numpy(copy=True))
    assert table.loc["accuracy", "edl"] > 70 > table.loc["accuracy", "Vandal"]


def test_a_head_through_an_entry_point(features, plugins, monkeypatch):
    (info := plugins.with_name("mine-1.dist-info")).mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[fewshot_uq.heads]\nvandal = mine:Vandal\n")
    monkeypatch.syspath_prepend(plugins.parent)
    assert "vandal" in fewshot_uq.list_heads()
    assert "vandal" in fewshot_uq.run(**features, heads="vandal").table()


@pytest.mark.parametrize(
    ("name", "words"),
    [("averaged", "one value for each row"), ("Undeclared", "ood_score"), ("torch", "neither")],
)
def test_faulty_plugins_are_refused(cli, features, plugins, tmp_path, name, words):
    cli("run", **features, heads=f"{plugins}:{name}", out=tmp_path / "out").refused(words)


def test_a_parameter_that_is_taken_is_refused(features):
    with pytest.raises(fewshot_uq.InputError, match="'penalty'"):
        fewshot_uq.run(**features, heads=lambda alpha, labels, penalty=1.0: alpha.sum(1))


def test_a_head_that_crashes_leaves_the_folder_usable(cli, features, plugins, tmp_path):
    out, fault = tmp_path / "out", "assert len(task.support) < 20; task.support.zero_()"
    cli("run", **features, out=out)
    plugins.write_text(PLUGINS.replace("task.support.zero_()", fault))
    cli("run", **features, heads=f"{plugins}:Vandal", out=out).refused("mine.py, line 15")
    assert cli("report", out).status == 0
    plugins.write_text(PLUGINS)
    assert cli("run", **features, heads=f"{plugins}:Vandal", out=out).status == 0


class Recorder(Head):
    confidence_score = ood_score = "max_prob"
    shapes: ClassVar = []

    def fit(self, task):
        self.shapes.append(tuple(task.support.shape))
        for tensor in (task.support, task.labels, task.outliers):
            if tensor is not None:
                tensor.zero_()
        return lambda x: Prediction.from_probabilities(x[..., : task.n_way].softmax(-1))


def test_a_plugin_cannot_spoil_the_outliers_of_other_heads(features):
    settings = features | {"outliers": blobs(9)}
    alone = fewshot_uq.run(**settings, heads="rkl-pn").per_episode()
    beside = fewshot_uq.run(**settings, heads=[Recorder, "rkl-pn"]).per_episode(heads="rkl-pn")
    assert beside.equals(alone)


def test_a_head_only_ever_sees_the_runs_own_shapes(features):
    Recorder.shapes.clear()
    fewshot_uq.run(**features | {"ways": 4, "shots": 1}, heads=Recorder)
    assert {shape[1:] for shape in Recorder.shapes} == {(4, 24)}


@pytest.mark.parametrize(
    "draw", [torch.rand, lambda n: torch.tensor(np.random.default_rng().random(n))]
)
def test_a_random_head_resumes_and_its_shards_join(features, tmp_path, draw):
    class Guess(Recorder):
        def fit(self, task):
            return lambda x: Prediction.from_probabilities((x[..., :3] + 3 * draw(3)).softmax(-1))

    for episodes in (10, 20):
        fewshot_uq.run(**features | {"episodes": episodes}, heads=Guess, out=tmp_path / "whole")
    for n in range(2):
        fewshot_uq.run(**features, heads=Guess, shard=f"{n}/2", out=tmp_path / str(n))
    assert len(fewshot_uq.load_results(tmp_path / "0", tmp_path / "1").per_episode()) == 20


def test_a_head_cannot_read_the_class_from_a_querys_place(features):
    class Counter(Head):
        confidence_score = ood_score = "max_prob"

        def fit(self, task):
            def predict(query):
                guesses = torch.arange(query.shape[1]) // 15 % task.n_way
                logits = torch.eye(task.n_way)[guesses].expand(len(query), -1, -1)
                return Prediction.from_probabilities(logits.softmax(-1))

            return predict

    frame = fewshot_uq.run(**features, heads=Counter).to_dataframe(metrics="accuracy")
    assert frame["mean"].item() < 50


@pytest.mark.parametrize("looks_around", [True, False])
def test_a_head_that_looks_at_other_queries_is_run_as_transductive(features, looks_around):
    class Centring(Head):
        confidence_score = ood_score = "max_prob"

        def fit(self, task):
            def predict(query):
                centred = query - (query if looks_around else task.support).mean(1, keepdim=True)
                logits = centred @ task.support.mT @ task.one_hot
                return Prediction.from_probabilities(logits.softmax(-1))

            return predict

    frames = [
        fewshot_uq.run(**features | {"ood": ood}, heads=Centring).to_dataframe(metrics="nll")
        for ood in (features["ood"], "none")
    ]
    assert frames[0].transductive.item() == looks_around
    assert frames[0]["mean"].item() == pytest.approx(frames[1]["mean"].item(), 1e-5)


def test_a_head_that_looks_across_episodes_gets_one_at_a_time(features):
    class Centring(Head):
        confidence_score = ood_score = "max_prob"
        over: int = 1

        def fit(self, task):
            mean = task.support.mean((0, 1) if self.over == 0 else 1, keepdim=True)
            weights = (task.support - mean).mT @ task.one_hot
            return lambda x: Prediction.from_probabilities(((x - mean) @ weights).softmax(-1))

    frame = fewshot_uq.run(**features, heads=[Centring(over=0), Centring()]).per_episode()
    across, alone = (own.nll.to_numpy(copy=True) for _, own in frame.groupby("head"))
    close(across, alone)


def test_a_head_with_a_fit_of_its_own_answers_shifted_queries(images):
    settings = images | {"heads": Recorder, "shift": "contrast:5"}
    assert "contrast:5" in set(fewshot_uq.run(**settings).to_dataframe()["shift"])
