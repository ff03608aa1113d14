"""Threads, chunks, shards and Ray give the figures of a plain run."""

import importlib.util

import pytest
import torch
from comparing import assert_same_episodes, summary
from helpers import FEATURE_HEADS, blobs, start

import fewshot_uq
from fewshot_uq.fewshot import fitting, stream


@pytest.mark.parametrize(
    ("heads", "solver"), [(FEATURE_HEADS, "auto"), (["iedl", "softmax"], "torch")]
)
def test_figures_do_not_depend_on_threads_or_chunks(monkeypatch, heads, solver):
    data = {
        key: blobs(seed, width=100, spread=2.5)
        for seed, key in enumerate(["id", "ood", "outliers", "base", "calibration"])
    }
    settings = data | {
        "protocol": "paper",
        "heads": heads,
        "solver": solver,
        "ways": 5,
        "shots": 5,
        "episodes": 33,
    }
    expected, threads = fewshot_uq.run(**settings), torch.get_num_threads()
    monkeypatch.setattr(stream, "_chunk_size", lambda *_: 10)
    torch.set_num_threads(3)
    try:
        found = fewshot_uq.run(**settings)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
    assert found.table("csv") == expected.table("csv")


def test_a_chunk_that_runs_out_of_memory_is_done_in_halves(features, monkeypatch):
    settings, fit = features | {"episodes": 75}, fitting.Fitting._fit
    expected = fewshot_uq.run(**settings)

    def small_gpu(self, chunk):
        if len(chunk.numbers) > 20:
            raise torch.OutOfMemoryError
        return fit(self, chunk)

    monkeypatch.setattr(fitting.Fitting, "_fit", small_gpu)
    assert_same_episodes(fewshot_uq.run(**settings), expected)


def test_shards_join_to_the_single_runs_figures(cli, features, tmp_path):
    settings, shards = features | {"episodes": 75}, [tmp_path / str(number) for number in range(3)]
    cli("run", **settings, out=tmp_path / "whole")
    for number, folder in enumerate(shards):
        assert "±" not in cli("run", **settings, shard=f"{number}/3", out=folder).out
        assert not (folder / "summary.csv").exists()
        cli("run", **settings, shard=f"{number}/3", out=tmp_path / "one")
    assert (
        cli("report", *shards[::-1], format="csv").out
        == summary(tmp_path / "whole")
        == summary(tmp_path / "one")
    )
    assert (
        cli("report", *shards, interval="disjoint").out
        == cli("report", tmp_path / "whole", interval="disjoint").out
    )

    cli("report", shards[1]).refused("0/3, 2/3")
    cli("report", *shards, shards[1]).refused("1/3 is repeated")
    cli("run", **settings, shard="2/3", seed=1, out=tmp_path / "stray")
    cli("report", *shards[:2], tmp_path / "stray").refused("2/3", "seed is 0 there and 1 here")
    cli("report", tmp_path / "stray", *shards[:2]).refused("0/3, 1/3", "seed is 1 there and 0 here")
    cli("run", **settings, shard="3/3", out=tmp_path / "x").refused("from 0")


KILLER = """
import os, signal
from pathlib import Path
from fewshot_uq.methods.iedl import IEDL

class Killer(IEDL):
    def fit(self, task):
        trigger = Path({trigger!r})
        if len(task.support) > 100 and trigger.exists():
            trigger.unlink(missing_ok=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return super().fit(task)

def plain(alpha, labels):
    return alpha.sum(1).log() - alpha.gather(1, labels[:, None])[:, 0].log() + 1e-3 * alpha.sum(1)
"""


@pytest.mark.slow
def test_ray_gives_the_same_figures_though_a_worker_is_killed(images, need, tmp_path, monkeypatch):
    need(importlib.util.find_spec("ray"), "needs ray")
    trigger = tmp_path / "kill a worker"
    (tmp_path / "killer.py").write_text(KILLER.format(trigger=str(trigger)))
    settings = images | {
        "backbone": ["resnet18.a1_in1k", images["backbone"]],
        "image_size": 32,
        "heads": f"edl,{tmp_path}/killer.py:Killer,{tmp_path}/killer.py:plain",
        "episodes": 1200,
    }
    monkeypatch.setenv("FEWSHOT_UQ_CACHE", str(tmp_path / "first cache"))
    expected = fewshot_uq.run(**settings)
    monkeypatch.setenv("FEWSHOT_UQ_CACHE", str(tmp_path / "second cache"))
    trigger.touch()
    with start("run", **settings, ray="local", out=tmp_path / "ray") as process:
        errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert not trigger.exists()
    assert_same_episodes(fewshot_uq.load_results(tmp_path / "ray"), expected)
