"""exp, log and the gamma family in float64, without branches or calls, so that loops vectorise."""

import math

import numpy as np

from fewshot_uq.compiled import scalar

_LN2 = math.log(2)
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)

# A whole number k plus this holds k's biased exponent in its lowest bits.
_EXPONENT_CARRIER = 2.0**52 + 1023
_TWO_TO_52_BITS = np.float64(2.0**52).view(np.uint64)
_ONE_BITS = np.float64(1).view(np.uint64)
_ROOT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.uint64)
_MANTISSA_WIDTH, _MANTISSA_MASK = np.uint64(52), np.uint64(2**52 - 1)

_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12))
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(8))
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730}
_LGAMMA_SERIES = tuple(b / (n * (n - 1)) for n, b in _BERNOULLI.items())
_DIGAMMA_SERIES = tuple(b / n for n, b in _BERNOULLI.items())
_TRIGAMMA_SERIES = tuple(_BERNOULLI.values())
_TETRAGAMMA_SERIES = tuple(b * (n + 1) for n, b in _BERNOULLI.items())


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
def _shift(x: float) -> tuple[float, float, float, float, float]:
    """What the recurrences need to step from x to x + 6, where the series hold, in one division.

    Returns 1 / (x + 6), 1 / prod (x + k), and the sums of (x + k)^-1, ^-2 and ^-3, for k < 6.
    """
    a = x * (x + 5)
    b, c = a + 4, a + 6  # (x + 1)(x + 4) and (x + 2)(x + 3)
    product = a * b * c
    both = 1 / (product * (x + 6))
    over_product = both * (x + 6)
    over_a, over_b, over_c = b * c * over_product, a * c * over_product, a * b * over_product
    first = over_a + over_b + over_c
    second = over_a * over_a + over_b * over_b + over_c * over_c
    third = over_a * over_a * over_a + over_b * over_b * over_b + over_c * over_c * over_c
    m = 2 * x + 5  # the sum of the two factors of a, of b and of c
    squares, cubes = m * m * second - 2 * first, m * (m * m * third - 3 * second)
    return both * product, over_product, m * first, squares, cubes


@scalar
def polygammas(x: float) -> tuple[float, float]:
    """trigamma(x) and its derivative."""
    r, _, _, squares, cubes = _shift(x)
    trigamma = squares + r * (1 + r * (0.5 + r * _polynomial(r * r, _TRIGAMMA_SERIES)))
    tetragamma = -2 * cubes - r * r * (1 + r * (1 + r * _polynomial(r * r, _TETRAGAMMA_SERIES)))
    return trigamma, tetragamma


@scalar
def _entropy_parts(x: float, b: float) -> tuple[float, float]:
    """`entropy_term` as ln(ratio) + (b - 1/2) ln(x + 6) + rest. Returns ratio and rest."""
    r, over_product, reciprocals, _, _ = _shift(x)
    cube = (x + 6) * (x + 6) * (x + 6)
    lgamma_rest = _HALF_LOG_TWO_PI - 6 + r * _polynomial(r * r, _LGAMMA_SERIES)
    digamma_rest = -reciprocals - r * (0.5 + r * _polynomial(r * r, _DIGAMMA_SERIES))
    return cube * cube * over_product, lgamma_rest - (x - b) * digamma_rest


@scalar
def entropy_term(x: float, b: float) -> float:
    """lnGamma(x) - (x - b) digamma(x) + x. Its derivative is 1 - (x - b) trigamma(x)."""
    ratio, rest = _entropy_parts(x, b)
    return log(ratio) + (b - 0.5) * log(x + 6) + rest


@scalar
def flat_entropy_term(x: float) -> float:
    """`entropy_term(x, 1)`, for which one logarithm is enough."""
    ratio, rest = _entropy_parts(x, 1.0)
    return 0.5 * log(ratio * ratio * (x + 6)) + rest
