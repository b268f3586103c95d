"""Exponentials and logarithms in vector arithmetic, since the C library serves one lane at a time.

They are right to a few units in the last place, and keep PyTorch's infinities and NaNs.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from population_trainer.compiler.vectors import Vec

GPU_ESTIMATE = "@llvm.nvvm.rcp.approx.ftz.f"  # of a reciprocal
LN2 = math.log(2)
LN2_HIGH = 355 / 512  # so few bits that multiplying it by an exponent is exact
LN2_LOW = -2.121944400546905827678785e-4  # ln 2 - LN2_HIGH


class Format(NamedTuple):
    bits: torch.dtype
    mantissa: int
    bias: int
    exp_terms: int
    log_terms: int
    erf_degrees: tuple[int, int]
    erf_limit: float  # beyond which erf rounds to 1

    @property
    def rounder(self) -> float:
        """Adding it leaves no room for a fraction, and puts the biased whole part in the low bits."""
        return 1.5 * 2**self.mantissa + self.bias


FORMATS = {
    torch.float32: Format(torch.int32, 23, 127, 6, 5, (6, 8), 4.0),
    torch.float64: Format(torch.int64, 52, 1023, 13, 11, (12, 24), 6.0),
}


def at_most(x: Vec, limit: "Vec | float") -> Vec:
    return (x > limit).select(limit, x)  # a NaN in x gets through


def at_least(x: Vec, limit: "Vec | float") -> Vec:
    return (x < limit).select(limit, x)


def polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _split_exp(x: Vec) -> tuple[Vec, Vec, Vec]:
    """(k, r, q) such that e**x = 2**k * (1 + r * q). The integer k is in the low bits, plus the bias."""
    form = FORMATS[x.dtype]
    shifted = x.fma(1 / LN2, form.rounder)
    k = shifted - form.rounder
    r = k.fma(-LN2_LOW, k.fma(-LN2_HIGH, x))
    q = polynomial(r, [1 / math.factorial(n) for n in range(1, form.exp_terms + 1)])
    return shifted.convert("bitcast", form.bits), r, q


def _power_of_two(biased: Vec, dtype: torch.dtype) -> Vec:
    return (biased << FORMATS[dtype].mantissa).convert("bitcast", dtype)


def _in_range(x: Vec) -> Vec:
    """Where k is at either end, `_power_of_two` gives exactly 0 or infinity."""
    bias = FORMATS[x.dtype].bias
    return at_most(at_least(x, -bias * LN2), (bias + 1) * LN2)


def exp(x: Vec) -> Vec:
    # Half of 2**k is applied at a time, because e**x is finite for a while after 2**k has overflowed.
    limit = (FORMATS[x.dtype].bias + 2) * LN2
    is_large = x > 0
    k, r, q = _split_exp(at_most(at_least(x, 2 * LN2 - limit), limit))
    return q.fma(r, 1) * _power_of_two(k - is_large.to(k.dtype), x.dtype) * is_large.select(x.like(2), 1)


def expm1(x: Vec) -> Vec:
    k, r, q = _split_exp(_in_range(x))
    scale = _power_of_two(k, x.dtype)
    return (x > 40).select(exp(x), scale.fma(r * q, scale - 1))


def sigmoid(x: Vec) -> Vec:
    """Most of a small network's time goes here, so float32 has a shorter route, through powers of two."""
    if x.dtype == torch.float64:
        return 1 / (1 + exp(-x))
    form = FORMATS[x.dtype]
    x = at_most(at_least(x, -(form.bias + 1) * LN2), form.bias * LN2)
    shifted = x.fma(-1 / LN2, form.rounder)
    r = (shifted - form.rounder).fma(LN2, x)  # e**-x = 2**k * e**-r
    decay = polynomial(r, [1, *_fitted(_decay_slope, -LN2 / 2, LN2 / 2, 4, scaled=False)])
    return _reciprocal(decay.fma(_power_of_two(shifted.convert("bitcast", form.bits), x.dtype), 1))


def _reciprocal(x: Vec) -> Vec:
    """1 / x, correctly rounded, for a float32 of at least 1.

    A GPU's division branches for extreme values, which keeps it from overlapping anything else. One Newton
    step from the hardware's estimate needs no branch, and the GPU tests try it on every mantissa.
    """
    if not x.code.is_for_gpu:
        return 1 / x
    x.code.declarations[f"declare float {GPU_ESTIMATE}(float)"] = None
    x = at_most(x, 2.0**127)
    estimate = x.map(f"extractelement {x.type} {{}}, i32 0").map(f"call float {GPU_ESTIMATE}(float {{}})")
    estimate = estimate.map(f"insertelement {x.type} poison, float {{}}, i32 0")
    return estimate.fma((-x).fma(estimate, 1), estimate)


def _decay_slope(r: float) -> float:
    return math.expm1(-r) / r if r else -1.0


def tanh(x: Vec) -> Vec:
    k, r, q = _split_exp(at_most(2 * abs(x), 40))
    scale = _power_of_two(k, x.dtype)
    grown = scale.fma(r * q, scale - 1)
    return (grown / (grown + 2)).call("copysign", x)


def split_log(x: Vec) -> tuple[Vec, Vec]:
    """(k, m) such that x = m * 2**k, with m near 1."""
    form = FORMATS[x.dtype]
    bits = x.convert("bitcast", form.bits)
    k = (bits - x.like(math.sqrt(0.5)).convert("bitcast", form.bits)) >> form.mantissa
    return k.to(torch.int32).to(x.dtype), (bits - (k << form.mantissa)).convert("bitcast", x.dtype)


def log(x: Vec) -> Vec:
    k, m = split_log(x)
    s = (m - 1) / (m + 1)
    series = s * polynomial(s * s, [2 / (2 * n + 1) for n in range(FORMATS[x.dtype].log_terms)])
    finite = k.fma(LN2, series)
    return ((x > 0) & (x < math.inf)).select(finite, x.eq(0).select(-math.inf, (x < 0).select(math.nan, x)))


def log1p(x: Vec) -> Vec:
    grown = 1 + x
    # The ratio undoes the rounding of 1 + x.
    return (grown.eq(1) | x.eq(math.inf)).select(x, log(grown) * (x / (grown - 1)))


@cache
def _fitted(
    function: Callable[[float], float], low: float, high: float, degree: int, scaled: bool = True
) -> list[float]:
    """Coefficients of a polynomial that follows `function` on [low, high], or `scaled` to [-1, 1]."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    powers = series.convert(series.domain if scaled else None, np.polynomial.Polynomial)
    return [float(coefficient.real) for coefficient in powers.coef]


def _erf_ratio(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _log_erfc(x: float) -> float:
    return math.log(math.erfc(x))


def erf(x: Vec) -> Vec:
    (near_degree, far_degree), limit = FORMATS[x.dtype].erf_degrees, FORMATS[x.dtype].erf_limit
    size = at_most(abs(x), limit)
    near = size * polynomial((size * size).fma(2, -1), _fitted(_erf_ratio, 0, 1, near_degree))
    place = size.fma(2 / (limit - 1), -(limit + 1) / (limit - 1))
    k, r, q = _split_exp(polynomial(place, _fitted(_log_erfc, 1, limit, far_degree)))
    far = q.fma(r, 1).fma(-_power_of_two(k, x.dtype), 1)
    return (size < 1).select(near, far).call("copysign", x)
