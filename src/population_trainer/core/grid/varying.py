"""One number with a value for each setting of a grid, which passes through ordinary code like a float.

It is no real float, so nothing can take its value unseen. Code that needs a single value, or takes different
branches for different settings, raises `Split`, and each side is then trained as a group of its own.
lookout.py does the same for code that sees it for what it is.
"""

import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor


class Split(BaseException):
    """Not an `Exception`, which the code that it passes through might catch."""

    def __init__(self, sides: Sequence[Any]) -> None:
        #: For each setting, or for each network, something that is equal for those that may stay together.
        self.sides = sides


class Varying:
    def __init__(self, values: Sequence[float]) -> None:
        self.values = tuple(values)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that it passes `isinstance(value, float)`
        return float

    def __repr__(self) -> str:
        """The trainer names and compares them by this. Other code would expect the digits of a float."""
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("population_trainer."):
            self.split()
        return f"Varying({hash(self.values)})"

    def __getattr__(self, name: str) -> NoReturn:
        if hasattr(0.0, name):  # such as `is_integer`
            self.split()
        raise AttributeError(f"'float' object has no attribute {name!r}")

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> "Varying | float":
        return mapped(operator.neg, self)

    def __pos__(self) -> "Varying":
        return self

    def __abs__(self) -> "Varying | float":
        return mapped(abs, self)

    def __deepcopy__(self, _memo: Any) -> "Varying":
        return self

    def split(self, *_: Any, **__: Any) -> NoReturn:
        raise Split(self.values)

    __float__ = __int__ = __round__ = __floor__ = __ceil__ = __trunc__ = __array__ = split
    __hash__ = __str__ = __format__ = __reduce_ex__ = __divmod__ = __rdivmod__ = split

    @classmethod
    def __torch_function__(cls, _func: Any, _types: Any, args: tuple = (), kwargs: Any = None) -> NoReturn:
        """While a step is traced this is not reached, since the number becomes an input first."""
        among((args, kwargs))[0].split()


def is_varying(value: Any) -> bool:
    return type(value) is Varying


def among(thing: Any) -> list[Varying]:
    """Those in nested lists, tuples and dictionaries."""
    if isinstance(thing, dict | list | tuple):
        return [
            found for item in (thing.values() if isinstance(thing, dict) else thing) for found in among(item)
        ]
    return [thing] if is_varying(thing) else []


def of(values: Sequence[Any]) -> Any:
    """A plain value if all are the same. Only floats can vary; anything else splits."""
    if all(value is values[0] or repr(value) == repr(values[0]) for value in values):
        return values[0]
    if any(type(value) is not float for value in values):
        raise Split([repr(value) for value in values])
    return Varying(values)


def mapped(function: Callable[..., Any], *operands: Any) -> Any:
    """Python's own arithmetic, so that each setting gets exactly what it would get alone."""
    if not (found := among(operands)):
        return function(*operands)
    count = len(found[0].values)
    return of(list(map(function, *(o.values if is_varying(o) else [o] * count for o in operands))))


def first_of(value: Any) -> Any:
    return value.values[0] if is_varying(value) else value


def as_tensor(value: Any, settings: int) -> Tensor:
    """The value for each setting, in float64."""
    return torch.tensor(value.values if is_varying(value) else value, dtype=torch.float64).expand(settings)


def _method(operation: Callable[[Any, Any], Any], is_swapped: bool = False) -> Callable[..., Any]:
    def apply(self: Varying, other: Any) -> Any:
        if not isinstance(other, numbers.Number):
            return NotImplemented  # a tensor's own method takes over
        return mapped(operation, *((other, self) if is_swapped else (self, other)))

    return apply


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Varying, f"__{_name}__", _method(getattr(operator, _name)))
    setattr(Varying, f"__r{_name}__", _method(getattr(operator, _name), is_swapped=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Varying, f"__{_name}__", _method(getattr(operator, _name)))
