"""Where a `Varying` meets a tensor in a traced step, it becomes an input of the program.

That is done only for ops in which the compiler gives an input exactly the bits that it gives a constant, so
that a network in a grid is the single run. Any other op splits the group.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from population_trainer.core.grid import varying
from population_trainer.core.grid.varying import Varying

ALIKE = {
    *("add", "sub", "rsub", "mul", "addcmul", "addcdiv", "where", "clamp", "clamp_min", "clamp_max"),
    *("lt", "le", "gt", "ge", "eq", "ne", "radd", "rmul", "iadd", "isub", "imul"),
}


class Lifting(TorchFunctionMode):
    def __init__(self, input_for: Callable[[Varying], Tensor]) -> None:
        super().__init__()
        self.input_for = input_for

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__.strip("_"), kwargs or {}
        if func is functional.dropout:
            return self._dropout(*args, **kwargs)
        if not (found := varying.among((args, kwargs))):
            return func(*args, **kwargs)
        is_in_place = func.__name__.endswith("_") and not func.__name__.endswith("__")
        if name in ALIKE:
            return func(
                *map(self._lifted, args), **{key: self._lifted(value) for key, value in kwargs.items()}
            )
        if name in ("div", "truediv", "itruediv") and len(found) == 1 and found[0] is args[-1] and not kwargs:
            # Rounded first, so that it is not taken for a number whose reciprocal may stand in for it.
            return func(args[0], self._lifted(args[1]).to(torch.result_type(args[0], 1.0)))
        if name == "rpow" and found[0] is args[1] and 0 < found[0] < 1 and args[0].dtype == torch.float64:
            return (args[0] * self._lifted(varying.mapped(math.log, found[0]))).exp().item()
        if name == "lerp" and len(args) == 3 and found[0] is args[2]:
            start, end, weight = args
            base, factor = (
                (start, weight) if abs(weight) < 0.5 else (end, varying.mapped(operator.sub, weight, 1))
            )
            result = torch.addcmul(base, end - start, self._lifted(factor).to(start.dtype))
            return start.copy_(result) if is_in_place else result
        found[0].split()

    def _dropout(self, x: Tensor, p: Any = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        """PyTorch's own would split on `p`, and divides where a choice of two factors will do."""
        if not training:
            return x
        if not 0 < p < 1 or not x.numel():
            return functional.dropout(x, float(p), training, inplace)
        is_kept = torch.rand_like(x) < self._lifted(1 - p)
        factors = is_kept.to(x.dtype) * self._lifted(1 / (1 - p))
        return x.mul_(factors) if inplace else x * factors

    def _lifted(self, value: Any) -> Any:
        return self.input_for(value).item() if varying.is_varying(value) else value
