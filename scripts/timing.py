"""What the benchmark scripts share."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from tabulate import tabulate

from fewshot_uq.config.fewshot import Config
from fewshot_uq.fewshot.episode_plan import episode_sets, wanted_settings
from fewshot_uq.fewshot.features import feature_sources
from fewshot_uq.fewshot.fitting import Fitting
from fewshot_uq.fewshot.inputs import open_inputs
from fewshot_uq.fewshot.learning import Learner
from fewshot_uq.fewshot.lineup import line_up, tried_heads
from fewshot_uq.runtime.devices import choose_device, environment
from fewshot_uq.runtime.executors import Executor, Workers
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.solvers.solver import Solver

SETTINGS = [(n_way, n_shot) for n_way in (5, 10) for n_shot in (1, 5, 20)]
_CACHES = ["NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "FEWSHOT_UQ_CACHE"]


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    made.add_argument("--device", default="cpu")
    return made


def seconds(function: Callable[..., object], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def prepared(settings: dict[str, Any]) -> tuple[Fitting, list[EpisodeSet], Workers]:
    """A run up to its first fit, so that fitting can be timed alone."""
    config = Config.load(None, settings)
    workers = Workers(Executor(), choose_device(config.device))
    lineup = line_up(config.heads, wanted_settings(config), config.protocol)
    inputs = open_inputs(config, lineup.needs)
    sets = episode_sets(config, inputs)
    sources = feature_sources(inputs, config)
    solver = Solver(config.protocol, config.solver == "auto")
    features = sources[0].features(inputs, config, solver, workers)
    learner = Learner(lambda _: features, config.seed)
    heads = tried_heads(lineup.heads, [episodes.setting for episodes in sets], sources, learner)
    return learner.fitting(sources[0].label, heads), sets, workers


def _first_result_seconds(data: dict[str, Any], **environment: str) -> float:
    """From starting the command to its first figures: those of the first 1,000 episodes."""
    flags = [f"--{key}={value}" for key, value in data.items()]
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        command = [sys.executable, "-m", "fewshot_uq", "run", *flags, "--out", out]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
        ) as process:
            next(line for line in process.stdout or () if "Acc." in line)
            process.kill()
        return time.perf_counter() - start


def show_first_result(data: dict[str, Any]) -> None:
    """The usual caches must be warm."""
    with tempfile.TemporaryDirectory() as empty:
        cold = _first_result_seconds(data, **dict.fromkeys(_CACHES, empty))
    warm = _first_result_seconds(data)
    print(f"First result after {warm:.1f} s, with start-up. Compiling adds {cold - warm:.0f} s.\n")


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def show(rows: list[list[Any]], header: list[str], device: str, digits: int = 2) -> None:
    machine = environment(choose_device(device))
    print(tabulate(rows, header, "github", floatfmt=f".{digits}f"))
    threads, torch_version = machine["threads"], machine["versions"]["torch"]
    print(f"{machine['device_name']}, {threads} threads, torch {torch_version}\n")
