"""A fit that has given up keeps its figure, but is marked and never ranked."""

import io
import re

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import blobs
from reading import parsed
from scipy import stats

import fewshot_uq
from fewshot_uq import Head, Prediction
from fewshot_uq.metrics import collapse
from fewshot_uq.metrics.marks import Marks

ROWS, LABELS = blobs(classes=10, size=40, width=64)
SETTING = {"ood": "held-out", "ways": 5, "shots": 5, "episodes": 100}


def has_collapsed(probabilities, labels):
    """As a run measures it, with which a report's reading of stored answers must agree."""
    measured = Marks.of(probabilities, labels).collapsed()
    stored = collapse.has_collapsed(probabilities.numpy(), labels.numpy())
    assert stored.tolist() == measured.tolist()
    return measured


@pytest.fixture(scope="module")
def shifted():
    heads = ["edl", "edl(transform=center-unit)", "prototype"]
    return fewshot_uq.run(id=(ROWS + 10, LABELS), heads=heads, protocol="paper", **SETTING)


def test_half_of_the_classes_unanswered_is_a_collapse():
    answers = torch.tensor([[0, 1, 2, 3], [0, 1, 2, 2], [0, 1, 1, 0], [3, 3, 3, 3]])
    probabilities, labels = torch.eye(4)[answers.repeat(1, 5)], torch.arange(20) % 4
    assert has_collapsed(probabilities, labels).tolist() == [False, False, True, True]
    assert has_collapsed(torch.full((1, 20, 4), 0.25), labels).all()
    assert not has_collapsed(probabilities[2:3], labels % 2)  # nobody asked for the other two


def test_the_advice_helps(shifted):
    rows = shifted.to_dataframe(metrics="accuracy").set_index("head")
    assert rows.n_collapsed["edl"] > 20
    assert rows["mean"]["edl"] < 70 < 95 < rows["mean"]["edl(transform=center-unit)"]
    assert rows.n_collapsed.drop("edl").sum() == 0
    converged = fewshot_uq.run(id=(ROWS + 10, LABELS), heads="edl", protocol="converged", **SETTING)
    assert converged.to_dataframe(metrics="collapsed")["mean"].item() == 0


@pytest.mark.parametrize(
    ("format", "mark"),
    [("terminal", " !"), ("markdown", " ! |"), ("latex", "^{!}"), ("html", "<sup>!</sup>")],
)
def test_every_format_marks_the_cell_and_says_what_helps(shifted, format, mark):
    text = " ".join(shifted.table(format, metrics="accuracy").split())
    assert all(words in text for words in (mark, "Collapsed fits", "center-unit"))
    assert "Collapsed" not in shifted.table(format, heads="prototype", metrics="accuracy")


def test_csv_counts_them(shifted):
    counts = pd.read_csv(io.StringIO(shifted.table("csv", heads="edl"))).n_collapsed
    assert set(counts) == {shifted.per_episode(heads="edl").collapsed.sum() / 100}


def test_a_class_without_evidence_is_a_collapse_and_one_that_is_outvoted_is_not():
    labels = torch.arange(25) % 5
    evidence = 9 * torch.eye(5)[labels]
    dead, outvoted = evidence.clone(), evidence.clone()
    dead[:, 4] = 0
    outvoted[labels == 4, 0] = 50
    alpha = 1 + torch.stack([evidence, dead, outvoted])
    assert has_collapsed(alpha / alpha.sum(2, True), labels).tolist() == [False, True, False]


def test_the_default_interval_is_over_groups_just_where_they_share_a_run(shifted):
    episodes = shifted.per_episode()
    edl, prototype = (episodes[episodes["head"] == x].accuracy.values for x in ("edl", "prototype"))
    grouped = stats.sem(edl.reshape(10, 10).mean(1)) * stats.t.ppf(0.975, 9)
    usual = 1.96 * stats.sem(prototype)
    assert grouped > 1.5 * 1.96 * stats.sem(edl)
    for frame in shifted.to_dataframe(), pd.read_csv(shifted.folders[0] / "summary.csv"):
        rows = frame.query("metric == 'accuracy'").set_index("head").loc[["edl", "prototype"]]
        assert list(rows.ci95) == pytest.approx([grouped, usual], abs=1e-6)
        assert list(rows.interval) == ["groups", "episodes"]
    options = {"metrics": "accuracy", "heads": "edl,prototype"}
    assert f"± {grouped:.2f}" in parsed(shifted.table("markdown", **options))["EDL"][0]
    literature = shifted.to_dataframe(**options, interval="episodes")
    assert literature.ci95[0] == pytest.approx(1.96 * stats.sem(edl))


def test_a_difference_is_over_groups_if_either_row_is(shifted):
    heads = ["edl(transform=center-unit)", "prototype"]
    values = shifted.per_episode(heads=heads).nll.to_numpy().reshape(2, 10, 10).mean(2)
    test = stats.ttest_rel(*values)
    for baseline in heads:
        (row,) = shifted.differences(heads=heads, metrics="nll", baseline=baseline).itertuples()
        assert row.p == pytest.approx(test.pvalue)
        assert 2 * row.ci95 == pytest.approx(np.ptp(test.confidence_interval()))


class Blank(Head):
    confidence_score = ood_score = "max_prob"

    def fit(self, task):
        return lambda x: Prediction.from_probabilities((0 * x[..., : task.n_way]).softmax(-1))


class Picky(Head):
    """Sure of the nearest class, but fails in about half of the episodes."""

    confidence_score = ood_score = "max_prob"

    def fit(self, task):
        means = task.one_hot.T @ task.support / task.one_hot.sum(0)[:, None]
        fails = (task.support[:, :1, :1] > 0.4) & (task.n_way == 5)
        return lambda x: Prediction.from_probabilities(
            (-5 * torch.cdist(x, means)).softmax(-1).masked_fill(fails, torch.nan)
        )


@pytest.mark.parametrize(("head", "queries"), [(Blank, 15), (Blank, 2), (Picky, 15)])
def test_a_head_that_gives_up_is_never_best_second_or_tied(head, queries):
    heads = [head, "prototype(scale=1|2)"]
    results = fewshot_uq.run(id=(ROWS, LABELS), heads=heads, queries=queries, **SETTING)
    options = {"metrics": "ece", "sweeps": False, "baseline": "prototype(scale=1)"}
    assert results.to_dataframe(metrics="pooled_ece")["mean"].argmin() == 0
    rows = parsed(results.table("markdown", **options))
    for row in head.__name__, f"Δ {head.__name__}":
        assert re.fullmatch(r"[-0-9. ±]+ !", rows[row][0])
    assert rows["Prototype (scale=2)"][0].startswith("<strong>")
    assert rows["Prototype (scale=1)"][0].startswith("<ins>")
    assert results.differences(**options).p_holm.isna().tolist() == [True, False]


def test_a_hard_task_is_no_collapse():
    noise = np.random.default_rng(0).normal(size=ROWS.shape)
    results = fewshot_uq.run(id=(noise, LABELS), heads="edl,softmax,prototype", **SETTING)
    assert "Collapsed" not in results.table()


def test_dropout_whose_noise_is_an_offsets_collapses():
    results = fewshot_uq.run(id=(ROWS + 1000, LABELS), heads="dropout", **SETTING)
    assert "MC Dropout at 5w5s 100%" in results.table("markdown")
