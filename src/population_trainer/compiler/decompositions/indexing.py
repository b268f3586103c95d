"""Ops that read or write at indices, written as lookups and comparisons.

The compiler checks the indices of a lookup, so every index passes through one.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from population_trainer.core.errors import Unsupported
from population_trainer.core.torch_internals import OpOverload, decomposition_table

aten = torch.ops.aten
MOST_COMPARISONS = 2**24


def limit_comparisons(count: int, task: str) -> None:
    """Comparing each place with each other is cheap only at small sizes. Beyond them, vmap is quicker."""
    if count > MOST_COMPARISONS:
        raise Unsupported(f"the compiler has no quick way to {task}: it would make {count:,} comparisons")


def _not_from_the_end(index: Tensor, size: int) -> Tensor:
    """Only `x[index]` lets a negative index count from the end. For the other ops it is out of range."""
    return index.where(index >= 0, size)


def _checked(index: Tensor, size: int) -> Tensor:
    return torch.arange(size)[_not_from_the_end(index, size)]


def _index_select(x: Tensor, axis: int, index: Tensor) -> Tensor:
    return aten.index(x, [*[None] * (axis % x.dim()), _not_from_the_end(index, x.shape[axis]).view(-1)])


def _gather(x: Tensor, axis: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    places = list(torch.meshgrid([torch.arange(size) for size in index.shape], indexing="ij"))
    places[axis] = _not_from_the_end(index, x.shape[axis])
    return x[tuple(places)]


def _scatter(accumulate: bool) -> Callable[..., Tensor]:
    def scatter(x: Tensor, axis: int, index: Tensor, source: Tensor | float) -> Any:
        index, x = index.movedim(axis, -1), x.movedim(axis, -1)
        if not x.dim() or not index.numel() or index.shape[:-1] != x.shape[:-1]:
            return NotImplemented
        size, count = x.shape[-1], index.shape[-1]
        hits = _checked(index, size).unsqueeze(-2) == torch.arange(size)[:, None]  # [..., places, indices]
        if isinstance(source, Tensor):
            source = source.movedim(axis, -1)[tuple(map(slice, index.shape))]
            if not accumulate and count > 1:  # of the values for one place, the last is kept
                last = torch.arange(count).where(hits, -1).amax(-1)
                return source.gather(-1, last.clamp(min=0)).where(last >= 0, x).movedim(-1, axis).contiguous()
            source = source.unsqueeze(-2).where(hits, 0).sum(-1, dtype=x.dtype)
        return (x + source if accumulate else x.where(~hits.any(-1), source)).movedim(-1, axis).contiguous()

    return scatter


def _put_rows(table: Tensor, rows: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    """`table[rows] = values`, or `+=`. Of the values for one row, all are added or the last is kept."""
    limit_comparisons(table.numel() * len(rows), f"put {len(rows):,} rows among {len(table):,}")
    hits = rows == torch.arange(len(table))[:, None]
    if accumulate:
        return table + values.where(hits[..., None], 0).sum(1, dtype=table.dtype)
    last = torch.arange(len(rows)).where(hits, -1).amax(1)
    return values[last].where(last[:, None] >= 0, table)


def _index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Any:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) or not index.numel() for index in given.values()):
        return NotImplemented
    axes, front = list(given), list(range(len(given)))
    table = x.movedim(axes, front)
    indexed, others = table.shape[: len(axes)], table.shape[len(axes) :]
    rows = torch.arange(math.prod(indexed)).view(indexed)[tuple(given.values())]
    # As in NumPy, the indices' axes replace the indexed ones if those are adjacent, or else come first.
    before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    shape = *others[:before], *rows.shape, *others[before:]
    values = values.to(x.dtype).reshape(values.shape[max(0, values.dim() - len(shape)) :]).expand(shape)
    values = values.movedim(list(range(before, before + rows.dim())), list(range(rows.dim())))
    result = _put_rows(
        table.reshape(indexed.numel(), -1), rows.flatten(), values.reshape(rows.numel(), -1), accumulate
    )
    return result.view(table.shape).movedim(front, axes)


def _through_index_put(op: OpOverload) -> Callable[..., Tensor]:
    def put(x: Tensor, axis: int, index: Tensor, source: Tensor, **options: Any) -> Tensor:
        index = _not_from_the_end(index, x.shape[axis] if x.dim() else 1)
        return decomposition_table[op](x, axis, index, source, **options)

    return put


def _cumsum(x: Tensor, axis: int, **options: Any) -> Tensor:
    length = x.shape[axis] if x.dim() else 1
    limit_comparisons(x.numel() * length, f"take running sums of {length:,} values")
    return decomposition_table[aten.cumsum.default](x, axis, **options)


def embedding(weight: Tensor, words: Tensor, *_for_the_gradient: Any) -> Tensor:
    return aten.index(weight, [_not_from_the_end(words, len(weight))])


def _embedding_backward(
    gradient: Tensor, words: Tensor, size: int, padding: int, is_averaged: bool
) -> Tensor:
    words, gradient = _checked(words.flatten(), size), gradient.reshape(-1, gradient.shape[-1])
    totals = _put_rows(gradient.new_zeros(size, gradient.shape[1]), words, gradient, accumulate=True)
    places = torch.arange(size)[:, None]
    if is_averaged:
        totals = totals / (words == places).sum(1, keepdim=True).clamp(min=1)
    return totals.where(places != padding, 0)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.gather.default: _gather,
    aten.index_select.default: _index_select,
    aten.scatter.value: _scatter(accumulate=False),
    aten.scatter.src: _scatter(accumulate=False),
    aten.scatter_add.default: _scatter(accumulate=True),
    aten.index_put.default: _index_put,
    **{op: _through_index_put(op) for op in (aten.index_add.default, aten.index_copy.default)},
    aten.cumsum.default: _cumsum,
    aten.embedding_dense_backward.default: _embedding_backward,
}
