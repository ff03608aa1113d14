"""exp, log and Binet's function as polynomials: no branches and no calls, so they vectorise.

In float64, exp and log are good to 1e-13 of their size and the gamma family to 1e-10. In float32
all are good to about its rounding.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import roots_legendre

from fewshot_uq.tracing.graph import Formula, Value, bounded, in_order, literal, primitive, where

BINET_ORDERS = 5
_LN2_HIGH = 0.693359375  # so few digits that its whole multiples are exact
_LN2_LOW = -2.1219444005469058e-4

Function = Callable[[np.ndarray], np.ndarray]


def _expm1_ratio(x: np.ndarray) -> np.ndarray:
    return np.divide(np.expm1(x), x, out=np.ones_like(x), where=x != 0)


def _atanh_ratio(square: np.ndarray) -> np.ndarray:
    return 2 * np.arctanh(np.sqrt(square)) / np.sqrt(square)


@functools.cache
def _binet_ratio(order: int) -> Function:
    """x^(order + 1) binet(order, x) as a function of 1 / x, by Binet's second integral."""
    nodes, weights = roots_legendre(200)
    t, weights = 5 * (nodes + 1), 5 * weights  # the integrand is below 1e-26 from 10 on

    def ratio(r: np.ndarray) -> np.ndarray:
        z = 1 + 1j * t * r[:, None]  # arctan(t / x) is the imaginary part of ln(x + i t)
        derivative = -((-1) ** order) * math.factorial(order - 1) / z**order if order else np.log(z)
        return 2 * (derivative.imag / np.expm1(2 * math.pi * t)) @ weights / r

    return ratio


@functools.cache
def _coefficients(function: Function, terms: int, *domain: float) -> list[float]:
    fit = Chebyshev.interpolate(function, terms - 1, domain=domain)
    return list(map(float, fit.convert(kind=Polynomial).coef))


def _fitted(x: Value, function: Function, terms: int, *domain: float) -> Value:
    """Horner's rule in x^2, as two chains that run side by side."""
    coefficients = _coefficients(function, terms, *domain)
    even, odd = (
        functools.reduce(lambda total, c: total * (x * x) + c, part[::-1], literal(0))
        for part in (coefficients[::2], coefficients[1::2])
    )
    return odd * x + even


class _Series:
    """Each public method stands for the primitive of its name."""

    def __init__(self, bits: int) -> None:
        self._float = np.finfo(f"float{bits}")
        self._is_double = bits == 64
        self._smallest = float(self._float.smallest_normal)
        self._lowest_exponent = math.ceil(math.log(self._smallest))

    def round(self, x: Value) -> Value:
        no_fraction = 1.5 * 2.0**self._float.nmant
        return (x + no_fraction) - no_fraction

    def expm1_near_0(self, x: Value) -> Value:
        half = math.log(2) / 2
        return x * _fitted(x, _expm1_ratio, 10 if self._is_double else 5, -half, half)

    def _exp_in_range(self, x: Value) -> Value:
        k = self.round(x * (1 / math.log(2)))
        return (self.expm1_near_0(x - k * _LN2_HIGH - k * _LN2_LOW) + 1) * primitive("two_to", k)

    def exp(self, x: Value) -> Value:
        """It reaches 0 and infinity a little before torch's."""
        lowest = self._lowest_exponent
        return where(x < lowest, 0, where(x > 1 - lowest, math.inf, self._exp_in_range(x)))

    def decay(self, x: Value) -> Value:
        """e^-|x|, kept clear of the slow subnormal numbers."""
        lowest = self._lowest_exponent + 20
        return self._exp_in_range(where(-abs(x) < lowest, lowest, -abs(x)))

    def _twice_atanh(self, s: Value, terms: int, largest: float) -> Value:
        square = s * s + 1e-18  # whose own square is then no subnormal number
        return s * _fitted(square, _atanh_ratio, terms, 0, largest**2)

    def log1p_to_1(self, x: Value) -> Value:
        return self._twice_atanh(x / (2 + x), 8 if self._is_double else 4, 1 / 3)

    def _log_of_normal(self, x: Value) -> Value:
        """From x = m 2^k, with m within a factor of sqrt 2 of 1."""
        m = primitive("mantissa", x)
        of_mantissa = self._twice_atanh((m - 1) / (m + 1), 6 if self._is_double else 3, 0.172)
        return primitive("exponent", x) * math.log(2) + of_mantissa

    def log(self, x: Value) -> Value:
        if x.least >= self._smallest:
            return where(x < math.inf, self._log_of_normal(x), x)
        is_tiny = x < self._smallest
        inside = self._log_of_normal(x * where(is_tiny, 2.0**60, 1))
        inside = where(x < math.inf, inside - where(is_tiny, 60 * math.log(2), 0), x)
        return where(x > 0, inside, where(x.equals(0), -math.inf, math.nan))

    def binet_ratio(self, order: Value, reciprocal: Value) -> Value:
        """For x from 1 on. The higher orders need more terms."""
        n = int(order.detail)
        terms = (10, 12, 12, 12, 14)[n] if self._is_double else (5, 6, 7, 8, 10)[n]
        return _fitted(reciprocal, _binet_ratio(n), terms, 0, 1)


def spelled_out(formula: Formula, bits: int) -> Formula:
    """In nothing but arithmetic, comparisons, bit operations and reductions."""
    series = _Series(bits)
    new: dict[Value, Value] = {}
    for value in in_order([*formula.by_row, *formula.by_class]):
        inputs = [new[x] for x in value.inputs]
        if hasattr(series, value.operation):
            made = getattr(series, value.operation)(*inputs)
        else:
            made = primitive(value.operation, *inputs) if inputs else value
        new[value] = bounded(made, value.least)
    by_row, by_class = (tuple(new[x] for x in part) for part in (formula.by_row, formula.by_class))
    return Formula(formula.n_way, by_row, by_class)
