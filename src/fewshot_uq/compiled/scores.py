"""The costly measures of `dirichlet.measures` in one pass, for scoring on a CPU."""

import functools

import numpy as np
import torch
from torch import Tensor

from fewshot_uq import compiled
from fewshot_uq.compiled.formula import Compiled, apply_formula, compile_formula
from fewshot_uq.compiled.products import as_array
from fewshot_uq.dirichlet import measures
from fewshot_uq.tracing.graph import Formula, argument
from fewshot_uq.tracing.recorder import recording
from fewshot_uq.tracing.tensors import Tensors

_MEASURES = measures.entropy, measures.mutual_information, measures.differential_entropy


@functools.cache
def _compiled_measures(n_way: int) -> tuple[Compiled, np.ndarray]:
    with recording(tensors := Tensors(n_way)):
        alpha = torch.ones(tensors.rows, n_way, dtype=torch.float64)
        tensors[alpha] = argument()
        outputs = tuple(tensors[measure(alpha)] for measure in _MEASURES)
    return compile_formula(Formula(n_way, outputs)), np.array(tensors.numbers)


def entropies(alpha: Tensor) -> tuple[Tensor, ...]:
    """Entropy, mutual information and differential entropy (E, Q) of float64 alpha (E, Q, N)."""
    if not compiled.serves(alpha) or alpha.shape[-1] < 2:
        return tuple(measure(alpha) for measure in _MEASURES)
    formula, numbers = _compiled_measures(alpha.shape[-1])
    no_labels = np.zeros(alpha.shape[1])
    measured = apply_formula(formula, as_array(alpha.mT), no_labels, numbers)
    return torch.from_numpy(measured).unbind(1)
