"""Functions that look at their arguments' values in Python or pick a fused kernel, written so as not to."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from population_trainer.core.errors import Unsupported
from population_trainer.core.torch_internals import (
    detect_causal_mask,
    is_all_true,
    is_padded_at_the_end,
    replay_views,
)
from population_trainer.core.value_checks import check


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Any:
    if num_classes < 0:  # then the largest label decides the shape
        return NotImplemented
    return tensor.new_zeros(*tensor.shape, num_classes).scatter(-1, tensor.unsqueeze(-1), 1)


def _is_called_by(name: str) -> bool:
    """For what is right only in the hands of one function of torchmetrics."""
    frame: Any = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith(("population_trainer.", "torch.")):
        frame = frame.f_back
    return frame.f_code.co_name == name and frame.f_globals.get("__name__", "").startswith("torchmetrics.")


def _bincount(x: Tensor, minlength: int = 0, **others: Any) -> Any:
    if others or not _is_called_by("_bincount"):  # whose values are all below `minlength`
        return NotImplemented
    return (x.unsqueeze(-1) == torch.arange(minlength)).sum(0)


def _device(x: Tensor) -> Any:
    """On any other device than the CPU, that function computes the same without a branch."""
    return torch.device("meta") if _is_called_by("normalize_logits_if_needed") else NotImplemented


def _set_item(x: Tensor, index: Any, value: Any) -> Any:
    is_mask = isinstance(index, Tensor) and index.dtype == torch.bool
    if not is_mask or (isinstance(value, Tensor) and value.dim()):
        return NotImplemented
    x.masked_fill_(index.view(*index.shape, *[1] * (x.dim() - index.dim())), value)


def plain_attention() -> AbstractContextManager[Any]:
    """Makes PyTorch compute attention from products and a softmax, as the CPU always does with dropout."""
    return sdpa_kernel(SDPBackend.MATH)


def _unfused(attention: Callable[..., Any]) -> Callable[..., Any]:
    def attend(*args: Any, **kwargs: Any) -> Any:
        with plain_attention():
            return attention(*args, **kwargs)

    return attend


def _lstm(*args: Any, **kwargs: Any) -> Any:
    """Without oneDNN, PyTorch computes it gate by gate, as it does the other recurrent layers."""
    was_enabled, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False  # type: ignore[assignment]
    try:
        return torch.lstm(*args, **kwargs)
    finally:
        torch.backends.mkldnn.enabled = was_enabled


def _truth(x: Tensor) -> Any:
    """A transformer asks whether its mask is causal only to spare reading it, so "no" is always right."""
    frame: Any = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith("population_trainer."):
        frame = frame.f_back
    return False if frame.f_code is detect_causal_mask.__code__ else NotImplemented


def _assume_valid(is_valid: Tensor) -> bool:
    check(is_valid)
    return True


def _refuse_nesting(*_: Any) -> None:
    """The encoder's fast path gives zeros for the padding, and the path that is traced would not."""
    raise Unsupported("a TransformerEncoder drops its padding; build it with enable_nested_tensor=False")


def _deep_copy(x: Tensor, memo: dict) -> Tensor:
    """PyTorch's own copies the memory, which no op shows."""
    return x.detach().clone().requires_grad_(x.requires_grad)


def _one_by_one(function: Any, *args: Any, **kwargs: Any) -> Any:
    """What a `_foreach_` function does, to each tensor of its lists."""
    name = function.__name__.removeprefix("_foreach_")
    method = torch.linalg.vector_norm if name == "norm" else getattr(Tensor, name, None)
    if method is None or not isinstance(args[0], list | tuple):
        return NotImplemented
    if name.startswith("addc") and len(args) > 3:
        args, kwargs = args[:3], {"value": args[3]}

    def nth(value: Any, place: int) -> Any:
        return value[place] if isinstance(value, list | tuple) else value

    return [
        method(*(nth(a, place) for a in args), **{key: nth(value, place) for key, value in kwargs.items()})
        for place in range(len(args[0]))
    ]


REWRITES: dict[Any, Callable[..., Any]] = {
    functional.one_hot: _one_hot,
    torch.bincount: _bincount,
    Tensor.device.__get__: _device,
    Tensor.__setitem__: _set_item,
    functional.scaled_dot_product_attention: _unfused(functional.scaled_dot_product_attention),
    # A mode does not see the calls inside a function that it has been asked about.
    functional.multi_head_attention_forward: _unfused(functional.multi_head_attention_forward),
    Tensor.__bool__: _truth,
    is_all_true: _assume_valid,
    is_padded_at_the_end: _refuse_nesting,
    torch.lstm: _lstm,
    Tensor.__deepcopy__: _deep_copy,
    **{f: partial(_one_by_one, f) for name, f in vars(torch).items() if name.startswith("_foreach_")},
}


class Rewritten(TorchFunctionMode):
    def __enter__(self) -> "Rewritten":
        # The gradient of a write to a view would otherwise use `as_strided`, which depends on the layout.
        self.was_replaying = replay_views(True)
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        replay_views(self.was_replaying)

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        result = REWRITES[func](*args, **kwargs or {}) if func in REWRITES else NotImplemented
        return func(*args, **kwargs or {}) if result is NotImplemented else result
