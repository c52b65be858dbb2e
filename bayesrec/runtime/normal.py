"""The normal distribution on vectors and stacks.

The polynomials are least-squares fits on Chebyshev nodes. Relative errors are at float32's rounding
level, except for the quantile's 2e-5.
"""

import math

import numpy as np

from bayesrec.runtime.compiled import inline
from bayesrec.runtime.simd import (
    Lanes,
    bits_as_number,
    if_less,
    magnitude,
    number_as_bits,
    sqrt,
    uniform_lanes,
)
from bayesrec.runtime.streams import branch

FAR = 1e4  # stands for infinity, in standard deviations, without overflowing when squared
TINY = 1e-36  # the least probability told apart from zero, 12.5 standard deviations out

_POWER_OF_TWO = (0.00132669751, 0.00967546458, 0.0555074265, 0.240221217, 0.693146949, 1.00000007)
_ARCTANH = (0.298855006, 0.399767427, 0.666667903, 2.0)
_MILLS_RATIO = (
    *(0.0918666386, -0.4040045, 0.534012518, -0.149633002),
    *(0.330042857, 0.248139553, 0.303047062, 0.299843028),
)
_QUANTILE = (
    *(-0.215202531, 0.24225395, 0.519943163, -0.527922983, -0.526618118, 0.313721943),
    *(0.360459762, 0.0608435766, -0.0408089142, -0.248586548, -0.477930458, 1.16649632),
)
_MANTISSA = 2.0**23


@inline
def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    """Evaluate an even number of coefficients, highest first, as two chains that overlap in time."""
    square = x * x
    odd, even = square * coefficients[0] + coefficients[2], square * coefficients[1] + coefficients[3]
    for index in range(4, len(coefficients), 2):
        odd, even = odd * square + coefficients[index], even * square + coefficients[index + 1]
    return odd * x + even


@inline
def _rounded(x: Lanes) -> Lanes:
    return (x + 1.5 * _MANTISSA) - 1.5 * _MANTISSA


@inline
def at_least(x: Lanes, floor: Lanes) -> Lanes:
    """Return the larger of the two in each lane; `floor` where `x` is NaN."""
    return if_less(floor, x, x, floor)


@inline
def at_most(x: Lanes, ceiling: Lanes) -> Lanes:
    """Return the smaller of the two in each lane; `ceiling` where `x` is NaN."""
    return if_less(x, ceiling, x, ceiling)


@inline
def exp(x: Lanes) -> Lanes:
    """Return e^x for x up to 88. It stops falling at 2^-122, since subnormal numbers are slow."""
    power = at_least(x * (1 / math.log(2)), -122.0)
    whole = _rounded(power)
    return _polynomial(_POWER_OF_TWO, power - whole) * number_as_bits((whole + 127.0) * _MANTISSA)


@inline
def log(x: Lanes) -> Lanes:
    """Return the natural logarithm of positive numbers."""
    exponent = _rounded(bits_as_number(x) * (1 / _MANTISSA) - 126.914)
    mantissa = x * number_as_bits((127.0 - exponent) * _MANTISSA)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return exponent * math.log(2) + ratio * _polynomial(_ARCTANH, ratio * ratio)


@inline
def tail_and_density(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return P(Z > |x|) and the density at x."""
    distance = at_most(magnitude(x), 12.7)
    density = exp(distance * distance * -0.5) * (1 / math.sqrt(2 * math.pi))
    shrunk = 1.0 / (1.0 + 0.3 * distance)
    return density * (shrunk * _polynomial(_MILLS_RATIO, shrunk)), density


@inline
def below(x: Lanes, tail: Lanes) -> Lanes:
    """Return P(Z < x), given x's `tail`."""
    return if_less(x, 0.0, tail, 1.0 - tail)


@inline
def above(x: Lanes, tail: Lanes) -> Lanes:
    """Return P(Z > x), given x's `tail`."""
    return if_less(x, 0.0, 1.0 - tail, tail)


@inline
def between(low: Lanes, low_tail: Lanes, high: Lanes, high_tail: Lanes) -> Lanes:
    """Return P(low < Z < high) from the two tails, keeping the digits of a small result."""
    straddling = 1.0 - low_tail - high_tail
    return at_least(if_less(low * high, 0.0, straddling, magnitude(high_tail - low_tail)), TINY)


@inline
def quantile(share: Lanes) -> Lanes:
    """Return the x with P(Z < x) = share."""
    root = sqrt(4.0 - log(at_least(4.0 * share * (1.0 - share), TINY)))
    return (2.0 * share - 1.0) * root * _polynomial(_QUANTILE, 4.0 / root - 1.0)


@inline
def uniforms(key: np.uint64, index: int) -> Lanes:
    """Return the stream's index-th vector of numbers strictly between 0 and 1."""
    at = 4 * index
    return uniform_lanes(branch(key, at), branch(key, at + 1), branch(key, at + 2), branch(key, at + 3))


@inline
def normals(key: np.uint64, index: int) -> Lanes:
    """Return the stream's index-th vector of standard normal numbers."""
    return quantile(uniforms(key, index))
