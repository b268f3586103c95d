"""Chooses how many cells of a loop nest are computed together, in registers."""

import itertools
import math
from collections.abc import Iterator
from functools import cache

from gatelab.engine.llvm.fusion import Loop
from gatelab.engine.llvm.statements import Shape

INTERLEAVED = 4  # independent chains needed to hide the latency of arithmetic
CODE_COST = 0.5  # of writing out one more cell, in cycles


def segments(extents: Shape, tile: Shape) -> Iterator[tuple[range, ...]]:
    """The whole tiles, then the smaller ones at the edges. A range's step is its tile's size."""
    choices = [
        [steps for steps in (range(0, n - n % t, t), range(n - n % t, n, n % t or 1)) if steps]
        for n, t in zip(extents, tile, strict=True)
    ]
    return itertools.product(*choices)


def tile_for(nest: Loop, registers: int) -> Shape:
    reductions = [member for member in nest.members if member.inner]
    if not reductions:
        return _cheapest(nest.extents, 1, (), min(registers, INTERLEAVED + 1))
    longest = max(reductions, key=lambda member: math.prod(member.inner.extents))  # type: ignore[union-attr]
    rank = len(nest.extents)
    varies = tuple(tuple(stride != 0 for stride in read.strides[:rank]) for read in longest.reads)
    return _cheapest(nest.extents, math.prod(longest.inner.extents[rank:]), varies, registers)  # type: ignore[union-attr]


@cache
def _cheapest(extents: Shape, length: int, varies: tuple[tuple[bool, ...], ...], registers: int) -> Shape:
    def loads(tile: Shape) -> list[int]:
        return [math.prod(itertools.compress(tile, axes)) for axes in varies]

    def cycles(tile: Shape) -> float:
        total = 0.0
        for ranges in segments(extents, tile):
            sizes = tuple(steps.step for steps in ranges)
            cells, fetched = math.prod(sizes), sum(loads(sizes))
            total += math.prod(map(len, ranges)) * (
                length * (max(cells, fetched, INTERLEAVED) + fetched / 4) + 1
            )
            total += CODE_COST * cells
        return total

    sizes = [
        range(1, min(n, registers) + 1) if axis >= len(extents) - 3 else [1] for axis, n in enumerate(extents)
    ]
    # Besides the totals, the registers hold the smaller operand's cells and one cell of the other.
    fitting = [
        t
        for t in itertools.product(*sizes)
        if math.prod(t) <= registers and math.prod(t) + min(loads(t), default=0) < max(registers, 3)
    ]
    return min(fitting, key=cycles)
