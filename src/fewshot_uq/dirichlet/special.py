"""The gamma family less its leading terms.

In Dirichlet formulas the leading terms of lnGamma, digamma and trigamma cancel on paper, and
in floating point they take every digit with them. The formulas in this package cancel them by
hand and use the small remainders defined here.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_SERIES_FROM = 20.0  # from here on, each series below is good to 1e-14

Function = TypeVar("Function", bound=Callable[..., Tensor])


def widest_float(device: torch.device) -> torch.dtype:
    """float64, except on Apple's GPUs, which lack it."""
    return torch.float32 if device.type == "mps" else torch.float64


def in_double(function: Function) -> Function:
    """Compute in float64 and answer in the dtype of the first tensor."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Tensor:
        first = next((x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)), None)
        if first is None:
            raise TypeError(f"{function.__name__} takes torch tensors")

        def widen(value: Any) -> Any:
            is_float = isinstance(value, Tensor) and (value.is_floating_point() or value is first)
            return value.to(widest_float(value.device)) if is_float else value

        result = function(*map(widen, args), **{key: widen(x) for key, x in kwargs.items()})
        return result.to(first.dtype if first.is_floating_point() else torch.get_default_dtype())

    return cast(Function, wrapper)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def _split(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where x is small, x for the direct formula, and 1 / x for the series."""
    is_small = x < _SERIES_FROM
    return is_small, x.where(is_small, _SERIES_FROM), 1 / x.where(~is_small, _SERIES_FROM)


def lgamma_remainder(x: Tensor) -> Tensor:
    """lnGamma(x) - ((x - 1/2) ln x - x + ln(2 pi) / 2), about 1 / (12 x)."""
    is_small, small, r = _split(x)
    direct = small.lgamma() - (small - 0.5) * small.log() + small - HALF_LOG_TWO_PI
    series = r * _polynomial(r * r, (1 / 12, -1 / 360, 1 / 1260, -1 / 1680))
    return direct.where(is_small, series)


def digamma_remainder(x: Tensor) -> Tensor:
    """digamma(x) - ln x, about -1 / (2 x)."""
    is_small, small, r = _split(x)
    series = -r * (0.5 + r * _polynomial(r * r, (1 / 12, -1 / 120, 1 / 252, -1 / 240)))
    return (small.digamma() - small.log()).where(is_small, series)


def trigamma(x: Tensor) -> Tensor:
    """The derivative of digamma, about 1 / x."""
    # torch.polygamma(1, x) is good to 1e-9 only, and its gradient is ten times slower than this.
    shift = 8
    r = 1 / (x + shift)
    tail = _polynomial(r * r, (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730))
    return sum(((x + k) ** -2 for k in range(shift)), r * (1 + r * (0.5 + r * tail)))


def trigamma_gap(x: Tensor, trigamma_of_x: Tensor) -> Tensor:
    """x - 1 / trigamma(x), which rises from 0 to 1/2."""
    is_small, _, r = _split(x)
    excess = 0.5 + r * _polynomial(r * r, (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66))
    return (x - 1 / trigamma_of_x).where(is_small, excess / (1 + r * excess))
