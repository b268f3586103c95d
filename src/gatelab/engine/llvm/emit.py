"""Writes the LLVM function that runs a program's loop nests on one block of networks."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import torch

from gatelab.engine.llvm import tiling
from gatelab.engine.llvm.fusion import Access, Loop, Member
from gatelab.engine.llvm.statements import Buffer
from gatelab.engine.llvm.vectors import TYPES, Code, Vec, mangled

ALIGNMENT = 64  # a cache line
UNROLLED = 64  # a reduction this small, counted over its tile, is written out without a loop
STEP = Buffer(1, torch.int64, is_shared=True, name="step")

Index = tuple[str | None, int]  # a loop counter plus a constant
Cell = tuple[Index, ...]
Values = dict[Buffer, Vec]


class Place(NamedTuple):
    memory: str  # "block", "shared" or "scratch"
    start: int  # in bytes


def bytes_of(buffer: Buffer, lanes: int) -> int:
    size = buffer.size * buffer.dtype.itemsize * (1 if buffer.is_shared else lanes)
    return ALIGNMENT * math.ceil(size / ALIGNMENT)


def function_text(
    nests: list[Loop], places: dict[Buffer, Place], lanes: int, registers: int
) -> tuple[str, int]:
    """The IR of `program(block, shared, scratch, step)`, and how many bytes of scratch it needs."""
    scratch, needed = _scratch_places(nests, lanes)
    writer = _Writer(places | scratch, lanes)
    for nest in nests:
        for ranges in tiling.segments(nest.extents, tiling.tile_for(nest, registers)):
            with writer.code.scope():
                writer.write_tiles(nest, ranges, ())
    pointers = ", ".join(f"ptr noalias %{memory}" for memory in ("block", "shared", "scratch"))
    head = f"define void @program({pointers}, i64 %step) nounwind {{"
    return "\n".join([*writer.code.declarations, head, *writer.code.lines, "ret void", "}"]), needed


def _scratch_places(nests: list[Loop], lanes: int) -> tuple[dict[Buffer, Place], int]:
    """A temporary takes over the memory of one that is no longer read, to keep the block in the cache."""
    last_read = {
        read.buffer: nest for nest in nests for member in nest.all_members() for read in member.reads
    }
    ending: dict[Loop, list[Buffer]] = defaultdict(list)
    free: dict[int, list[Place]] = defaultdict(list)
    places, used = {}, 0
    for nest in nests:
        for buffer, *_ in nest.members[-1].targets:
            if buffer.name is None and buffer not in places:
                if not free[size := bytes_of(buffer, lanes)]:
                    free[size].append(Place("scratch", used))
                    used += size
                places[buffer] = free[size].pop()
                ending[last_read[buffer]].append(buffer)
        for buffer in ending[nest]:
            free[bytes_of(buffer, lanes)].append(places[buffer])
    return places, used


class _Writer:
    def __init__(self, places: dict[Buffer, Place], lanes: int) -> None:
        self.code, self.places, self.lanes = Code(), places, lanes

    def write_tiles(self, nest: Loop, ranges: tuple[range, ...], corner: Cell) -> None:
        if len(corner) == len(ranges):
            moves = itertools.product(*(range(steps.step) for steps in ranges))
            self._write_tile(
                nest, [tuple((i, c + m) for (i, c), m in zip(corner, move, strict=True)) for move in moves]
            )
        elif len(steps := ranges[len(corner)]) == 1:
            self.write_tiles(nest, ranges, (*corner, (None, steps.start)))
        else:
            self.code.loop(steps, lambda counter, _: self.write_tiles(nest, ranges, (*corner, (counter, 0))))

    def _write_tile(self, nest: Loop, cells: list[Cell]) -> None:
        """Reductions take the whole tile at once; the rest a few cells at a time, to spare registers."""
        totals = {
            member.targets[0].buffer: self._reduce(member, cells) for member in nest.members if member.inner
        }
        size = math.ceil(len(cells) / math.ceil(len(cells) / (tiling.INTERLEAVED + 1)))
        for start in range(0, len(cells), size):
            few = slice(start, start + size)
            known = {buffer: total.with_cells(total.cells[few]) for buffer, total in totals.items()}
            results = self._evaluate(nest, cells[few], known)
            for target, result in zip(nest.members[-1].targets, results, strict=True):
                self._store(target, cells[few], result)

    def _evaluate(self, loop: Loop, cells: list[Cell], values: Values) -> list[Vec]:
        """Adds each member's result to `values`, and returns the last one's."""
        results: list[Vec] = []
        for member in loop.members:
            results = (
                [values[member.targets[0].buffer]]
                if member.inner
                else self._compute(member, loop, cells, values)
            )
            results = [
                result.to(target.buffer.dtype) for result, target in zip(results, member.targets, strict=True)
            ]
            values[member.targets[0].buffer] = results[0]
        return results

    def _compute(self, member: Member, loop: Loop, cells: list[Cell], values: Values) -> list[Vec]:
        statement = member.statement
        reads = member.reads[:-1] if statement.lookup else member.reads
        operands = [self._read(read, loop, cells, values) for read in reads]
        if statement.over is not None:  # a reduction of a single cell
            operands.insert(0, operands[0].like(statement.initial, statement.total_dtype))
        result = statement.compute(*operands)
        if statement.lookup:
            result = self._gather(member.reads[-1], cells, result)
        return list(result) if isinstance(result, tuple) else [result]

    def _reduce(self, member: Member, cells: list[Cell]) -> Vec:
        statement, inner = member.statement, member.inner
        assert inner is not None and statement.total_dtype is not None
        over = inner.extents[len(cells[0]) :]

        def fold(total: Vec, place: Cell) -> Vec:
            if len(place) == len(over):
                values: Values = {}
                inner_cells = [cell + place for cell in cells]
                self._evaluate(inner, inner_cells, values)
                return statement.compute(
                    total, *(self._read(read, inner, inner_cells, values) for read in member.reads)
                )
            if math.prod(over[len(place) :]) * len(cells) * (1 + len(inner.members)) > UNROLLED:
                body: Callable[[str, Vec], Vec] = lambda counter, total: fold(total, (*place, (counter, 0)))  # noqa: E731
                return self.code.loop(range(over[len(place)]), body, total)
            for k in range(over[len(place)]):
                total = fold(total, (*place, (None, k)))
            return total

        return fold(self._blank(inner, cells, statement.total_dtype).like(statement.initial), ())

    def _blank(self, loop: Loop, cells: list[Cell], dtype: torch.dtype) -> Vec:
        return Vec(self.code, ["poison"] * len(cells), dtype, 1 if loop.is_shared else self.lanes)

    def _read(self, access: Access, loop: Loop, cells: list[Cell], values: Values) -> Vec:
        buffer = access.buffer
        blank = self._blank(loop, cells, buffer.dtype)
        if buffer in values:
            return values[buffer]
        if buffer.literal is not None:
            return blank.like(buffer.literal)
        if buffer is STEP:
            step = self.code.value("insertelement <1 x i64> poison, i64 %step, i32 0")
            return Vec(self.code, [step] * len(cells), torch.int64, 1).spread(blank.lanes)
        kind = f"<{self._lanes_of(buffer)} x {_stored_type(buffer)}>"
        loaded = [
            self.code.value(f"load {kind}, ptr {self._address(access, cell)}, align 1") for cell in cells
        ]
        return self._from_memory(buffer, loaded, self._lanes_of(buffer)).spread(blank.lanes)

    def _gather(self, access: Access, cells: list[Cell], offsets: Vec) -> Vec:
        buffer, lanes = access.buffer, offsets.lanes
        if buffer.literal is not None:
            return offsets.like(buffer.literal, buffer.dtype)
        if not buffer.is_shared:
            own_lane = "<" + ", ".join(f"i64 {lane}" for lane in range(lanes)) + ">"
            offsets = offsets * lanes + offsets.with_cells([own_lane] * len(cells))
        offsets = offsets.to(torch.int32 if buffer.size * lanes < 2**31 else torch.int64)
        element = _stored_type(buffer)
        kind, mask, pointers = f"<{lanes} x {element}>", f"<{lanes} x i1>", f"<{lanes} x ptr>"
        name = f"@llvm.masked.gather.{mangled(buffer.dtype, lanes)}.v{lanes}p0"
        self.code.declarations[f"declare {kind} {name}({pointers}, i32, {mask}, {kind})"] = None
        bases = offsets.with_cells([self._address(access, cell) for cell in cells])
        addresses = bases.map(f"getelementptr {element}, ptr {{}}, {offsets.type} {{}}", offsets)
        loaded = addresses.map(
            f"call {kind} {name}({pointers} {{}}, i32 1, {mask} splat (i1 1), {kind} poison)"
        )
        return self._from_memory(buffer, loaded.cells, lanes)

    def _from_memory(self, buffer: Buffer, cells: list[str], lanes: int) -> Vec:
        value = Vec(self.code, cells, buffer.dtype, lanes)
        return (
            value.map(f"trunc <{lanes} x i8> {{}} to {value.type}") if buffer.dtype == torch.bool else value
        )

    def _store(self, access: Access, cells: list[Cell], value: Vec) -> None:
        kind = f"<{value.lanes} x {_stored_type(access.buffer)}>"
        if value.dtype == torch.bool:
            value = value.map(f"zext {value.type} {{}} to {kind}")
        for cell, name in zip(cells, value.cells, strict=True):
            self.code.lines.append(f"store {kind} {name}, ptr {self._address(access, cell)}, align 1")

    def _lanes_of(self, buffer: Buffer) -> int:
        return 1 if buffer.is_shared else self.lanes

    def _address(self, access: Access, cell: Cell) -> str:
        memory, start = self.places[access.buffer]
        size = access.buffer.dtype.itemsize * self._lanes_of(access.buffer)
        pointer, start = f"%{memory}", start + access.offset * size
        for (counter, constant), stride in zip(cell, access.strides, strict=True):
            start += constant * stride * size
            if counter and stride:
                pointer = self.code.value(
                    f"getelementptr inbounds [{stride * size} x i8], ptr {pointer}, i64 {counter}"
                )
        return self.code.value(f"getelementptr inbounds i8, ptr {pointer}, i64 {start}")


def _stored_type(buffer: Buffer) -> str:
    return "i8" if buffer.dtype == torch.bool else TYPES[buffer.dtype]
