"""Chooses what the lanes of a vector hold, and how many cells are computed together in registers.

None of these choices changes a result, so they are free to depend on the number of networks.
"""

import itertools
import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from population_trainer.compiler.fusion import Access, Loop
from population_trainer.compiler.machine import Vectors
from population_trainer.compiler.statements import Shape

INTERLEAVED = 4  # independent chains needed to hide the latency of arithmetic
PRODUCTS_IN_FLIGHT = 8  # the same for multiply-adds, of which a processor starts two in a cycle
CODE_COST = 5  # of writing out one more cell, in cycles
#: Of a block of at least so many bytes, as it outgrows the caches and then a fair share of the memory.
SLOWDOWNS = {2**28: math.inf, 2**23: 3, 2**20: 1.5, 0: 1}
TINY_WORK = 600  # below it an update is one chain of waits, and a second vector of networks is nearly free


class Segment(NamedTuple):
    """Part of a nest, in equal tiles. Each range's step is the size of the tile."""

    ranges: tuple[range, ...]
    axis: int | None = None  # along which a vector holds `width` neighbouring cells of one network
    width: int = 1


def work_of(nest: Loop) -> int:
    """Roughly how many operations a nest makes for one network."""
    inner = [member.inner for member in nest.members if member.inner]
    return sum(math.prod(loop.extents) * max(1, len(loop.members)) for loop in (nest, *inner))


def _useful_width(nest: Loop, lanes: int) -> float:
    """How many cells a vector along the nest's rows holds, on average."""
    if (axis := vector_axis(nest)) is None:
        return 1
    is_scattered = any(read.strides[axis] > 1 for read in longest_reduction(nest)[1])
    if is_scattered and len(nest.extents) == 1:  # no other axis shares the cost of fetching cell by cell
        return 1
    return nest.extents[axis] / math.ceil(nest.extents[axis] / lanes)


def lanes_for(nests: list[Loop], network_bytes: int, networks: int, vectors: Vectors) -> int:
    """How many networks share a vector. With one, vectors run along the rows of its tensors instead."""
    own = [nest for nest in nests if not nest.is_shared]
    total = sum(map(work_of, own))
    lanes = min(vectors.lanes * (2 if total < TINY_WORK else 1), 2 ** math.ceil(math.log2(networks)))
    slowdown = next(factor for size, factor in SLOWDOWNS.items() if lanes * network_bytes >= size)
    side_by_side = math.ceil(networks / lanes) * total * slowdown
    # Vectors along rows waste about half their time on edges and scattered cells.
    one_by_one = 2 * networks * sum(work_of(nest) / _useful_width(nest, vectors.lanes) for nest in own)
    return 1 if one_by_one < side_by_side else lanes


def segments_of(nest: Loop, lanes: int, vectors: Vectors) -> Iterator[Segment]:
    axis = vector_axis(nest) if lanes == 1 or nest.is_shared else None
    if axis is None:
        registers = vectors.registers * vectors.lanes // max(lanes, vectors.lanes)
        yield from map(Segment, split(nest.extents, _tile_for(nest, nest.extents, registers)))
        return
    whole, rest = divmod(nest.extents[axis], vectors.lanes)
    for start, count, width in ((0, whole, vectors.lanes), (whole * vectors.lanes, 1, rest)):
        if count and width:
            extents = (*nest.extents[:axis], count, *nest.extents[axis + 1 :])
            for ranges in split(extents, _tile_for(nest, extents, vectors.registers, axis, width)):
                r = ranges[axis]
                cells = range(start + r.start * width, start + r.stop * width, r.step * width)
                yield Segment((*ranges[:axis], cells, *ranges[axis + 1 :]), axis, width)


def vector_axis(nest: Loop) -> int | None:
    """The axis along which results lie next to each other."""
    targets = nest.members[-1].targets
    return next(
        (axis for axis in range(len(nest.extents)) if all(t.strides[axis] == 1 for t in targets)), None
    )


def longest_reduction(nest: Loop) -> tuple[int, list[Access]]:
    rank = len(nest.extents)
    found = [(math.prod(m.inner.extents[rank:]), m.reads) for m in nest.members if m.inner]
    return max(found, key=lambda pair: pair[0], default=(1, []))


def split(extents: Shape, tile: Shape) -> Iterator[tuple[range, ...]]:
    """The whole tiles, then the smaller ones at the edges."""
    choices = [
        [steps for steps in (range(0, n - n % t, t), range(n - n % t, n, n % t or 1)) if steps]
        for n, t in zip(extents, tile, strict=True)
    ]
    return itertools.product(*choices)


def _tile_for(nest: Loop, extents: Shape, registers: int, axis: int | None = None, width: int = 1) -> Shape:
    length, reads = longest_reduction(nest)
    operands = tuple(
        # A vector whose cells are not neighbours is fetched one cell at a time.
        (
            tuple(stride != 0 for stride in read.strides[: len(extents)]),
            width if axis is not None and read.strides[axis] > 1 else 1,
        )
        for read in reads
    )
    return _cheapest(extents, length, operands, registers if reads else min(registers, INTERLEAVED + 1))


@cache
def _cheapest(
    extents: Shape, length: int, operands: tuple[tuple[tuple[bool, ...], int], ...], registers: int
) -> Shape:
    """`operands` says of each which axes it varies along, and what one load of it costs."""

    def loads(tile: Shape) -> list[int]:
        return [math.prod(itertools.compress(tile, axes)) for axes, _ in operands]

    def cycles(tile: Shape) -> float:
        total = 0.0
        for ranges in split(extents, tile):
            sizes = tuple(steps.step for steps in ranges)
            cells = math.prod(sizes)
            fetching = sum(count * cost for count, (_, cost) in zip(loads(sizes), operands, strict=True))
            # An operand that changes from tile to tile is less likely to be in the nearest cache.
            streamed = sum(n for n, (axes, _) in zip(loads(sizes), operands, strict=True) if any(axes[-1:]))
            each = length * (max(cells, fetching, PRODUCTS_IN_FLIGHT) + fetching / 8 + streamed / 16) + 1
            total += math.prod(map(len, ranges)) * each + CODE_COST * cells
        return total

    def fits(tile: Shape) -> bool:
        # Besides the totals, the registers hold the smaller operand's cells and one cell of the other.
        return math.prod(tile) + min(loads(tile), default=0) < max(registers, 3)

    sizes = [range(1, min(n, registers) + 1) if k >= len(extents) - 3 else [1] for k, n in enumerate(extents)]
    return min(filter(fits, (t for t in itertools.product(*sizes) if math.prod(t) <= registers)), key=cycles)
