"""Writes the IR that computes some cells of a loop nest. The CPU and the GPU differ only in which cells."""

import math

from population_trainer.compiler.fusion import Access, Loop, Member
from population_trainer.compiler.memory import Cell, Memory
from population_trainer.compiler.statements import Buffer
from population_trainer.compiler.vectors import Vec

UNROLLED = 64  # a reduction this small, counted over its tile, is written out without a loop
CELLS_AT_ONCE = 6  # outside a reduction; enough to hide latency, and few enough for the registers
GPU_CELLS_AT_ONCE = 128  # a GPU waits for each turn's loads, unless those of several turns go together

Values = dict[Buffer, Vec]


class TileWriter:
    def __init__(self, nest: Loop, memory: Memory, unrolled: float = UNROLLED) -> None:
        self.nest, self.memory, self.code, self.unrolled = nest, memory, memory.code, unrolled

    def write(self, cells: list[Cell]) -> None:
        """Reductions take the whole tile at once; the rest a few cells at a time, to spare registers."""
        totals = {m.targets[0].buffer: self._reduce(m, m.inner, cells) for m in self.nest.members if m.inner}
        size = math.ceil(len(cells) / math.ceil(len(cells) / CELLS_AT_ONCE))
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
            count = over[len(place)]
            if math.prod(over[len(place) :]) * len(cells) * (1 + len(inner.members)) > self.unrolled:

                def turn(counter: str, *totals: str) -> list[str]:
                    return fold(total.with_cells(list(totals)), (*place, (counter, 0))).cells

                carried = [(total.type, cell) for cell in total.cells]
                turns = max(4, GPU_CELLS_AT_ONCE // max(4, len(cells))) if self.code.is_for_gpu else 1
                return total.with_cells(self.code.loop((0, count, 1), turn, carried, turns))
            for k in range(count):
                total = fold(total, (*place, (None, k)))
            return total

        assert statement.total_dtype is not None
        return fold(self.memory.literal(statement.initial, statement.total_dtype, cells), ())

    def _read(self, access: Access, cells: list[Cell], values: Values) -> Vec:
        return values[access.buffer] if access.buffer in values else self.memory.load(access, cells)
