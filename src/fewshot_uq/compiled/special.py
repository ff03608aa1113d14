"""exp, log and the gamma family in float64, without branches or calls, so that loops vectorise."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import gammaln, polygamma, psi

from fewshot_uq.compiled import loop, scalar

_LN2 = math.log(2)
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10

# A whole number k plus this holds k's biased exponent in its lowest bits.
_EXPONENT_CARRIER = 2.0**52 + 1023
_TWO_TO_52_BITS = np.float64(2.0**52).view(np.uint64)
_ONE_BITS = np.float64(1).view(np.uint64)
_ROOT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.uint64)
_MANTISSA_WIDTH, _MANTISSA_MASK = np.uint64(52), np.uint64(2**52 - 1)

_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12))
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(8))
_ATANH_TO_A_THIRD: tuple[Any, ...] = tuple(
    Chebyshev.interpolate(lambda u: 2 * np.arctanh(u**0.5) / u**0.5, 7, domain=[0, 1 / 9])
    .convert(kind=Polynomial)
    .coef.tolist()
)


def _fitted(function: Callable[[np.ndarray], np.ndarray]) -> tuple[float, ...]:
    """The polynomial in v = 1 / (x + 1/2) that matches a function of x for all x >= 1."""
    fit = Chebyshev.interpolate(lambda v: function(1 / v - 0.5), 11, domain=[0, 2 / 3])
    return tuple(map(float, fit.convert(kind=Polynomial).coef))


# What is left of each function after its leading term. The fits are good to 1e-10.
_DIGAMMA = _fitted(lambda x: (psi(x) - np.log(x + 0.5)) * (x + 0.5))
_TRIGAMMA = _fitted(lambda x: (polygamma(1, x) * (x + 0.5) - 1) * (x + 0.5))
_TETRAGAMMA = _fitted(lambda x: (polygamma(2, x) * (x + 0.5) ** 2 + 1) * (x + 0.5))
_ENTROPY = _fitted(lambda x: gammaln(x) - (x - 1) * psi(x) + x - 0.5 * np.log(x + 0.5))
_DIGAMMA_REMAINDER = _fitted(lambda x: x * (psi(x) - np.log(x)))
_ENTROPY_REMAINDER = _fitted(lambda x: gammaln(x) - (x - 1) * psi(x) + x - 0.5 * np.log(x))


@scalar
def _polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    """Horner's rule on an even number of coefficients, as two chains that run side by side."""
    count, square = len(coefficients), x * x
    even, odd = coefficients[count - 2], coefficients[count - 1]
    for k in range(count - 4, -1, -2):
        even = even * square + coefficients[k]
        odd = odd * square + coefficients[k + 1]
    return even + x * odd


@scalar
def exp(x: float) -> float:
    """e^x for x up to 700. Anything below -50 counts as -50, to keep clear of subnormals."""
    x = -50.0 if x < -50.0 else x
    k = np.rint(x * (1 / _LN2))
    two_to_k = np.uint64(np.float64(k + _EXPONENT_CARRIER).view(np.uint64) << _MANTISSA_WIDTH)
    return _polynomial(x - k * _LN2_HIGH - k * _LN2_LOW, _EXP_SERIES) * two_to_k.view(np.float64)


@scalar
def log(x: float) -> float:
    """ln x for x > 0, from x = m 2^k with m within a factor of sqrt 2 of 1."""
    bits = np.float64(x).view(np.uint64) + (_ONE_BITS - _ROOT_HALF_BITS)
    k = np.uint64((bits >> _MANTISSA_WIDTH) | _TWO_TO_52_BITS).view(np.float64) - _EXPONENT_CARRIER
    m = np.uint64((bits & _MANTISSA_MASK) + _ROOT_HALF_BITS).view(np.float64)
    s = (m - 1) / (m + 1)
    # x - x hands on a NaN or an infinity that the bit arithmetic has dropped.
    return k * _LN2 + s * _polynomial(s * s, _ATANH_SERIES) + (x - x)


@scalar
def log1p_to_1(x: float) -> float:
    """ln(1 + x) for x from 0 to 1."""
    s = x / (2 + x)
    return s * _polynomial(s * s, _ATANH_TO_A_THIRD)


@scalar
def trigamma_from_1(x: float) -> float:
    v = 1 / (x + 0.5)
    return v + v * v * _polynomial(v, _TRIGAMMA)


@scalar
def tetragamma_from_1(x: float) -> float:
    """The derivative of trigamma."""
    v = 1 / (x + 0.5)
    return v * v * (v * _polynomial(v, _TETRAGAMMA) - 1)


@scalar
def entropy_rest_from_1(x: float) -> float:
    """`entropy_term(x, 1)` less ln(x + 1/2) / 2, so that callers can take the logs together."""
    return _polynomial(1 / (x + 0.5), _ENTROPY)


@scalar
def digamma_rest_from_1(x: float) -> float:
    """digamma(x) - ln(x + 1/2)."""
    v = 1 / (x + 0.5)
    return v * _polynomial(v, _DIGAMMA)


@scalar
def remainders_from_1(x: float) -> tuple[float, float]:
    """x (digamma(x) - ln x), and `entropy_term(x, 1)` - ln(x) / 2."""
    v = 1 / (x + 0.5)
    return _polynomial(v, _DIGAMMA_REMAINDER), _polynomial(v, _ENTROPY_REMAINDER)


# The rest hold for any x > 0, by one step of the recurrence.


@scalar
def digamma(x: float) -> float:
    return log(x + 1.5) + digamma_rest_from_1(x + 1) - 1 / x


@scalar
def trigamma(x: float) -> float:
    return trigamma_from_1(x + 1) + (1 / x) ** 2


@scalar
def tetragamma(x: float) -> float:
    return tetragamma_from_1(x + 1) - 2 * (1 / x) ** 3


@scalar
def entropy_term(x: float, b: float) -> float:
    """lnGamma(x) - (x - b) digamma(x) + x. Its derivative is 1 - (x - b) trigamma(x)."""
    return entropy_rest_from_1(x + 1) + 0.5 * log(x + 1.5) - log(x) + b * digamma(x)


@loop
def sum_of_logs(values: np.ndarray) -> float:
    """With one logarithm for eight values, each of which must lie within 1e-38 and 1e38."""
    flat = values.ravel()
    n = flat.size // 8
    a = flat[: 8 * n].reshape(8, n)
    total = 0.0
    for i in range(n):
        total += log(a[0, i] * a[1, i] * a[2, i] * a[3, i] * a[4, i] * a[5, i] * a[6, i] * a[7, i])
    rest = 1.0
    for value in flat[8 * n :]:
        rest *= value
    return total + log(rest)
