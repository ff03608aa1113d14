"""A small fit that a kernel must share with torch before it is trusted."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fewshot_uq.dirichlet.losses import OOD_LABEL
from fewshot_uq.solvers.problem import Engine, Objective, Problem, Unsupported
from fewshot_uq.solvers.protocols import PAPER, Schedule
from fewshot_uq.solvers.span import Span
from fewshot_uq.solvers.torch.engine import TorchEngine

_TOLERANCE = 1e-3
_NUDGE = 1e-6  # of each feature: some ten times float32's rounding
# A stage's, in the order in which they are tried. Where a loss starts concave, a longer search
# extrapolates from points so close that rounding chooses its step.
_EVALUATIONS = (5, 3, 2)
_ROWS, _WIDTH, _EPISODES = 36, 40, 5


def _are_close(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    return bool((found - expected).norm() <= tolerance * expected.norm())


def check_trial_fit(
    engine: Engine,
    objective: Objective,
    n_way: int,
    kl_weights: Sequence[float],
    device: torch.device,
) -> None:
    """Through every stage, with every kind of label. Raises `Unsupported` unless they agree.

    The history wraps around, the last group is short, and every loop takes several turns. Some
    fits magnify rounding and so prove nothing: the first that torch repeats when nudged decides.
    """
    short = PAPER._replace(
        group_size=_EPISODES - 1, kl_weights=tuple(kl_weights), max_iterations=2, history=3
    )
    kinds = torch.arange(OOD_LABEL if objective.has_outliers else 0, n_way, device="cpu")
    labels = kinds.repeat_interleave(-(-_ROWS // len(kinds)))
    means = torch.eye(_WIDTH, dtype=torch.float32, device="cpu")[labels]
    generator = torch.Generator().manual_seed(0)
    noise, nudge = means.new_empty(2, _EPISODES, *means.shape).normal_(generator=generator)
    features = 2 * means + 0.2 * noise

    def logits(fitter: Engine, rows: Tensor, schedule: Schedule) -> Tensor:
        problem = Problem(Span(rows), labels.to(rows.device), n_way, objective)
        return fitter.fit_scheduled(problem, schedule).logits(rows).cpu()

    for evaluations in _EVALUATIONS:
        schedule = short._replace(max_evaluations=evaluations)
        expected = logits(TorchEngine(), features, schedule)
        nudged = logits(TorchEngine(), features * (1 + _NUDGE * nudge), schedule)
        if not _are_close(nudged, expected, _TOLERANCE / 10):
            continue
        if _are_close(logits(engine, features.to(device), schedule), expected, _TOLERANCE):
            return
        raise Unsupported("the GPU kernel's trial fit disagrees with torch's")
    raise Unsupported("the loss has no trial fit steady enough to check the GPU kernel by")
