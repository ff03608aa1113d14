import os
import socket
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding

if llvmlite.binding.get_host_cpu_features().get("avx512bf16"):
    os.environ["ATEN_CPU_CAPABILITY"] = "avx2"  # so that features are float32, like the oracles'

import helpers
import numpy as np
import pytest
from helpers import blobs, flags, pictures, write_folders
from hypothesis import settings

from fewshot_uq.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-tools", action="store_true", help="fail where a tool is missing")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "shared" in item.fixturenames:
            item.add_marker("reference")


@pytest.fixture(scope="session")
def need(request):
    """Skips a test whose optional tool is missing, except in CI, which installs them all."""

    def check(is_there, remedy):
        if not is_there:
            (pytest.fail if request.config.getoption("--require-tools") else pytest.skip)(remedy)

    return check


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test touches the user's cache, and data downloads go to a closed port on loopback."""
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("FEWSHOT_UQ_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FEWSHOT_UQ_MIRRORS", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(
            "torchvision.datasets.MNIST.mirrors", [os.environ["FEWSHOT_UQ_MIRRORS"] + "/"]
        )
        patch.setattr(
            "torchvision.datasets.KMNIST.mirrors", [os.environ["FEWSHOT_UQ_MIRRORS"] + "/"]
        )
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache."""
    monkeypatch.setenv("FEWSHOT_UQ_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def shared(need):
    default = Path(__file__).parents[2] / "shared"
    folder = Path(os.environ.get("FEWSHOT_UQ_TEST_DATA", default))
    is_there = (folder / "reference" / "expected.csv").is_file()
    need(is_there, "needs the reference data, which is not distributed; set FEWSHOT_UQ_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def features(tmp_path_factory):
    """Settings of a small run on two features files."""
    folder = tmp_path_factory.mktemp("features")
    for seed, name in enumerate(["id", "ood"]):
        rows, labels = blobs(seed)
        np.savez(folder / f"{name}.npz", features=rows, labels=labels)
    return {
        "id": folder / "id.npz",
        "ood": folder / "ood.npz",
        "ways": 3,
        "shots": 2,
        "episodes": 20,
    }


@pytest.fixture
def images(tmp_path):
    """Settings of a small run on two sets of class folders."""
    return {
        "id": write_folders(tmp_path / "id", pictures(["ant", "bee", "cat"])),
        "ood": write_folders(tmp_path / "ood", pictures(["x", "y", "z"], seed=1)),
        "backbone": f"{helpers.__file__}:tiny_network",
        "ways": 2,
        "shots": 1,
        "queries": 3,
        "episodes": 10,
    }


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def refused(self, *words):
        """Asserts the contract for a user's mistake, and that the message has these words."""
        assert self.status == 2
        assert len(self.err.splitlines()) == 1, self.err
        assert all(str(word) in self.err for word in words), self.err


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process. Keyword arguments become flags."""

    def call(*arguments, **settings):
        capsys.readouterr()
        status = main([*map(str, arguments), *flags(settings)])
        return Outcome(status, *capsys.readouterr())

    return call


@pytest.fixture
def refuses(cli, tmp_path):
    def check(settings, *words, config=()):
        cli("run", *config, **settings, out=tmp_path / "out").refused(*words)
        assert not (tmp_path / "out").exists()

    return check
