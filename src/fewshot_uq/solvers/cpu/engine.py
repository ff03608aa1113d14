from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.compiled.formula import Compiled, apply_formula, compile_formula
from fewshot_uq.compiled.products import as_array
from fewshot_uq.solvers.cpu.converged import fit_episodes
from fewshot_uq.solvers.cpu.scheduled import fit_groups
from fewshot_uq.solvers.problem import LinearFit, Objective, Problem
from fewshot_uq.solvers.protocols import WOLFE, Convergence, Schedule
from fewshot_uq.solvers.traced import check, disagreement, trace

_FLOAT32_TOLERANCE = 1e-4


class CpuEngine:
    name = "kernel"

    def __init__(self, objective: Objective, n_way: int, kl_weights: Sequence[float]) -> None:
        """Raises `Unsupported` for a loss that has no kernel, or whose kernel is wrong."""
        self.loss = trace(objective, n_way, kl_weights)
        self.exact = self.quick = compile_formula(self.loss.formula, 64)
        check(objective, self.loss, partial(self.evaluate, self.exact))
        single = compile_formula(self.loss.formula, 32)
        if disagreement(objective, self.loss, partial(self.evaluate, single)) <= _FLOAT32_TOLERANCE:
            self.quick = single

    def _quick_for(self, features: Tensor) -> Compiled:
        return self.quick if features.dtype == torch.float32 else self.exact

    def evaluate(self, code: Compiled, logits: Tensor, labels: Tensor, stage: int) -> Tensor:
        arrays = map(as_array, (logits[None], labels, self.loss.numbers[stage]))
        return torch.from_numpy(apply_formula(code, *arrays)[0])

    def fit_scheduled(self, problem: Problem, schedule: Schedule) -> LinearFit:
        span, features = problem.span, as_array(problem.span.features)
        no_gram = np.empty((len(features), 0, 0), features.dtype)
        coefficients = fit_groups(
            features,
            as_array(span.gram) if span.prefers_gram else no_gram,
            as_array(problem.labels.double()),
            self.exact,
            self._quick_for(span.features),
            as_array(self.loss.numbers_at(schedule.kl_weights)),
            schedule._replace(kl_weights=()),  # a tuple's length would be compiled in
            WOLFE,
        )
        return problem.fit_from(torch.from_numpy(coefficients))

    def fit_converged(self, problem: Problem, penalties: Tensor, rules: Convergence) -> LinearFit:
        span = problem.span
        fitted = fit_episodes(
            as_array(span.inverse),
            as_array(span.shift.double()),
            as_array(penalties.double()),
            as_array(problem.labels.double()),
            self.exact,
            self._quick_for(span.features),
            as_array(self.loss.numbers_at([rules.kl_weight])[0]),
            rules,
            WOLFE,
        )
        return problem.fit_from(*map(torch.from_numpy, fitted))
