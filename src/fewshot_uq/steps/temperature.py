import math
from dataclasses import replace

import torch
from pydantic import PositiveFloat
from scipy.optimize import minimize_scalar
from torch import Tensor

from fewshot_uq.methods.base import Prediction, widened
from fewshot_uq.metrics.calibration import of_true_class
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.steps import Step

_LOG_REACH = math.log(1e6)  # of the search, to either side of the logits' own spread


class Temperature(Step):
    """Divides the log probabilities by a value, by default the one with the least NLL.

    Scores, and so every ranking, stay the same (Guo et al. 2017).
    """

    value: PositiveFloat | None = None

    def __call__(self, prediction: Prediction) -> Prediction:
        assert self.value is not None
        logits = _logits(prediction.probabilities) / self.value
        return replace(prediction, probabilities=logits.softmax(-1))

    def fitted(self, probabilities: Tensor, labels: Tensor) -> Step:
        logits = _logits(probabilities)
        logits = logits - logits.amax(-1, keepdim=True)
        true = float(of_true_class(logits, labels).mean())
        spread = -float(logits.mean())
        if spread == 0:  # every value gives the same
            return Temperature(value=1.0)
        if true == 0:
            raise InputError(
                "it makes no mistake on the calibration classes, so no temperature is best. "
                "Calibrate on harder classes, or set temperature(value=...)."
            )
        if true <= -spread:
            raise InputError(
                "it is no better than chance on the calibration classes, so no temperature is "
                "best. Leave it out, or set temperature(value=...)."
            )

        def loss(log_value: float) -> float:
            value = math.exp(log_value)
            return float((logits / value).logsumexp(-1).mean() - true / value)

        bounds = math.log(spread) - _LOG_REACH, math.log(spread) + _LOG_REACH
        best = minimize_scalar(loss, bounds=bounds, method="bounded").x
        return Temperature(value=float(f"{math.exp(best):.4g}"))


def _logits(probabilities: Tensor) -> Tensor:
    """Finite even where a probability has been rounded to zero."""
    wide = widened(probabilities)
    return wide.clamp_min(torch.finfo(wide.dtype).tiny).log()
