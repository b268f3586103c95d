"""Sines, powers and remainders. A GPU has no C library to call for these, and must give the CPU's bits."""

import math
from fractions import Fraction
from functools import cache

import torch

from population_trainer.compiler import maths
from population_trainer.compiler.vectors import Vec, out_of_line

PI_BITS = 1200  # enough for the fraction of a turn in the largest float64
LARGEST_NEAR = 2.0**30  # up to here, three pieces of pi / 2 give the angle in full
SCALE = 2**200  # keeps the last pieces of 1 / pi above the smallest float64
MULTIPLIED_BITS = 6  # whole exponents this short are multiplied out, so that 2.0 ** 3.0 is exactly 8


@cache
def _pi() -> Fraction:
    """By Machin's formula."""

    def arctangent_of_one_over(n: int) -> int:
        return sum((-1) ** k * (2**PI_BITS // (n ** (2 * k + 1) * (2 * k + 1))) for k in range(PI_BITS // 4))

    return Fraction(16 * arctangent_of_one_over(5) - 4 * arctangent_of_one_over(239), 2**PI_BITS)


def _pieces(number: Fraction, count: int) -> list[float]:
    """Ever smaller floats that add up to it."""
    pieces: list[float] = []
    for _ in range(count):
        pieces.append(float(number - sum(map(Fraction, pieces))))
    return pieces


def _exact_product(a: Vec, b: Vec | float) -> tuple[Vec, Vec]:
    """The rounded product, and what the rounding lost."""
    product = a * b
    return product, a.call("fma", b, -product).flushed()


def _within_one_turn(x: Vec) -> Vec:
    def fraction(turns: Vec) -> Vec:
        return turns - turns.call("roundeven")

    scaled, turns = x * (1 / SCALE), x.like(0)
    for piece in _pieces(SCALE / (2 * _pi()), 21):
        for part in _exact_product(scaled, piece):
            turns = fraction(turns + fraction(part))
    return turns * math.tau


def _sine(x: Vec, quarters_ahead: int) -> Vec:
    angle = x.to(torch.float64).while_any(lambda angle: abs(angle) > LARGEST_NEAR, _within_one_turn)
    quarters = (angle * (2 / math.pi)).call("roundeven")
    for piece in _pieces(_pi() / 2, 3):
        angle = quarters.call("fma", -piece, angle)
    terms = range(5 if x.dtype == torch.float32 else 9)
    sine, cosine = (
        maths.polynomial(angle * angle, [(-1) ** n / math.factorial(2 * n + odd) for n in terms])
        for odd in (1, 0)
    )
    quadrant = quarters.to(torch.int32) + quarters_ahead
    value = (quadrant & 1).ne(0).select(cosine, angle * sine)
    return (quadrant & 2).ne(0).select(-value, value).to(x.dtype)


@out_of_line
def sin(x: Vec) -> Vec:
    return x.eq(0).select(x, _sine(x, 0))


@out_of_line
def cos(x: Vec) -> Vec:
    return _sine(x, 1)


def _long_log(x: Vec) -> tuple[Vec, Vec]:
    """The logarithm of a positive number as a sum of two floats, since a large exponent magnifies errors."""
    k, m = maths.split_log(x)
    s = (m - 1) / (m + 1)
    s_lost = (-s).call("fma", m - 1, (m - 1) - 2 * s) / (m + 1)
    tail = s * s * s * maths.polynomial(s * s, [2 / (2 * n + 3) for n in range(11)])
    whole, rest = k * maths.LN2_HIGH, k.fma(maths.LN2_LOW, s_lost.fma(2, tail))
    first = whole + 2 * s
    high = first + rest
    return high, ((whole - first) + 2 * s) + ((first - high) + rest)


def _multiplied_out(base: Vec, exponent: Vec) -> Vec:
    count, product = abs(exponent).to(torch.int32), base.like(1)
    for bit in range(MULTIPLIED_BITS):
        product, base = (count & 2**bit).ne(0).select(product * base, product), base * base
    return (exponent < 0).select(1 / product, product)


@out_of_line
def power(base: Vec, exponent: Vec) -> Vec:
    """With the special cases of C's `pow`."""
    x, y = base.to(torch.float64), exponent.to(torch.float64)
    size, is_whole = abs(x), y.call("floor").eq(y)
    high, low = _long_log(size)
    scaled, lost = _exact_product(y, high)
    is_moderate = (size > 0) & (size < math.inf) & (abs(scaled) < 1000)
    result = is_moderate.select(maths.exp(scaled) * (1 + y.fma(low, lost)), maths.exp(y * maths.log(size)))
    result = (is_whole & (abs(y) < 2**MULTIPLIED_BITS)).select(_multiplied_out(size, y), result)
    result = size.eq(1).select(1, result)
    result = (is_whole & (y * 0.5).call("floor").ne(y * 0.5)).select(result.call("copysign", x), result)
    return ((x < 0) & (size < math.inf) & ~is_whole).select(math.nan, result).to(base.dtype)


@out_of_line
def fmod(x: Vec, y: Vec) -> Vec:
    """C's remainder by long division, in which every subtraction is exact."""
    form, size = maths.FORMATS[x.dtype], abs(y)
    mantissa = 2**form.mantissa - 1

    def lessened(left: Vec) -> Vec:
        bits = (left.convert("bitcast", form.bits) & ~mantissa) | (
            size.convert("bitcast", form.bits) & mantissa
        )
        multiple = bits.convert("bitcast", x.dtype)  # the divisor, shifted up to the dividend's exponent
        return left - (multiple > left).select(multiple * 0.5, multiple)

    is_defined = (abs(x) < math.inf) & (size >= torch.finfo(x.dtype).tiny)
    left = is_defined.select(abs(x), math.nan).while_any(lambda left: left >= size, lessened)
    return left.call("copysign", x)
