"""Divides a nest's cells among the threads of a team. No choice here changes a result."""

import itertools
import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from population_trainer.compiler import tiling
from population_trainer.compiler.cuda.kernel import WARP
from population_trainer.compiler.fusion import Loop
from population_trainer.compiler.statements import Shape

LONGEST_SIDE, MOST_CELLS = 8, 32  # of a thread's tile, which has to fit in its registers
LINE = 32  # values that a warp can load at once if they are neighbours
LATENCY = 8  # cycles that one turn of a loop waits, however little it does


class Share(NamedTuple):
    """Part of a nest in equal tiles, with a value for each axis."""

    starts: Shape
    counts: Shape  # of the tiles
    sizes: Shape
    periods: Shape  # how many tiles pass before the place along this axis changes
    #: Whether a tile's cells lie `count` apart, so that neighbouring threads hold neighbouring cells.
    are_spread: tuple[bool, ...]


def shares_of(nest: Loop, threads: int) -> list[Share]:
    length, reads = tiling.longest_reduction(nest)
    rank = len(nest.extents)
    operands = tuple(read.strides[:rank] for read in reads or nest.members[-1].targets)
    return _cheapest(nest.extents, tiling.vector_axis(nest), length, operands, threads)


def _shares(extents: Shape, tile: Shape, fastest: int | None) -> Iterator[Share]:
    order = sorted(range(len(extents)), key=lambda axis: axis == fastest)
    for ranges in tiling.split(extents, tile):
        counts = tuple(map(len, ranges))
        periods = [math.prod(counts[k] for k in order[order.index(axis) + 1 :]) for axis in range(len(order))]
        starts, sizes = tuple(r.start for r in ranges), tuple(r.step for r in ranges)
        # Four neighbours are one load, which serves as well.
        are_spread = tuple(
            axis == fastest and (size != 4 or extents[axis] % 4 > 0) for axis, size in enumerate(sizes)
        )
        yield Share(starts, counts, sizes, tuple(periods), are_spread)


@cache
def _cheapest(
    extents: Shape, fastest: int | None, length: int, operands: tuple[Shape, ...], threads: int
) -> list[Share]:
    """`operands` has the strides of what each turn of the longest reduction reads."""

    def cycles_of_turn(share: Share) -> float:
        """For one warp. A processor does four multiplications in a cycle, or loads from one line."""
        loading = 0
        for strides in operands:
            jumps = [
                s * (1 if spread else n)
                for s, n, spread in zip(strides, share.sizes, share.are_spread, strict=True)
            ]
            steps = list(zip(jumps, share.counts, share.periods, strict=True))
            together = (
                4
                if (1, 0, False) in zip(strides, (n % 4 for n in share.sizes), share.are_spread, strict=True)
                else 1
            )
            lines = {sum(s * (k // period % n) for s, n, period in steps) // LINE for k in range(WARP)}
            loading += len(lines) * math.prod(itertools.compress(share.sizes, strides)) // together
        return math.prod(share.sizes) / 4 + loading

    def cycles(shares: list[Share]) -> float:
        warps = [math.ceil(math.prod(share.counts) / WARP) for share in shares]
        turns = list(map(cycles_of_turn, shares))
        rounds = math.ceil(sum(warps) * WARP / threads)
        work = sum(count * turn for count, turn in zip(warps, turns, strict=True))
        return length * (work + rounds * (4 * max(turns) + LATENCY)) + LATENCY * len(shares)

    most = MOST_CELLS if length > 1 else tiling.INTERLEAVED
    sides = [
        range(1, min(n, LONGEST_SIDE) + 1) if k >= len(extents) - 3 else [1] for k, n in enumerate(extents)
    ]
    tiles = (tile for tile in itertools.product(*sides) if math.prod(tile) <= most)
    return min((list(_shares(extents, tile, fastest)) for tile in tiles), key=cycles)
