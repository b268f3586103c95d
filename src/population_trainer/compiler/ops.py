"""The elementwise ops that compile, by exact overload. Each function has the arguments of its op.

Tensor arguments arrive as `Vec`s of the result's type, except for the ops in `TESTS` and `where`'s condition.
Any other op compiles only if it decomposes into these. decompositions/ is the easier place to add
one. tests/compiler/test_compiler.py finds each entry here by itself, and tests it on edge values.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from population_trainer.compiler import long_maths, maths
from population_trainer.compiler.maths import at_least, at_most
from population_trainer.compiler.vectors import Vec

aten = torch.ops.aten


def _by_overload(table: dict[str, Callable[..., Vec]]) -> dict[Any, Callable[..., Vec]]:
    """Keys are "op" for its default overload, or "op.First|Second"."""
    return {
        getattr(getattr(aten, key.partition(".")[0]), overload): function
        for key, function in table.items()
        for overload in (key.partition(".")[2] or "default").split("|")
    }


def add(x: Vec, y: Any, alpha: float = 1) -> Vec:
    return x + y if alpha == 1 else x.like(y).fma(alpha, x)


def sub(x: Vec, y: Any, alpha: float = 1) -> Vec:
    return x - y if alpha == 1 else x.like(y).fma(-alpha, x)


def maximum(x: Vec, y: Vec) -> Vec:
    return ((x < y) | y.ne(y)).select(y, x)


def minimum(x: Vec, y: Vec) -> Vec:
    return ((x > y) | y.ne(y)).select(y, x)


def clamp(x: Vec, min: Any = None, max: Any = None) -> Vec:
    if min is not None:
        x = maximum(x, min) if isinstance(min, Vec) else at_least(x, min)
    if max is not None:
        x = minimum(x, max) if isinstance(max, Vec) else at_most(x, max)
    return x


def _divisor(x: Vec, y: Any) -> Vec:
    """Integer division by zero would end the process, and so would the lowest integer over -1."""
    y = x.like(y)
    return y if x.is_float else (y.eq(0) | (y.eq(-1) & x.eq(torch.iinfo(x.dtype).min))).select(1, y)


def fmod(x: Vec, y: Vec) -> Vec:
    return long_maths.fmod(x, y) if x.is_float else x % y


def _leftover(x: Vec, y: Vec) -> tuple[Vec, Vec]:
    """C's remainder, and where its sign is not the one that Python's would have."""
    left = fmod(x, y)
    return left, left.ne(0) & ((left < 0) ^ (y < 0))


def remainder(x: Vec, y: Any) -> Vec:
    left, is_opposed = _leftover(x, y := _divisor(x, y))
    return is_opposed.select(left + y, left)


def divide(x: Vec, y: Any, *, rounding_mode: str | None = None) -> Vec:
    y = _divisor(x, y)
    if rounding_mode != "floor":
        return (x / y).call("trunc") if rounding_mode and x.is_float else x / y
    left, is_opposed = _leftover(x, y)
    whole = (x - left) / y - is_opposed.to(x.dtype)
    return y.eq(0).select(x / y, whole.call("roundeven")) if x.is_float else whole


def power(x: Vec, exponent: Any) -> Vec:
    if isinstance(exponent, Vec) or exponent not in (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4):
        if not x.is_float:
            raise TypeError("only small powers of integers compile")
        return long_maths.power(x, exponent)
    base, count = (x.call("sqrt"), 1) if abs(exponent) == 0.5 else (x, int(abs(exponent)))
    product = math.prod([base] * (count - 1), start=base) if count else x.like(1)
    return 1 / product if exponent < 0 else product


def power_of_number(base: float, exponent: Vec) -> Vec:
    if 0 < base < 1 and exponent.is_float:  # a decay, as in Adam, where the general route would dominate
        return maths.exp(exponent.to(torch.float64) * math.log(base))
    return power(exponent.like(base), exponent)


def lerp(start: Vec, end: Vec, weight: Any) -> Vec:
    if not isinstance(weight, Vec):
        return (end - start).fma(*((weight, start) if abs(weight) < 0.5 else (weight - 1, end)))
    return (abs(weight) < 0.5).select((end - start).fma(weight, start), (end - start).fma(weight - 1, end))


def elu(x: Vec, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Vec:
    return (x > 0).select(x * scale, maths.expm1(at_most(x, 0) * input_scale) * (alpha * scale))


def _shift(move: Callable[[Vec, Vec], Vec], fills_with_sign: bool) -> Callable[[Vec, Any], Vec]:
    def shifted(x: Vec, count: Any) -> Vec:
        count, top = x.like(count), 8 * x.dtype.itemsize - 1
        return ((count < 0) | (count > top)).select(x >> top if fills_with_sign else 0, move(x, count & top))

    return shifted


def _rounding(intrinsic: str) -> Callable[[Vec], Vec]:
    return lambda x: x.call(intrinsic) if x.is_float else x


def rounded_to_bfloat16(x: Vec) -> Vec:
    """A bfloat16 is held as the float32 that equals it, whose lower 16 bits are zero. Ties go to even."""
    x = x.to(torch.float32)
    bits = x.convert("bitcast", torch.int32)
    bits = (bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000
    return x.ne(x).select(x, bits.convert("bitcast", torch.float32))


def _cast(x: Vec, *, dtype: Any = None, layout: Any = None, device: Any = None, **_placement: Any) -> Vec:
    return x


ELEMENTWISE = _by_overload(
    {
        "_to_copy": _cast,
        "add.Tensor|Scalar": add,
        "sub.Tensor|Scalar": sub,
        "rsub.Tensor|Scalar": lambda x, y, alpha=1: sub(x.like(y), x, alpha),
        "mul.Tensor|Scalar": operator.mul,
        "div.Tensor|Scalar|Tensor_mode|Scalar_mode": divide,
        "floor_divide": lambda x, y: divide(x, y, rounding_mode="floor"),
        "remainder.Tensor|Scalar": remainder,
        "fmod.Tensor|Scalar": lambda x, y: fmod(x, _divisor(x, y)),
        "addcmul": lambda x, a, b, *, value=1: (a * value).fma(b, x),
        "addcdiv": lambda x, a, b, *, value=1: x + a * value / b,
        "lerp.Tensor|Scalar": lerp,
        "pow.Tensor_Tensor|Tensor_Scalar": power,
        "pow.Scalar": power_of_number,
        "neg": operator.neg,
        "abs": abs,
        **dict.fromkeys(("sign", "sgn"), lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype)),
        "reciprocal": lambda x: 1 / x,
        "sqrt": lambda x: x.call("sqrt"),
        "rsqrt": lambda x: 1 / x.call("sqrt"),
        "sin": long_maths.sin,
        "cos": long_maths.cos,
        **{name: _rounding(name) for name in ("floor", "ceil", "trunc")},
        "round": _rounding("roundeven"),
        **{name: getattr(maths, name) for name in ("exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf")},
        "log2": lambda x: maths.log(x) / math.log(2),
        "log10": lambda x: maths.log(x) / math.log(10),
        "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
        "tanh_backward": lambda gradient, y: gradient * y.fma(-y, 1),
        "relu": lambda x: at_least(x, 0),
        "elu": elu,
        "maximum": maximum,
        "minimum": minimum,
        "clamp.default|Tensor": clamp,
        "clamp_min.default|Tensor": lambda x, low: clamp(x, low),
        "clamp_max.default|Tensor": lambda x, high: clamp(x, None, high),
        "where.self": Vec.select,
        "bitwise_not": operator.invert,
        "logical_not": operator.invert,
        **{f"bitwise_{name}.Tensor|Scalar": getattr(Vec, f"__{name}__") for name in ("and", "or", "xor")},
        **{f"logical_{name}": getattr(Vec, f"__{name}__") for name in ("and", "or", "xor")},
        **dict.fromkeys(
            ("__lshift__.Tensor|Scalar", "bitwise_left_shift.Tensor|Tensor_Scalar"),
            _shift(operator.lshift, False),
        ),
        **dict.fromkeys(
            ("__rshift__.Tensor|Scalar", "bitwise_right_shift.Tensor|Tensor_Scalar"),
            _shift(operator.rshift, True),
        ),
    }
)

#: Ops that give a bool from arguments of their own common type.
TESTS = _by_overload(
    {
        **{f"{name}.Tensor|Scalar": getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
        "eq.Tensor|Scalar": Vec.eq,
        "ne.Tensor|Scalar": Vec.ne,
        "isnan": lambda x: x.ne(x),
        "isinf": lambda x: abs(x.to(torch.float64)).eq(math.inf),
    }
)
