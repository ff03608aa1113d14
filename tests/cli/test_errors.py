"""Mistakes in the user's own code, and in the names that they type."""

import pytest

import fewshot_uq
from fewshot_uq.metrics.catalogue import METRICS
from fewshot_uq.runtime.errors import near_misses

CODE = """\
import torch
from fewshot_uq import Head

def shifted(x):
    return x + torch.ones(99)

def loss(alpha, labels):
    return shifted(alpha).sum(1)

def fails_at_four_ways(alpha, labels):
    return alpha.sum(1) * {3: 1}[alpha.shape[1]]

class Mine(Head):
    def fit(self, task):
        return task.suport

class Model(torch.nn.Module):
    def forward(self, images):
        return images @ images[0, 0, :2]

def factory():
    return Model(3)
"""


@pytest.mark.parametrize(
    ("key", "name", "line"),
    [
        ("heads", "loss", 5),
        ("heads", "fails_at_four_ways", 11),
        ("heads", "Mine", 15),
        ("backbone", "Model", 19),
        ("backbone", "factory", 22),
    ],
)
def test_an_error_in_their_code_names_its_line(cli, features, images, tmp_path, key, name, line):
    (path := tmp_path / "mine.py").write_text(CODE)
    settings = features | {"ways": 4} if key == "heads" else images
    settings = settings | {key: f"{path}:{name}", "out": tmp_path / "out"}
    cli("run", **settings).refused(f"{path}, line {line}")
    outcome = cli("run", "--debug", **settings)
    assert outcome.status == 2
    assert "Traceback" in outcome.err
    assert CODE.splitlines()[line - 1].strip() in outcome.err


def test_an_error_on_import_too(cli, features, tmp_path):
    (path := tmp_path / "mine.py").write_text("import math\nmath.lg(2)")
    cli("run", **features, heads=f"{path}:loss", out=tmp_path / "out").refused("mine.py, line 2")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("idel", ["iedl"]),
        ("Softmx", ["softmax"]),
        ("auroc", ["conf_auroc", "ood_auroc", "shift_auroc"]),
        ("dens", ["density"]),
        *(
            (other, [])
            for other in ("matching", "relation-net", "lap-shot", "recall", "precision", "f1")
        ),
    ],
)
def test_only_near_misses_are_offered(typed, meant):
    assert near_misses(typed, [*fewshot_uq.list_heads(), *METRICS]) == meant
