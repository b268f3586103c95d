"""Ops written in simpler ops, where PyTorch's own table has no entry or one that the backends cannot run.

To make an op compile, enter it in `FOR_COMPILER` under the name that "the compiler has no ..." gives, which
includes the overload. The function gets the op's arguments as PyTorch's dispatcher passes them: by position,
less any last ones that have their defaults, and by name after the `*` of the op's schema. It may use any op
that compiles, but no value of a tensor. For a case that it does not cover, it returns `NotImplemented`.
Autograd has already run, so a gradient's own op, such as `convolution_backward`, needs an entry too.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from population_trainer.compiler.decompositions import indexing, sorting, windows
from population_trainer.core.torch_internals import decomposition_table
from population_trainer.core.value_checks import check

aten = torch.ops.aten
Axes = list[int] | None


def _copy(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    # Laid out like `target`, since a later `view` may rely on that.
    order = sorted(range(target.dim()), key=target.stride, reverse=True)
    values = source.to(target.dtype).expand_as(target).permute(order).contiguous()
    return values.permute([order.index(axis) for axis in range(target.dim())])


def _in_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """Given bfloat16, PyTorch's kernels compute in float32 and round the result. Muon relies on these."""

    def widened(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("dtype") or any(isinstance(a, Tensor) and a.dtype != torch.bfloat16 for a in args):
            return function(*args, **kwargs)
        return function(*(a.float() if isinstance(a, Tensor) else a for a in args), **kwargs).bfloat16()

    return widened


def _addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = a @ b if alpha == 1 else alpha * (a @ b)
    return product if beta == 0 else product.add(bias, alpha=beta)


def _mean(x: Tensor, axes: Axes = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    total = x.sum(axes, keepdim, dtype=dtype)
    return total / (x.numel() // total.numel())


def _var(x: Tensor, axes: Axes = None, *, correction: float | None = None, keepdim: bool = False) -> Tensor:
    total = (x - x.mean(axes, keepdim=True)).square().sum(axes, keepdim)
    return total / max(0, x.numel() // total.numel() - (1 if correction is None else correction))


def _position_of(extreme: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def position(x: Tensor, axis: int | None = None, keepdim: bool = False) -> Tensor:
        if axis is None or not x.dim():
            return position(x.flatten(), 0).view([1] * x.dim() * keepdim)
        count = x.shape[axis]
        places = torch.arange(count).view(-1, *[1] * (x.dim() - 1 - axis % x.dim()))
        return places.where((x == extreme(x, axis, True)) | x.isnan(), count).amin(axis, keepdim)

    return position


def _with_position(extreme: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    return lambda x, axis, keepdim=False: (extreme(x, axis, keepdim), _position_of(extreme)(x, axis, keepdim))


def reshaped(x: Tensor, shape: Sequence[int]) -> Any:
    """For a `view`, since a decomposition need not lay out its result as the op that it replaces did."""
    return NotImplemented if x.is_contiguous() else x.contiguous().view(shape)


def _pad(x: Tensor, padding: Sequence[int], value: float = 0) -> Tensor:
    """A negative amount crops."""
    for back, (before, after) in enumerate(zip(padding[::2], padding[1::2], strict=True)):
        axis = x.dim() - 1 - back
        x = x.narrow(axis, max(0, -before), x.shape[axis] + min(0, before) + min(0, after))
        sides = [(*x.shape[:axis], max(0, size), *x.shape[axis + 1 :]) for size in (before, after)]
        x = torch.cat([x.new_full(sides[0], value), x, x.new_full(sides[1], value)], axis)
    return x


def _flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        x = x.index_select(axis, torch.arange(x.shape[axis]).flip(0))
    return x


def _repeat(x: Tensor, counts: Sequence[int]) -> Tensor:
    spread = x.view([size for length in x.shape for size in (1, length)])
    tiled = spread.expand([size for pair in zip(counts, x.shape, strict=True) for size in pair])
    return tiled.reshape([count * length for count, length in zip(counts, x.shape, strict=True)]).contiguous()


def _norm(
    x: Tensor, order: float = 2, axes: Axes = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    x = x.to(dtype or x.dtype).abs()
    if math.isinf(order):
        return (x.amax if order > 0 else x.amin)(axes or [], keepdim)
    if order == 0:
        return (x != 0).sum(axes, keepdim, dtype=x.dtype)
    return x.pow(order).sum(axes, keepdim).pow(1 / order)


def _bce_with_logits(
    z: Tensor, y: Tensor, weight: Any = None, pos_weight: Any = None, reduction: int = 1
) -> Tensor:
    softplus = (-z).clamp(min=0) + (-z.abs()).exp().log1p()
    losses = (1 - y) * z + (softplus if pos_weight is None else ((pos_weight - 1) * y + 1) * softplus)
    losses = losses if weight is None else losses * weight
    return [losses, losses.mean(), losses.sum()][reduction]


FOR_VMAP: dict[Any, Callable[..., Any]] = {
    aten.copy.default: _copy,
    aten.fill.Tensor: _copy,
    # vmap joins the networks' tables, where a word that is out of range would read a neighbour's row.
    aten.embedding.default: indexing.embedding,
    **{
        op: decomposition_table[op]
        for op in (
            aten._native_batch_norm_legit_functional.default,
            aten._native_batch_norm_legit.no_stats,
            aten._native_batch_norm_legit_no_training.default,
            aten.native_batch_norm_backward.default,
        )
    },
}

FOR_COMPILER: dict[Any, Callable[..., Any]] = FOR_VMAP | {
    **{op: _in_float32(op) for op in (aten.mm.default, aten.div.Tensor, aten.clamp.default)},
    aten.addmm.default: _in_float32(_addmm),
    aten._assert_async.msg: lambda is_valid, _message: check(is_valid),
    aten.mv.default: lambda a, v: (a @ v.unsqueeze(1)).squeeze(1),
    aten.dot.default: lambda a, b: (a * b).sum(),
    aten.mean.default: _mean,
    aten.mean.dim: _mean,
    aten.var.correction: _var,
    aten.std.correction: lambda *args, **kwargs: _var(*args, **kwargs).sqrt(),
    aten.var_mean.correction: lambda x, axes=None, *, correction=None, keepdim=False: (
        _var(x, axes, correction=correction, keepdim=keepdim),
        _mean(x, axes, keepdim),
    ),
    aten.linalg_vector_norm.default: _in_float32(_norm),
    aten.max.default: torch.amax,
    aten.min.default: torch.amin,
    aten.max.dim: _with_position(torch.amax),
    aten.min.dim: _with_position(torch.amin),
    aten.argmax.default: _position_of(torch.amax),
    aten.argmin.default: _position_of(torch.amin),
    **dict.fromkeys((aten.any.default, aten.any.dim, aten.any.dims), lambda x, *rest: x.bool().amax(*rest)),
    **dict.fromkeys((aten.all.default, aten.all.dim, aten.all.dims), lambda x, *rest: x.bool().amin(*rest)),
    **indexing.DECOMPOSITIONS,
    **sorting.DECOMPOSITIONS,
    **windows.DECOMPOSITIONS,
    aten.flip.default: _flip,
    aten.constant_pad_nd.default: _pad,
    aten.stack.default: lambda pieces, axis=0: torch.cat([piece.unsqueeze(axis) for piece in pieces], axis),
    aten.repeat.default: lambda x, counts: _repeat(x.view(*[1] * (len(counts) - x.dim()), *x.shape), counts),
    aten.fill.Scalar: torch.full_like,
    aten.zero.default: torch.zeros_like,
    aten.masked_fill.Scalar: lambda x, mask, value: x.where(~mask, value),
    aten.masked_fill.Tensor: lambda x, mask, value: x.where(~mask, value.to(x.dtype)),
    aten.binary_cross_entropy_with_logits.default: _bce_with_logits,
}
