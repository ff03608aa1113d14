"""Triton is imported only once a GPU needs it, and anything that fails leaves the job to torch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fewshot_uq.runtime.errors import first_line
from fewshot_uq.runtime.progress import log
from fewshot_uq.solvers.cuda.trial import check_trial_fit
from fewshot_uq.solvers.problem import LinearFit, Objective, Problem, Unsupported
from fewshot_uq.solvers.protocols import Schedule
from fewshot_uq.solvers.torch.engine import TorchEngine
from fewshot_uq.solvers.traced import check, trace
from fewshot_uq.tracing.graph import Formula

_MOST_WAYS, _MOST_ROWS = 32, 1024  # beyond these, one program is too little for a group
# Older ones cannot compile the kernel. The newest is what the newest torch that is allowed brings.
_TRITONS = ("3.5", "3.6", "3.7", "3.8")

_tried: set[tuple[Formula, torch.device]] = set()


def _check_triton() -> None:
    import triton

    if ".".join(triton.__version__.split(".")[:2]) not in _TRITONS:
        raise Unsupported(
            f"the GPU kernel needs Triton {_TRITONS[0]} to {_TRITONS[-1]}, which comes with torch "
            f"2.9 or later, and this is Triton {triton.__version__}"
        )


class CudaEngine(TorchEngine):
    """`converged` stays with torch."""

    name = "cuda"

    @staticmethod
    def serves(features: Tensor, n_way: int) -> bool:
        is_covered = n_way <= _MOST_WAYS and features.shape[1] <= _MOST_ROWS
        return features.is_cuda and features.dtype == torch.float32 and is_covered

    def __init__(
        self, objective: Objective, n_way: int, kl_weights: Sequence[float], device: torch.device
    ) -> None:
        """Raises `Unsupported` unless the kernels run on this device, and rightly."""
        self.loss = trace(objective, n_way, kl_weights)
        self.device = device
        self._numbers: dict[Sequence[float], Tensor] = {}
        is_new = (self.loss.formula, device) not in _tried
        try:
            _check_triton()
            from fewshot_uq.solvers.cuda import loss_code, scheduled

            if is_new:
                log.info("Compiling a %d-way loss for the GPU, unless that is cached.", n_way)
            self.kernels = scheduled
            self.function = loss_code.loss_function(self.loss.formula)
            check(objective, self.loss, self.evaluate)
            if is_new:
                check_trial_fit(self, objective, n_way, kl_weights, device)
        except (Unsupported, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise Unsupported(f"Triton failed with {first_line(error)}") from error
        _tried.add((self.loss.formula, device))

    def _launch(self, kernel: Any, programs: int, *arguments: Any, **named: Any) -> None:
        with torch.cuda.device(self.device if self.device.type == "cuda" else -1):
            kernel[(programs,)](*arguments, **named)

    def evaluate(self, logits: Tensor, labels: Tensor, stage: int) -> Tensor:
        n_way, rows = logits.shape
        numbers = self.loss.numbers[stage].clone()
        arrays = [
            x.to(self.device) for x in (logits, labels, numbers, logits.new_empty(1 + n_way, rows))
        ]
        shape = n_way, rows, self.function, 1 << (n_way - 1).bit_length()
        self._launch(self.kernels.evaluate_rows, -(-rows // 16), *arrays, *shape)
        return arrays[-1].cpu()

    def fit_scheduled(self, problem: Problem, schedule: Schedule) -> LinearFit:
        if (weights := schedule.kl_weights) not in self._numbers:
            self._numbers[weights] = self.loss.numbers_at(weights).to(self.device)
        named = self.kernels.kernel_arguments(
            problem, self.function, self._numbers[weights], schedule
        )
        self._launch(
            self.kernels.fit_group, len(named["moves"]), **named, **self.kernels.LAUNCH_OPTIONS
        )
        return problem.fit_from(named["coefficients"])
