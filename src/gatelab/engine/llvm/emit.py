"""Writes the LLVM function that runs a program's loop nests on one block of networks."""

import itertools
import math

from gatelab.engine.llvm import tiling
from gatelab.engine.llvm.fusion import Access, Loop, Member
from gatelab.engine.llvm.machine import Vectors
from gatelab.engine.llvm.memory import Cell, Memory, Place, scratch_places
from gatelab.engine.llvm.statements import Buffer
from gatelab.engine.llvm.tiling import Segment
from gatelab.engine.llvm.vectors import Code, Vec

UNROLLED = 64  # a reduction this small, counted over its tile, is written out without a loop

Values = dict[Buffer, Vec]


def function_text(
    nests: list[Loop], places: dict[Buffer, Place], lanes: int, vectors: Vectors
) -> tuple[str, int]:
    """The IR of `program(block, shared, scratch, step)`, and how many bytes of scratch it needs."""
    scratch, needed = scratch_places(nests, lanes)
    code, places = Code(), places | scratch
    for nest in nests:
        for segment in tiling.segments_of(nest, lanes, vectors):
            with code.scope():
                _Writer(nest, segment, Memory(code, places, lanes, nest, segment)).write_loops(())
    pointers = ", ".join(f"ptr noalias %{memory}" for memory in ("block", "shared", "scratch"))
    head = f"define void @program({pointers}, i64 %step) nounwind {{"
    return "\n".join([*code.declarations, head, *code.lines, "ret void", "}"]), needed


class _Writer:
    def __init__(self, nest: Loop, segment: Segment, memory: Memory) -> None:
        self.nest, self.segment, self.memory, self.code = nest, segment, memory, memory.code

    def write_loops(self, corner: Cell) -> None:
        ranges, axis, width = self.segment
        if len(corner) == len(ranges):
            along = [
                [(counter, start + move) for move in range(0, steps.step, width if k == axis else 1)]
                for k, ((counter, start), steps) in enumerate(zip(corner, ranges, strict=True))
            ]
            self._write_tile(list(itertools.product(*along)))
        elif len(steps := ranges[len(corner)]) == 1:
            self.write_loops((*corner, (None, steps.start)))
        else:
            self.code.loop(steps, lambda counter, _: self.write_loops((*corner, (counter, 0))))

    def _write_tile(self, cells: list[Cell]) -> None:
        """Reductions take the whole tile at once; the rest a few cells at a time, to spare registers."""
        totals = {m.targets[0].buffer: self._reduce(m, m.inner, cells) for m in self.nest.members if m.inner}
        size = math.ceil(len(cells) / math.ceil(len(cells) / (tiling.INTERLEAVED + 1)))
        for start in range(0, len(cells), size):
            few = slice(start, start + size)
            known = {buffer: total.with_cells(total.cells[few]) for buffer, total in totals.items()}
            results = self._evaluate(self.nest, cells[few], known)
            for target, result in zip(self.nest.members[-1].targets, results, strict=True):
                self.memory.store(target, cells[few], result)

    def _evaluate(self, loop: Loop, cells: list[Cell], values: Values) -> list[Vec]:
        """Adds each member's result to `values`, and returns the last one's."""
        results: list[Vec] = []
        for member in loop.members:
            buffers = [target.buffer for target in member.targets]
            results = [values[buffers[0]]] if member.inner else self._compute(member, cells, values)
            results = [result.to(buffer.dtype) for result, buffer in zip(results, buffers, strict=True)]
            values[buffers[0]] = results[0]
        return results

    def _compute(self, member: Member, cells: list[Cell], values: Values) -> list[Vec]:
        statement = member.statement
        reads = member.reads[:-1] if statement.lookup else member.reads
        operands = [self._read(read, cells, values) for read in reads]
        if statement.over is not None:  # a reduction of a single cell
            operands.insert(0, operands[0].like(statement.initial, statement.total_dtype))
        result = statement.compute(*operands)
        if statement.lookup:
            result = self.memory.gather(
                member.reads[-1], cells, result, all(map(self.memory.is_uniform, reads))
            )
        return list(result) if isinstance(result, tuple) else [result]

    def _reduce(self, member: Member, inner: Loop, cells: list[Cell]) -> Vec:
        statement, over = member.statement, inner.extents[len(cells[0]) :]

        def fold(total: Vec, place: Cell) -> Vec:
            if len(place) == len(over):
                values: Values = {}
                inner_cells = [cell + place for cell in cells]
                self._evaluate(inner, inner_cells, values)
                return statement.compute(total, *(self._read(r, inner_cells, values) for r in member.reads))
            steps = range(over[len(place)])
            if math.prod(over[len(place) :]) * len(cells) * (1 + len(inner.members)) > UNROLLED and steps:
                return self.code.loop(
                    steps, lambda counter, total: fold(total, (*place, (counter, 0))), total
                )
            for k in steps:
                total = fold(total, (*place, (None, k)))
            return total

        assert statement.total_dtype is not None
        return fold(self.memory.literal(statement.initial, statement.total_dtype, cells), ())

    def _read(self, access: Access, cells: list[Cell], values: Values) -> Vec:
        return values[access.buffer] if access.buffer in values else self.memory.load(access, cells)
