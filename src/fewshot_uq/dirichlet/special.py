"""The gamma family less its leading terms.

In Dirichlet formulas the leading terms of lnGamma, digamma and trigamma cancel on paper, and
in floating point they take every digit with them. The formulas in this package cancel them by
hand and use the small remainders defined here.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary

from fewshot_uq.runtime.devices import is_apple

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_SERIES_FROM = 20.0  # from here on, each series below is good to 1e-14

Function = TypeVar("Function", bound=Callable[..., Tensor])


def widest_float(device: torch.device) -> torch.dtype:
    """float64, except on Apple's GPUs, which lack it."""
    return torch.float32 if is_apple(device) else torch.float64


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


def _stirlings_rest(x: Tensor, order: int) -> Tensor:
    is_small = x < _SERIES_FROM
    small, r = x.where(is_small, _SERIES_FROM), 1 / x.where(~is_small, _SERIES_FROM)
    if order == 0:
        direct = small.lgamma() - (small - 0.5) * small.log() + small - HALF_LOG_TWO_PI
        series = r * _polynomial(r * r, (1 / 12, -1 / 360, 1 / 1260, -1 / 1680))
    else:
        direct = small.digamma() - small.log() + 0.5 / small
        series = -r * r * _polynomial(r * r, (1 / 12, -1 / 120, 1 / 252, -1 / 240))
    return direct.where(is_small, series)


def binet(x: Tensor, order: int) -> Tensor:
    """lnGamma(x) - ((x - 1/2) ln x - x + ln(2 pi) / 2), or its first or second derivative."""
    if has_torch_function_unary(x):  # so that tracing meets it whole
        return handle_torch_function(binet, (x,), x, order)
    if order < 2:
        return _stirlings_rest(x, order)
    # torch.polygamma(1, x) is good to 1e-9 only, and its gradient is ten times slower than this.
    shifted = [x + k for k in range(9)]
    r = 1 / shifted[-1]
    tail = r**3 * _polynomial(r * r, (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730))
    return sum((a * b) ** -2 for a, b in itertools.pairwise(shifted)) / 2 + tail


def lgamma_remainder(x: Tensor) -> Tensor:
    """What Stirling's formula leaves of lnGamma(x), about 1 / (12 x)."""
    return binet(x, 0)


def digamma_remainder(x: Tensor) -> Tensor:
    """digamma(x) - ln x, about -1 / (2 x)."""
    return binet(x, 1) - 1 / x / 2


def trigamma_remainder(x: Tensor) -> Tensor:
    """trigamma(x) - 1 / x, about 1 / (2 x^2)."""
    return binet(x, 2) + (1 / x) ** 2 / 2


def trigamma(x: Tensor) -> Tensor:
    """The derivative of digamma."""
    return 1 / x + trigamma_remainder(x)


def entropy_term(x: Tensor, count: int) -> Tensor:
    """lnGamma(x) - (x - count) digamma(x) + x, of which a Dirichlet's entropy is made."""
    small_parts = HALF_LOG_TWO_PI + lgamma_remainder(x) - (x - count) * digamma_remainder(x)
    return (count - 0.5) * x.log() + small_parts
