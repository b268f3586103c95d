"""Sorting and its relatives, written as a comparison of each value with each other.

That takes no branch, and the same few ops for an axis of any length. Equal values keep their order, and NaN
counts as the largest, as in PyTorch's stable sort.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from population_trainer.compiler.decompositions.indexing import limit_comparisons
from population_trainer.core.errors import Unsupported

aten = torch.ops.aten
LONGEST_AXIS = 1024  # the work grows with its square, and that of vmap's sort hardly faster than the length


def _is_less(a: Tensor, b: Tensor) -> Tensor:
    return ~(a >= b) & ~a.isnan()


def _ranked(x: Tensor, axis: int, wanted: slice, descending: bool = False) -> tuple[Tensor, Tensor]:
    """A slice of the sorted values, and the places that they came from."""
    rows = torch.atleast_1d(x).movedim(axis, -1)
    places = torch.arange(rows.shape[-1], dtype=torch.int32)  # twice as many fit in a vector
    if len(places) > LONGEST_AXIS:
        raise Unsupported(f"the compiler sorts at most {LONGEST_AXIS:,} values, not {len(places):,}")
    limit_comparisons(x.numel() * len(places), f"sort {x.numel():,} values")
    own, other = rows[..., :, None], rows[..., None, :]
    first, second = (own, other) if descending else (other, own)
    is_ahead = torch.where(places < places[:, None], ~_is_less(second, first), _is_less(first, second))
    ranks = is_ahead.sum(-1, dtype=torch.int32)
    order = places.where(ranks[..., None, :] == places[wanted, None], 0).sum(-1, dtype=torch.int32).long()
    order = order.movedim(-1, axis) if x.dim() else order[0]
    return x.gather(axis, order) if x.dim() else x.clone(), order


def _sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    return _ranked(x, dim, slice(None), descending)


def _topk(x: Tensor, k: int, axis: int = -1, largest: bool = True, _is_sorted: bool = True) -> Any:
    return _ranked(x, axis, slice(k), descending=largest)


def _kthvalue(x: Tensor, k: int, axis: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    return tuple(t if keepdim else t.squeeze(axis) for t in _ranked(x, axis, slice(k - 1, k)))


def _median(x: Tensor, axis: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The lower of two middle values, or the first NaN."""
    value, place = _kthvalue(x, (torch.atleast_1d(x).shape[axis] + 1) // 2, axis, keepdim)
    largest, place_of_largest = x.max(axis, keepdim)
    return largest.where(largest.isnan(), value), place_of_largest.where(largest.isnan(), place)


def _searchsorted(edges: Tensor, x: Tensor, *, right: bool = False, **others: Any) -> Any:
    if others:
        return NotImplemented
    limit_comparisons(x.numel() * edges.shape[-1], f"search among {edges.shape[-1]:,} values")
    edges, x = edges[..., None, :] if edges.dim() > 1 else edges, x[..., None]
    return (~(edges > x if right else edges >= x)).sum(-1)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((aten.sort.default, aten.sort.stable), _sort),
    aten.topk.default: _topk,
    aten.kthvalue.default: _kthvalue,
    aten.median.dim: _median,
    aten.median.default: lambda x: _median(x.flatten(), 0)[0] if x.numel() else NotImplemented,
    aten.searchsorted.Tensor: _searchsorted,
}
