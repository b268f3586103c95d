"""Keeps numbers in the graph where the code would take them out into Python, and computes as Python would."""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from population_trainer.core.errors import Unsupported
from population_trainer.core.grid import varying
from population_trainer.core.tensors import ESCAPES
from population_trainer.core.torch_internals import schedulers_on_numbers

#: Python's operators, by the names under which PyTorch reports them, less their underscores.
OPERATORS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")},
    **{name: getattr(operator, name) for name in ("neg", "abs", "invert", "xor", "lshift", "rshift")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{"div": operator.truediv, "floor_divide": operator.floordiv, "remainder": operator.mod},
    **{"and": operator.and_, "or": operator.or_, "positive": operator.pos, "bitwise_not": operator.invert},
}
MATHS = "exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "sin", "cos", "tanh", "floor", "ceil"
KEEP_BOOLEANS = operator.and_, operator.or_, operator.xor
LARGEST_FACTOR = 2**16  # Python's integers never overflow, and a count times this does not either


class ScalarsAsTensors(TorchFunctionMode):
    """`item()` gives a tensor of one bool, int64 or float64, which is then known as a number."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: dict[int, Tensor] = {}  # by id, and held so that no id is reused
        self.never_zero: set[int] = set()

    @contextmanager
    def in_python(self) -> Iterator[None]:
        """The functions of `math` take such numbers and a `Varying`. Sets and dictionaries go by value."""

        def hash_of(tensor: Tensor) -> int:
            if id(tensor) not in self.numbers:
                return id(tensor)
            return hash(float(tensor) if tensor.is_floating_point() else int(tensor))

        def extended(function: Callable[..., Any]) -> Callable[..., Any]:
            def apply(*arguments: Any) -> Any:
                if len(arguments) > 1 or not isinstance(arguments[0], Tensor):
                    return varying.mapped(function, *arguments)
                result = getattr(arguments[0].detach().double(), function.__name__)()
                return (result.long() if function.__name__ in ("floor", "ceil") else result).item()

            return apply

        originals = {name: getattr(math, name) for name in MATHS}
        vars(math).update({name: extended(function) for name, function in originals.items()})
        try:
            with patch.object(Tensor, "__hash__", hash_of), schedulers_on_numbers():
                yield
        finally:
            vars(math).update(originals)

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, dict(kwargs or {})
        if name in ESCAPES:
            raise Unsupported(f"the step takes a tensor out of PyTorch with {name}()")
        if name == "__set__" and func.__self__.__name__ == "data":
            if args[0] is args[1]:  # as in a `to` that has nothing to do
                return None
            raise Unsupported("the step assigns to a tensor's .data")
        if name == "item":
            return self._number(args[0].detach().reshape(()).to(_widest(args[0].dtype), copy=True))
        if name.strip("_") == "ne" and id(args[0]) in self.never_zero and repr(args[1]) == "0":
            return True
        if any(id(argument) in self.numbers for argument in args):
            tensors = [a for a in args if isinstance(a, Tensor) and id(a) not in self.numbers]
            if tensors:
                args = tuple(self._promoted_as_scalar(argument, tensors[0]) for argument in args)
            elif name in ("tensor", "as_tensor"):
                return args[0].to(kwargs.get("dtype") or torch.tensor(_example(args[0])).dtype, copy=True)
            elif operation := _operation(name, args):
                return self._number(_as_python_would(*operation))
        if isinstance(kwargs.get("alpha"), Tensor) and name in ("add", "add_", "sub", "sub_"):
            factor = kwargs.pop("alpha").to(args[0].dtype)
            fused = Tensor.addcmul_ if name.endswith("_") else torch.addcmul
            return fused(args[0], args[1], factor, value=-1 if "sub" in name else 1, **kwargs)
        if isinstance(kwargs.get("value"), Tensor) and name.startswith(("addcmul", "addcdiv")):
            args = args[0], args[1] * kwargs.pop("value").to(args[0].dtype), *args[2:]
        if name == "div" and not kwargs and _is_double(args[1]) and _is_single_array(args[0]):
            return args[0] * args[1].reciprocal()  # as PyTorch does on CUDA; a division is much slower
        return self._called(func, args, kwargs)

    def _called(self, func: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        """An op such as `topk` needs a whole number in Python, which is then a branch."""

        def is_whole(value: Any) -> bool:
            return id(value) in self.numbers and value.dtype == torch.int64

        try:
            return func(*args, **kwargs)
        except Unsupported:
            if func.__name__.startswith("__") or not any(map(is_whole, (*args, *kwargs.values()))):
                raise
        plain = {key: int(value) if is_whole(value) else value for key, value in kwargs.items()}
        return func(*(int(value) if is_whole(value) else value for value in args), **plain)

    def _number(self, value: Tensor) -> Tensor:
        self.numbers[id(value)] = value
        return value

    def _promoted_as_scalar(self, argument: Any, partner: Tensor) -> Any:
        """A Python number takes the precision of the tensor that it meets."""
        if id(argument) not in self.numbers or partner.dtype == torch.bool == argument.dtype:
            return argument
        wanted = torch.result_type(partner, _example(argument))
        return argument if torch.result_type(partner, argument) == wanted else argument.to(wanted)


def _operation(name: str, args: tuple) -> tuple[Any, tuple] | None:
    """The operator and its operands. `+=` counts as `+`, since a Python number never changes."""
    bare = name.strip("_")
    if bare in OPERATORS:
        return OPERATORS[bare], args
    if name.startswith(("__r", "__i")) and bare[1:] in OPERATORS:
        return OPERATORS[bare[1:]], args[::-1] if bare[0] == "r" else args
    return None


def _as_python_would(operation: Any, operands: tuple) -> Tensor:
    kinds = [type(_example(operand)) for operand in operands]
    if float in kinds or operation is operator.truediv:
        dtype = torch.float64
    elif operation in KEEP_BOOLEANS and int not in kinds:
        dtype = torch.bool
    else:
        dtype = torch.int64
        is_small = any(isinstance(o, int) and abs(o) <= LARGEST_FACTOR for o in operands) or bool in kinds
        if operation in (operator.pow, operator.lshift) or (operation is operator.mul and not is_small):
            raise Unsupported("the step makes an integer from item() that may not fit in 64 bits")
    literal = {torch.float64: float, torch.int64: int, torch.bool: bool}[dtype]
    return operation(*(o.to(dtype) if isinstance(o, Tensor) else literal(o) for o in operands))


def _widest(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        raise Unsupported("the step takes a complex number out of PyTorch with item()")
    return dtype if dtype == torch.bool else torch.float64 if dtype.is_floating_point else torch.int64


def _example(number: Any) -> bool | int | float:
    """A Python value of the type that a number stands for."""
    if isinstance(number, Tensor):
        return {torch.bool: True, torch.int64: 1, torch.float64: 1.0}[number.dtype]
    return number if type(number) in (bool, int) else float(number)


def _is_double(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dim() == 0 and value.dtype == torch.float64


def _is_single_array(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dim() > 0 and value.dtype == torch.float32
