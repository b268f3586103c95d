"""The CPU's backend: it runs compiled programs on blocks of networks, a share to each thread."""

import ctypes
import itertools
import math

import torch
from torch import Tensor

from population_trainer.backends.llvm import machine, memory, teams, tiling
from population_trainer.backends.llvm.blocks import Blocks
from population_trainer.backends.llvm.code import Code
from population_trainer.backends.llvm.emit import TileWriter
from population_trainer.backends.llvm.fusion import Loop
from population_trainer.backends.llvm.plan import Plan
from population_trainer.backends.llvm.staging import with_staging
from population_trainer.backends.sharing import CPU, count_of
from population_trainer.backends.threads import on_threads
from population_trainer.tensors import Tensors
from population_trainer.tracing.graphs import Program, updates_among

NEVER_JUDGE = 2**62
ALWAYS_FIRST = torch.zeros(1, dtype=torch.uint8)

# For each block in turn, all the steps: a block stays in the cache from its first update to its last.
DRIVER = """
define void @drive(ptr %updates, ptr %variants, i64 %stride, ptr %judge, i64 %interval,
                   i64 %start, i64 %stop, ptr %first, ptr %end, i64 %size, ptr %shared, ptr %scratch,
                   ptr %tickets, i64 %member, i64 %members) {
entry:
  br label %blocks
blocks:
  %block = phi ptr [%first, %entry], [%next_block, %block_done]
  br label %steps
steps:
  %step = phi i64 [%start, %blocks], [%done, %step_done]
  %passed = sub i64 %step, %start
  %offset = mul i64 %passed, %stride
  %at = getelementptr i8, ptr %variants, i64 %offset
  %byte = load i8, ptr %at
  %variant = zext i8 %byte to i64
  %entry_of = getelementptr ptr, ptr %updates, i64 %variant
  %update = load ptr, ptr %entry_of
  call void %update(ptr %block, ptr %shared, ptr %scratch, i64 %step, ptr %tickets, i64 %member, i64 %members)
  %done = add i64 %step, 1
  %since = urem i64 %done, %interval
  %is_due = icmp eq i64 %since, 0
  br i1 %is_due, label %judging, label %step_done
judging:
  call void %judge(ptr %block, ptr %shared, ptr %scratch, i64 %done, ptr %tickets, i64 %member, i64 %members)
  br label %step_done
step_done:
  %more_steps = icmp slt i64 %done, %stop
  br i1 %more_steps, label %steps, label %block_done
block_done:
  %next_block = getelementptr i8, ptr %block, i64 %size
  %more_blocks = icmp ult ptr %next_block, %end
  br i1 %more_blocks, label %blocks, label %exit
exit:
  ret void
}
"""


class Compiled:
    name, device = "compiled", CPU

    def __init__(
        self, programs: dict[str, Program], arrays: Tensors, interval: int, lanes: int | None = None
    ) -> None:
        self.interval, self.threads, vectors = interval, torch.get_num_threads(), machine.host_vectors()
        plan = Plan(programs, arrays)
        update, each_thread = next(iter(plan.nests.values())), math.ceil(count_of(arrays) / self.threads)
        self.memory = Blocks(
            plan, arrays, lanes or tiling.lanes_for(update, plan.network_bytes, each_thread, vectors)
        )
        self.read, self.write = self.memory.read, self.memory.write
        shares = self.memory.blocks.chunk(self.threads)
        team = teams.size_for(update, self.memory.lanes, self.threads // len(shares))
        self.pacer = teams.Pacer(team) if team > 1 else None
        functions = {
            name: _function_text(n, self.memory, vectors, team > 1) for name, n in plan.nests.items()
        }
        self.kernels = {name: machine.native(text, "program") for name, (text, _) in functions.items()}
        # The margins keep two threads' small areas off one cache line.
        scratch = max(needed for _, needed in functions.values()) + 4 * memory.ALIGNMENT
        self.shares = [
            (share, torch.empty(scratch, dtype=torch.uint8), torch.zeros(memory.ALIGNMENT, dtype=torch.int64))
            for share in shares
        ]
        self.driver = machine.native(DRIVER, "drive")
        self.drive = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 15)(self.driver.address)

    def train(self, start: int, stop: int, variants: Tensor | None = None) -> None:
        def turn(first: int, last: int, team: int = 1) -> None:
            own = None if variants is None else variants[first - start :]
            self._drive(updates_among(self.kernels), own, "judge", team, self.interval, first, last)

        self.pacer.run(start, stop, turn) if self.pacer else turn(start, stop)

    def run(self, program: str, step: int) -> None:
        self._drive(
            [program], None, program, self.pacer.size if self.pacer else 1, NEVER_JUDGE, step, step + 1
        )

    def _drive(self, updates: list[str], variants: Tensor | None, judge: str, team: int, *steps: int) -> None:
        """`steps` are the interval, the start and the stop."""
        addresses = torch.tensor([self.kernels[name].address for name in updates])
        choices = (ALWAYS_FIRST.data_ptr(), 0) if variants is None else (variants.data_ptr(), 1)
        work = addresses.data_ptr(), *choices, self.kernels[judge].address, *steps

        def drive(place: tuple[tuple[Tensor, Tensor, Tensor], int]) -> None:
            (blocks, scratch, tickets), member = place
            span = blocks.data_ptr(), blocks.data_ptr() + blocks.numel(), blocks.shape[1]
            areas = self.memory.shared.data_ptr(), scratch.data_ptr(), tickets.data_ptr()
            self.drive(*work, *span, *areas, member, team)

        for *_, tickets in self.shares if self.pacer else ():
            tickets.zero_()
        on_threads(drive, itertools.product(self.shares, range(team)), self.threads)


def _function_text(
    nests: list[Loop], blocks: Blocks, vectors: machine.Vectors, is_for_team: bool = False
) -> tuple[str, int]:
    """The IR of a program, and how many bytes of scratch it needs."""
    nests = with_staging(nests) if blocks.lanes == 1 else nests
    scratch, needed = memory.scratch_places(nests, blocks.lanes)
    code, places = Code(), blocks.places | scratch
    # Or a vector that is spilled to the stack may lie across two pages, which can nearly double the time.
    code.attributes += f" alignstack({memory.ALIGNMENT})"
    # A nest that is too small to divide is left to the first member, and a run of those needs no meeting.
    is_divided = [is_for_team and tiling.work_of(nest) * blocks.lanes >= teams.NEST_WORK for nest in nests]
    for place, nest in enumerate(nests):
        for segment in tiling.segments_of(nest, blocks.lanes, vectors):
            lanes = segment.width if segment.axis is not None or nest.is_shared else blocks.lanes
            writer = TileWriter(nest, memory.Memory(code, places, lanes=lanes, axis=segment.axis))
            axis = _axis_to_divide(segment) if is_divided[place] else None
            is_alone = is_for_team and axis is None
            with code.only_if(code.value("icmp eq i64 %member, 0")) if is_alone else code.scope():
                _write_loops(writer, segment, (), axis)
        if is_for_team and (any(is_divided[place : place + 2]) or place + 1 == len(nests)):
            code.declarations[teams.MEETING] = None
            code.lines.append("call void @meet(ptr %tickets, i64 %members)")
    pointer = "ptr" if is_for_team else "ptr noalias"  # a team's other members write there too
    areas = ", ".join(f"{pointer} %{name}" for name in ("block", "shared", "scratch"))
    return code.module(f"void @program({areas}, i64 %step, ptr %tickets, i64 %member, i64 %members)"), needed


def _longest_outermost(along: list[list[tuple[str | None, int]]]) -> list[memory.Cell]:
    """LLVM holds what the inner axis reads in registers, and only the shorter one leaves room for that."""
    order = sorted(range(len(along)), key=lambda axis: -len(along[axis]))
    cells = itertools.product(*(along[axis] for axis in order))
    return [tuple(cell[order.index(axis)] for axis in range(len(along))) for cell in cells]


def _axis_to_divide(segment: tiling.Segment) -> int | None:
    """The outermost with enough tiles to divide evenly, or else the one with the most."""
    counts = [min(len(steps), teams.LARGEST_TEAM) for steps in segment.ranges]
    return counts.index(max(counts)) if max(counts, default=1) > 1 else None


def _write_loops(
    writer: TileWriter, segment: tiling.Segment, corner: memory.Cell, divided: int | None
) -> None:
    (ranges, axis, width), code = segment, writer.code
    if len(corner) == len(ranges):
        along = [
            [(counter, start + move) for move in range(0, steps.step, width if k == axis else 1)]
            for k, ((counter, start), steps) in enumerate(zip(corner, ranges, strict=True))
        ]
        return writer.write(_longest_outermost(along))
    steps = ranges[len(corner)]

    def inside(counter: str) -> None:
        _write_loops(writer, segment, (*corner, (counter, 0)), divided)

    def start_for(member: str) -> str:
        tiles = code.value(f"udiv i64 {code.value(f'mul i64 {member}, {len(steps)}')}, %members")
        return code.value(f"add i64 {code.value(f'mul i64 {tiles}, {steps.step}')}, {steps.start}")

    if len(steps) == 1:
        _write_loops(writer, segment, (*corner, (None, steps.start)), divided)
    elif len(corner) == divided:
        start, stop = start_for("%member"), start_for(code.value("add i64 %member, 1"))
        with code.only_if(code.value(f"icmp ult i64 {start}, {stop}")):
            code.loop((start, stop, steps.step), inside)
    else:
        code.loop((steps.start, steps.stop, steps.step), inside)
