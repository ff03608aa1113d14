"""An objective and its gradient as a formula, and the check that a kernel computes it rightly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fewshot_uq.dirichlet.losses import OOD_LABEL
from fewshot_uq.runtime.errors import first_line
from fewshot_uq.runtime.files import text_digest
from fewshot_uq.solvers.problem import Objective, Unsupported
from fewshot_uq.tracing.graph import (
    LABEL,
    Formula,
    Untraceable,
    Value,
    argument,
    in_order,
    number,
    where,
)
from fewshot_uq.tracing.recorder import recording
from fewshot_uq.tracing.tensors import Tensors

_KL_WEIGHT, _VARIANT = number(0), number(1)
_TOLERANCE = 1e-5  # it lets pass a loss that works partly in float32
_SERIES_ERROR = 1e-9  # of a value: a huge loss with a small gradient may be off by that
# Logits to check on, as their spread and the true class's lead. At 0, where fits start, all tie.
_PROBES = [(0, 0), (0.01, 0), (0.3, 0), (1, 0), (2, 0), (4, 0), (1, 3), (2, 10), (4, 30)]
_ROWS_A_PROBE = 16


@dataclass(frozen=True)
class TracedLoss:
    formula: Formula  # a row's loss, and its derivative by each logit
    kl_weights: Sequence[float]
    numbers: Tensor  # float64: the formula's run-time numbers, a row for each KL weight

    @property
    def digest(self) -> str:
        """Equal for losses that do the same arithmetic at every stage, however they are written."""
        values = in_order([*self.formula.by_row, *self.formula.by_class])
        place = {value: n for n, value in enumerate(values)}
        steps = [(x.operation, x.detail, [place[y] for y in x.inputs]) for x in values]
        return text_digest(steps, self.numbers.tolist())

    def numbers_at(self, kl_weights: Sequence[float]) -> Tensor:
        return torch.stack([self.numbers[self.kl_weights.index(x)] for x in kl_weights])


def _with_gradient(
    objective: Objective, logits: Tensor, labels: Tensor, kl_weight: float
) -> tuple[Tensor, Tensor]:
    losses = objective.per_row(logits.requires_grad_(), labels, kl_weight)
    return losses.detach(), torch.autograd.grad(losses, logits, torch.ones_like(losses))[0]


def _record(
    objective: Objective, n_way: int, kl_weight: float | None
) -> tuple[tuple[Value, Value], list[float]]:
    """The loss and gradient, and their own numbers. A KL weight of None is left open."""
    with recording(tensors := Tensors(n_way, [0.0, 0.0])):
        logits = torch.zeros(tensors.rows, n_way, dtype=torch.float64)
        labels, weight = torch.arange(tensors.rows) % n_way, logits.new_zeros(())
        tensors[logits], tensors[labels], tensors[weight] = argument(), LABEL, _KL_WEIGHT
        given: Any = weight if kl_weight is None else kl_weight
        losses, gradient = _with_gradient(objective, logits, labels, given)
    return (tensors[losses], tensors[gradient]), tensors.numbers[2:]


def trace(objective: Objective, n_way: int, kl_weights: Sequence[float]) -> TracedLoss:
    """Once, unless the loss looks at the KL weight in Python: then once for each weight."""
    try:
        stages = [_record(objective, n_way, None)] * len(kl_weights)
    except Exception:
        try:
            stages = [_record(objective, n_way, kl_weight) for kl_weight in kl_weights]
        except Untraceable as error:
            raise Unsupported(f"the loss {error}") from error
        except Exception as error:
            raise Unsupported(f"tracing the loss failed with {first_line(error)}") from error
    variants = list(dict.fromkeys(outputs for outputs, _ in stages))
    loss, gradient = variants[0]
    for n, (other_loss, other_gradient) in enumerate(variants[1:], 1):
        loss = where(_VARIANT.equals(n), other_loss, loss)
        gradient = where(_VARIANT.equals(n), other_gradient, gradient)
    width = max(len(own) for _, own in stages)
    numbers = [
        [kl_weight, variants.index(outputs), *own, *[0] * (width - len(own))]
        for kl_weight, (outputs, own) in zip(kl_weights, stages, strict=True)
    ]
    table = torch.tensor(numbers, dtype=torch.float64, device="cpu")
    return TracedLoss(Formula(n_way, (loss,), (gradient,)), kl_weights, table)


Evaluate = Callable[[Tensor, Tensor, int], Tensor]
"""(logits (N, R), labels (R,), stage) -> each row's loss above its gradient, (1 + N, R)."""


def _probes(n_way: int, lowest_label: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    spread, lead = torch.tensor(_PROBES).double().repeat_interleave(_ROWS_A_PROBE, 0).split(1, 1)
    labels = torch.randint(lowest_label, n_way, [len(spread)], generator=generator)
    noise = torch.randn(len(labels), n_way, generator=generator, dtype=torch.float64)
    return spread * noise + lead.where(labels[:, None] == torch.arange(n_way), -lead), labels


def probe_blocks(objective: Objective, n_way: int) -> list[tuple[Tensor, Tensor]]:
    """Logits (R, N) and labels (R,) to try a loss on. A user's loss gets whole support sets."""
    if objective.support_size is None:
        return [_probes(n_way, OOD_LABEL if objective.has_outliers else 0)]
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(objective.support_size) * n_way // objective.support_size
    signs = 2 * torch.nn.functional.one_hot(labels, n_way) - 1
    noise = torch.randn(len(_PROBES), *signs.shape, generator=generator, dtype=torch.float64)
    return [
        (spread * own + lead * signs, labels)
        for own, (spread, lead) in zip(noise, _PROBES, strict=True)
    ]


def by_autograd(
    objective: Objective, blocks: list[tuple[Tensor, Tensor]], kl_weight: float
) -> Tensor:
    """Each row's loss above its gradient, (1 + N, rows of all the blocks)."""
    with torch.device("cpu"), torch.inference_mode(False), torch.enable_grad():
        found = [_with_gradient(objective, x.clone(), y.clone(), kl_weight) for x, y in blocks]
    return torch.cat([torch.cat([losses[None], gradient.T]) for losses, gradient in found], 1)


def disagreement(objective: Objective, loss: TracedLoss, evaluate: Evaluate) -> float:
    """A kernel's largest error against autograd at any stage, as a share of the gradient's size."""
    errors = []
    with torch.device("cpu"):
        blocks = probe_blocks(objective, loss.formula.n_way)
        logits, labels = map(torch.cat, zip(*blocks, strict=True))
        for stage, kl_weight in enumerate(loss.kl_weights):
            theirs = by_autograd(objective, blocks, kl_weight)
            ours = evaluate(logits.T.contiguous(), labels.double(), stage)
            sizes = theirs[1:].abs().nan_to_num(0, 0).amax(0)
            error = (ours - theirs).abs() - _SERIES_ERROR * theirs.abs().nan_to_num(0, 0)
            error /= (sizes + sizes.median()).clamp_min(1e-300)
            errors.append(error.where(theirs.isfinite() | ours.isfinite(), 0).nan_to_num(torch.inf))
    return float(torch.stack(errors).max())


def check(objective: Objective, loss: TracedLoss, evaluate: Evaluate) -> None:
    if disagreement(objective, loss, evaluate) > _TOLERANCE:
        raise Unsupported("the loss's generated kernel disagrees with autograd")
