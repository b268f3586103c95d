"""Functions that look at their arguments' values in Python, written so that they do not."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Any:
    if num_classes < 0:  # then the largest label decides the shape
        return NotImplemented
    return (tensor.unsqueeze(-1) == torch.arange(num_classes)).long()


def _is_called_by(name: str) -> bool:
    """For what is right only in the hands of one function of torchmetrics."""
    frame: Any = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith(("population_trainer.", "torch.")):
        frame = frame.f_back
    return frame.f_code.co_name == name and frame.f_globals.get("__name__", "").startswith("torchmetrics.")


def _bincount(x: Tensor, minlength: int = 0, **others: Any) -> Any:
    if others or not _is_called_by("_bincount"):  # whose values are all below `minlength`
        return NotImplemented
    return _one_hot(x, minlength).sum(0)


def _device(x: Tensor) -> Any:
    """On any other device than the CPU, that function computes the same without a branch."""
    return torch.device("meta") if _is_called_by("normalize_logits_if_needed") else NotImplemented


def _set_item(x: Tensor, index: Any, value: Any) -> Any:
    is_mask = isinstance(index, Tensor) and index.dtype == torch.bool
    if not is_mask or (isinstance(value, Tensor) and value.dim()):
        return NotImplemented
    x.masked_fill_(index.view(*index.shape, *[1] * (x.dim() - index.dim())), value)


REWRITES: dict[Any, Callable[..., Any]] = {
    functional.one_hot: _one_hot,
    torch.bincount: _bincount,
    Tensor.device.__get__: _device,
    Tensor.__setitem__: _set_item,
}


class Rewritten(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        result = REWRITES[func](*args, **kwargs or {}) if func in REWRITES else NotImplemented
        return func(*args, **kwargs or {}) if result is NotImplemented else result
