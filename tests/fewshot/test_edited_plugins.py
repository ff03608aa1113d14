"""A folder serves a plug-in's figures for as long as it computes them, and no longer."""

import json
import sys

import pytest
import torch
from helpers import snapshot

import fewshot_uq

MINE = """
import torch
from fewshot_uq import Head, Prediction, dirichlet
from settings_of_mine import SCALE, ceiling, schedule, strength

def loss(alpha, labels, kl_weight):
    weight = schedule(kl_weight) * strength(alpha.shape[1], len(alpha))
    return dirichlet.edl_loss(alpha.clamp(max=ceiling), labels, kl_weight=weight)

def sorting(alpha, labels, kl_weight):
    return loss(alpha, labels, kl_weight) + 0 * alpha.sort(1).values[:, 0]

class Learned(Head):
    confidence_score = ood_score = "max_prob"
    noise: float = 0

    def fit(self, task):
        scale = SCALE * (torch.load("one.pt") if len(task.labels) == task.n_way else 1)
        means = task.one_hot.T @ task.support / task.one_hot.sum(0)[:, None]
        means = means + self.noise * torch.randn_like(means)
        return lambda x: Prediction.from_probabilities((-scale * torch.cdist(x, means)).softmax(-1))
"""
SETTINGS = """
SCALE = 1.0
ceiling = 1e6
schedule = lambda weight: weight
strength = lambda n_way, rows: 1.0
"""


@pytest.fixture
def study(features, tmp_path, monkeypatch):
    """Runs a plug-in, after an edit of one of its files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "settings_of_mine.py").write_text(SETTINGS)
    torch.save(torch.tensor(1.0), "one.pt")

    def run(head, old="", new="", out="kept", **settings):
        for path in tmp_path.glob("*.py"):
            path.write_text(path.read_text().replace(old, new))
        return fewshot_uq.run(
            **features | {"shots": 1} | settings, heads=f"mine.py:{head}", out=out
        )

    return run


def pieces(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.npz")}


@pytest.mark.parametrize(
    ("head", "old", "new", "protocol"),
    [
        ("loss", "rows: 1.0", "rows: 0.5 if n_way == 3 else 1.0", "converged"),
        ("loss", "rows: 1.0", "rows: 0.5 if rows == n_way else 1.0", "converged"),
        ("loss", "weight: weight", "weight: 5.0 if weight == 0.3 else weight", "paper"),
        ("sorting", "weight: weight", "weight: weight / 2", "converged"),
        ("Learned", "SCALE = 1.0", "SCALE = 1.01", "converged"),
        ("Learned(noise=0.1)", "SCALE = 1.0", "SCALE = 1.01", "converged"),
    ],
)
def test_an_edit_that_moves_figures_is_refused(study, tmp_path, head, old, new, protocol):
    study(head, protocol=protocol)
    before = snapshot(tmp_path / "kept")
    with pytest.raises(fewshot_uq.InputError, match="at 3-way 1-shot on features gives other"):
        study(head, old, new, protocol=protocol)
    assert snapshot(tmp_path / "kept") == before


def test_retrained_weights_are_found_in_a_folder_and_between_shards(study):
    study("Learned")
    study("Learned", shard="0/2", out="first")
    torch.save(torch.tensor(3.0), "one.pt")
    study("Learned", shard="1/2", out="second")
    with pytest.raises(fewshot_uq.InputError, match="gives other outputs"):
        study("Learned")
    with pytest.raises(fewshot_uq.InputError, match="gives other outputs"):
        fewshot_uq.load_results("first", "second").table()


@pytest.mark.parametrize(
    ("head", "old", "new"),
    [
        ("loss", "def loss", "# A remark.\ndef loss"),
        ("loss", "rows: 1.0", "rows: 0.5 if n_way == 10 else 1.0"),
        ("loss", "1e6", "2e6"),  # another formula, with the same figures
        ("sorting", "def sorting", "unused = 1\ndef sorting"),
        ("Learned", "means", "centres"),
        ("Learned(noise=0.1)", "means", "centres"),
    ],
)
def test_an_edit_that_moves_nothing_keeps_the_work(study, tmp_path, head, old, new):
    study(head)
    before = pieces(tmp_path / "kept")
    study(head, old, new, episodes=30)
    assert before.items() < pieces(tmp_path / "kept").items()


def test_one_row_never_joins_settings_of_two_versions(study):
    study("Learned", shots=2)
    with pytest.raises(fewshot_uq.InputError, match="edited since Learned at 3-way 2-shot"):
        study("Learned", "SCALE = 1.0", "SCALE = 2.0", shots=3)


@pytest.mark.parametrize("head", ["loss", "Learned"])
def test_a_folder_without_signatures_is_checked_against_its_episodes(study, tmp_path, head):
    study(head)
    path = tmp_path / "kept" / "provenance.json"
    record = json.loads(path.read_text()) | {"format_version": 2}
    del record["cells"][0]["signature"]
    path.write_text(json.dumps(record))
    with pytest.raises(fewshot_uq.InputError, match="gives other outputs"):
        study(head, "1.0\n", "2.0\n")
    study(head, "2.0\n", "1.0\n")
