"""Nothing is lost, and nothing moves: real processes and real signals."""

import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from comparing import assert_same_episodes, summary
from helpers import flags, pictures, start, write_folders

import fewshot_uq
from fewshot_uq.fewshot import fitting


def pieces(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("metrics/*/*.npz")}


@pytest.fixture(scope="module")
def long_run(features, tmp_path_factory):
    settings, folder = (
        features | {"episodes": 8000, "shots": "2,5"},
        tmp_path_factory.mktemp("unbroken"),
    )
    fewshot_uq.run(**settings, out=folder)
    return settings, summary(folder)


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15), (signal.SIGKILL, -9)]
)
def test_a_run_resumes_after_a_signal(cli, long_run, tmp_path, sent, status):
    settings, expected = long_run
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with start("run", **settings, out=tmp_path) as process:
        signal.signal(signal.SIGINT, before)
        while not pieces(tmp_path) and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(sent)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    assert not (tmp_path / "summary.csv").exists()
    cli("report", tmp_path).refused("unfinished")
    kept = pieces(tmp_path)
    assert cli("run", **settings, out=tmp_path).status == 0
    assert summary(tmp_path) == expected
    assert kept.items() < pieces(tmp_path).items()


def test_a_run_resumes_after_a_write_fails_halfway(cli, long_run, tmp_path):
    """A limit on file size fails a write as a full disk does, and needs no root."""
    settings, expected = long_run
    command = [sys.executable, "-m", "fewshot_uq", "run", *flags(settings | {"out": tmp_path})]
    limit = (resource.RLIMIT_FSIZE, (200_000, 200_000))
    failed = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=lambda: resource.setrlimit(*limit)
    )
    assert (failed.returncode, failed.stderr.count("\n")) == (2, 1)
    assert "File too large" in failed.stderr
    assert not list(tmp_path.rglob("*.tmp"))
    cli("run", **settings, out=tmp_path)
    assert summary(tmp_path) == expected


def test_two_processes_share_a_folder_and_a_feature_cache(images, cache, tmp_path):
    settings = images | {
        "id": write_folders(tmp_path / "many", pictures("abc", 400)),
        "episodes": 4000,
    }
    processes = [start("run", **settings, out=tmp_path / "both") for _ in range(2)]
    assert [(process.communicate()[1], process.returncode) for process in processes] == [
        ("", 0)
    ] * 2
    for path in cache.glob("features*/*/*.npz"):
        assert np.isfinite(np.load(path)["features"]).all()
        path.unlink()
    assert_same_episodes(fewshot_uq.load_results(tmp_path / "both"), fewshot_uq.run(**settings))
    assert len(fewshot_uq.load_results(tmp_path / "both").provenance["runs"]) == 2


def test_asking_for_more_computes_only_what_is_new(features, tmp_path, monkeypatch):
    fewshot_uq.run(**features | {"episodes": 25}, heads="edl", out=tmp_path)
    fitted, fit = [], fitting.Fitting._fit

    def recording(self, chunk):
        if chunk.purpose is fitting.Purpose.RESULTS:
            fitted.append((chunk.episodes.support.shape[2], chunk.numbers, chunk.heads))
        return fit(self, chunk)

    monkeypatch.setattr(fitting.Fitting, "_fit", recording)
    more = features | {"episodes": 40, "shots": [2, 3]}
    extended = fewshot_uq.run(**more, out=tmp_path)
    both = ["edl", "iedl"]  # episodes 20 to 24 were a short group, so they are fitted again
    assert sorted(fitted, key=str) == [
        (2, range(20), ["iedl"]),
        (2, range(20, 40), both),
        (3, range(40), both),
    ]
    assert_same_episodes(extended, fewshot_uq.run(**more))
    for count in (25, 33, 10):
        fewer = features | {"episodes": count}
        assert_same_episodes(fewshot_uq.run(**fewer, out=tmp_path), fewshot_uq.run(**fewer))
    assert set(fewshot_uq.load_results(tmp_path).to_dataframe().n_shot) == {2, 3}


@pytest.mark.slow
def test_the_run_that_compiles_matches_those_that_use_the_cache(features, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "compiled"))
    for name in ("compiling", "cached"):
        start("run", **features, precision="float64", out=tmp_path / name).communicate()
    assert_same_episodes(*(fewshot_uq.load_results(tmp_path / n) for n in ("compiling", "cached")))
