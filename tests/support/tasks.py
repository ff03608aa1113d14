"""A small task, and a head's prediction on it."""

import functools

import numpy as np
import torch
from helpers import blobs, layout

from fewshot_uq import Classes, Task
from fewshot_uq.config.specs import HeadSpec
from fewshot_uq.methods.registry import build_head
from fewshot_uq.methods.tasks import learn
from fewshot_uq.solvers.solver import Solver

LABELS = torch.arange(3).repeat_interleave(3)
# For 4 episodes: 3 classes to learn, then 3 of outliers, with 3 support and 5 query images each.
ROWS = (
    torch.tensor(np.stack([blobs(seed, 6, 8, 48, 0.5)[0] for seed in range(4)]))
    .double()
    .view(4, 6, 8, 48)
)
SUPPORT, OUTLIERS, QUERY = (
    x.flatten(1, 2) for x in (ROWS[:, :3, :3], ROWS[:, 3:, :3], ROWS[:, :3, 3:])
)


def head(text):
    return build_head(HeadSpec.model_validate(text))


@functools.cache
def learned(text, width=48):
    base, calibration = (blobs(seed, 12, 12, width, 0.5) for seed in (20, 21))
    others = (Classes(torch.tensor(x).double(), layout([12] * 12)) for x, _ in (base, calibration))
    return learn(head(text), *others, seed=0)


def predict(text, change=lambda x: x, query=QUERY, kernel=True):
    own, support, query = head(text), change(SUPPORT), change(query)
    numbers = {name: x.to(support) for name, x in learned(text).items()}
    support, query = (
        own.embed(x.flatten(0, 1), numbers).unflatten(0, x.shape[:2]) for x in (support, query)
    )
    task = Task(support, LABELS, 3, change(OUTLIERS), Solver("converged", kernel), learned=numbers)
    return own.fit_transformed(task)(query)


def close(a, b, tolerance=3e-3):
    torch.testing.assert_close(
        torch.as_tensor(a), torch.as_tensor(b), rtol=tolerance, atol=tolerance
    )
