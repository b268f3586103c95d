"""Where buffers lie, and the IR that loads and stores their cells."""

import math
from collections import defaultdict
from typing import NamedTuple

import torch

from population_trainer.compiler.code import Code
from population_trainer.compiler.fusion import Access, Loop
from population_trainer.compiler.statements import Buffer
from population_trainer.compiler.vectors import TYPES, Vec, mangled

ALIGNMENT = 64  # a cache line
STEP = Buffer(1, torch.int64, is_shared=True, name="step")

Cell = tuple[tuple[str | None, int], ...]  # for each axis, a loop counter plus a constant


class Place(NamedTuple):
    memory: str  # the name of a pointer, such as "block", "shared" or "scratch"
    start: int  # in bytes
    networks: int = 1  # whose values lie side by side in each cell


def networks_in(buffer: Buffer, lanes: int) -> int:
    return 1 if buffer.is_shared else lanes


def bytes_of(buffer: Buffer, lanes: int) -> int:
    size = buffer.size * buffer.dtype.itemsize * networks_in(buffer, lanes)
    return ALIGNMENT * math.ceil(size / ALIGNMENT)


def scratch_places(nests: list[Loop], lanes: int) -> tuple[dict[Buffer, Place], int]:
    """A temporary takes over the memory of one that is no longer read, to keep the block in the cache."""
    last_read = {read.buffer: nest for nest in nests for m in nest.all_members() for read in m.reads}
    ending: dict[Loop, list[Buffer]] = defaultdict(list)
    free: dict[int, list[int]] = defaultdict(list)
    places, used = {}, 0
    for nest in nests:
        for buffer, *_ in nest.members[-1].targets:
            if buffer.name is None and buffer not in places:
                if not free[size := bytes_of(buffer, lanes)]:
                    free[size].append(used)
                    used += size
                places[buffer] = Place("scratch", free[size].pop(), networks_in(buffer, lanes))
                ending[last_read[buffer]].append(buffer)
        for buffer in ending[nest]:
            free[bytes_of(buffer, lanes)].append(places[buffer].start)
    return places, used


class Memory:
    """Loads and stores vectors whose lanes hold networks or, with an `axis`, neighbouring cells along it."""

    def __init__(
        self,
        code: Code,
        places: dict[Buffer, Place],
        step: str = "%step",
        lanes: int = 1,
        axis: int | None = None,
    ) -> None:
        self.code, self.places, self.step, self.lanes, self.axis = code, places, step, lanes, axis

    def literal(self, value: float, dtype: torch.dtype, cells: list[Cell]) -> Vec:
        return Vec(self.code, ["poison"] * len(cells), dtype, self.lanes).like(value)

    def load(self, access: Access, cells: list[Cell]) -> Vec:
        buffer = access.buffer
        if buffer.literal is not None:
            return self.literal(buffer.literal, buffer.dtype, cells)
        if buffer is STEP:
            step = self.code.value(f"insertelement <1 x i64> poison, i64 {self.step}, i32 0")
            return Vec(self.code, [step] * len(cells), torch.int64, 1).spread(self.lanes)
        stride = self._lane_stride(access)
        lanes, element = self.lanes if stride else 1, _element(buffer)
        kind, align = f"<{lanes} x {element}>", _align(buffer)

        def load(cell: Cell) -> str:
            if stride <= 1:
                return self.code.value(f"load {kind}, ptr {self._address(access, cell)}, {align}")
            vector = "poison"
            for lane in range(lanes):
                address = self._address(access._replace(offset=access.offset + lane * stride), cell)
                value = self.code.value(f"load {element}, ptr {address}, {align}")
                vector = self.code.value(f"insertelement {kind} {vector}, {element} {value}, i32 {lane}")
            return vector

        return self._loaded(buffer, list(map(load, cells)), lanes).spread(self.lanes)

    def gather(self, access: Access, cells: list[Cell], offsets: Vec, is_uniform: bool) -> Vec:
        """Loads at `offsets` further on. If they are the same in every lane, an ordinary load will do."""
        buffer, lanes, element = access.buffer, self.lanes, _element(access.buffer)
        if buffer.literal is not None:
            return self.literal(buffer.literal, buffer.dtype, cells)
        networks = self.places[buffer].networks
        stride, offsets = self._lane_stride(access), offsets * networks
        bases = offsets.with_cells([self._address(access, cell) for cell in cells])
        if is_uniform and stride <= 1:
            first = offsets.map(f"extractelement {offsets.type} {{}}, i32 0")
            addresses = bases.map(f"getelementptr {element}, ptr {{}}, i64 {{}}", first)
            loaded = addresses.map(f"load <{lanes if stride else 1} x {element}>, ptr {{}}, {_align(buffer)}")
            return self._loaded(buffer, loaded.cells, lanes if stride else 1).spread(lanes)
        own = "<" + ", ".join(f"i64 {lane * stride}" for lane in range(lanes)) + ">"
        offsets += offsets.with_cells([own] * len(cells))
        offsets = offsets.to(torch.int32 if buffer.size * networks < 2**31 else torch.int64)
        kind, mask, pointers = f"<{lanes} x {element}>", f"<{lanes} x i1>", f"<{lanes} x ptr>"
        name = f"@llvm.masked.gather.{mangled(buffer.dtype, lanes)}.v{lanes}p0"
        self.code.declarations[f"declare {kind} {name}({pointers}, i32, {mask}, {kind})"] = None
        addresses = bases.map(f"getelementptr {element}, ptr {{}}, {offsets.type} {{}}", offsets)
        call = f"call {kind} {name}({pointers} {{}}, i32 1, {mask} splat (i1 1), {kind} poison)"
        return self._loaded(buffer, addresses.map(call).cells, lanes)

    def store(self, access: Access, cells: list[Cell], value: Vec) -> None:
        kind = f"<{value.lanes} x {_element(access.buffer)}>"
        if value.dtype == torch.bool:
            value = value.map(f"zext {value.type} {{}} to {kind}")
        for cell, name in zip(cells, value.cells, strict=True):
            self.code.lines.append(
                f"store {kind} {name}, ptr {self._address(access, cell)}, {_align(access.buffer)}"
            )

    def is_uniform(self, access: Access) -> bool:
        return self.lanes == 1 or self._lane_stride(access) == 0

    def _lane_stride(self, access: Access) -> int:
        return access.strides[self.axis] if self.axis is not None else int(not access.buffer.is_shared)

    def _loaded(self, buffer: Buffer, cells: list[str], lanes: int) -> Vec:
        value = Vec(self.code, cells, buffer.dtype, lanes)
        return (
            value.map(f"trunc <{lanes} x i8> {{}} to {value.type}") if buffer.dtype == torch.bool else value
        )

    def _address(self, access: Access, cell: Cell) -> str:
        memory, start, networks = self.places[access.buffer]
        size = access.buffer.dtype.itemsize * networks
        pointer, start = f"%{memory}", start + access.offset * size
        for (counter, constant), stride in zip(cell, access.strides, strict=True):
            start += constant * stride * size
            if counter and stride:
                row = f"[{stride * size} x i8]"
                pointer = self.code.value(f"getelementptr inbounds {row}, ptr {pointer}, i64 {counter}")
        return self.code.value(f"getelementptr inbounds i8, ptr {pointer}, i64 {start}")


def _align(buffer: Buffer) -> str:
    return f"align {buffer.dtype.itemsize}"


def _element(buffer: Buffer) -> str:
    return "i8" if buffer.dtype == torch.bool else TYPES[buffer.dtype]
