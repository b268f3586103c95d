"""The CPU's backend: it runs compiled programs on blocks of networks, a share to each thread."""

import ctypes
import itertools
import math

import torch
from torch import Tensor

from population_trainer.capture.graphs import Program, updates_among
from population_trainer.capture.sharing import CPU, count_of
from population_trainer.compiler import machine, memory, tiling
from population_trainer.compiler.blocks import Blocks
from population_trainer.compiler.code import Code
from population_trainer.compiler.emit import TileWriter
from population_trainer.compiler.fusion import Loop
from population_trainer.compiler.plan import Plan
from population_trainer.compiler.staging import with_staging
from population_trainer.core.system.threads import on_threads
from population_trainer.core.tensors import Tensors

NEVER_JUDGE = 2**62
ALWAYS_FIRST = torch.zeros(1, dtype=torch.uint8)
#: Or a vector that is spilled to the stack may lie across two pages, which can nearly double the time.
ALIGNED_STACK = f"alignstack({memory.ALIGNMENT})"

# For each block in turn, all the steps: a block stays in the cache from its first update to its last.
DRIVER = """
define void @drive(ptr %updates, ptr %variants, i64 %stride, ptr %judge, i64 %interval,
                   i64 %start, i64 %stop, ptr %first, ptr %end, i64 %size, ptr %shared, ptr %scratch) {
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
  call void %update(ptr %block, ptr %shared, ptr %scratch, i64 %step)
  %done = add i64 %step, 1
  %since = urem i64 %done, %interval
  %is_due = icmp eq i64 %since, 0
  br i1 %is_due, label %judging, label %step_done
judging:
  call void %judge(ptr %block, ptr %shared, ptr %scratch, i64 %done)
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
        functions = {name: function_text(nests, self.memory, vectors) for name, nests in plan.nests.items()}
        self.kernels = {name: machine.native(text, "program") for name, (text, _) in functions.items()}
        # The margins keep two threads' small areas off one cache line.
        scratch = max(needed for _, needed in functions.values()) + 4 * memory.ALIGNMENT
        shares = self.memory.blocks.chunk(self.threads)
        self.shares = [(share, torch.empty(scratch, dtype=torch.uint8)) for share in shares]
        self.driver = machine.native(DRIVER, "drive")
        self.drive = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 12)(self.driver.address)

    def train(self, start: int, stop: int, variants: Tensor | None = None) -> None:
        self._drive(updates_among(self.kernels), variants, "judge", self.interval, range(start, stop))

    def run(self, program: str, step: int) -> None:
        self._drive([program], None, program, NEVER_JUDGE, range(step, step + 1))

    def _drive(
        self, updates: list[str], variants: Tensor | None, judge: str, interval: int, steps: range
    ) -> None:
        addresses = torch.tensor([self.kernels[name].address for name in updates])
        choices = (ALWAYS_FIRST.data_ptr(), 0) if variants is None else (variants.data_ptr(), 1)
        work = addresses.data_ptr(), *choices, self.kernels[judge].address, interval, steps.start, steps.stop

        def drive(share: tuple[Tensor, Tensor]) -> None:
            blocks, scratch = share
            span = blocks.data_ptr(), blocks.data_ptr() + blocks.numel(), blocks.shape[1]
            self.drive(*work, *span, self.memory.shared.data_ptr(), scratch.data_ptr())

        on_threads(drive, self.shares, self.threads)


def function_text(
    nests: list[Loop], blocks: Blocks, vectors: machine.Vectors, attribute: str = ALIGNED_STACK
) -> tuple[str, int]:
    """The IR of a program, and how many bytes of scratch it needs."""
    nests = with_staging(nests) if blocks.lanes == 1 else nests
    scratch, needed = memory.scratch_places(nests, blocks.lanes)
    code, places = Code(), blocks.places | scratch
    code.attributes += f" {attribute}"
    for nest in nests:
        for segment in tiling.segments_of(nest, blocks.lanes, vectors):
            lanes = segment.width if segment.axis is not None or nest.is_shared else blocks.lanes
            writer = TileWriter(nest, memory.Memory(code, places, lanes=lanes, axis=segment.axis))
            with code.scope():
                _write_loops(writer, segment, ())
    areas = ", ".join(f"ptr noalias %{name}" for name in ("block", "shared", "scratch"))
    return code.module(f"void @program({areas}, i64 %step)"), needed


def _longest_outermost(along: list[list[tuple[str | None, int]]]) -> list[memory.Cell]:
    """LLVM holds what the inner axis reads in registers, and only the shorter one leaves room for that."""
    order = sorted(range(len(along)), key=lambda axis: -len(along[axis]))
    cells = itertools.product(*(along[axis] for axis in order))
    return [tuple(cell[order.index(axis)] for axis in range(len(along))) for cell in cells]


def _write_loops(writer: TileWriter, segment: tiling.Segment, corner: memory.Cell) -> None:
    ranges, axis, width = segment
    if len(corner) == len(ranges):
        along = [
            [(counter, start + move) for move in range(0, steps.step, width if k == axis else 1)]
            for k, ((counter, start), steps) in enumerate(zip(corner, ranges, strict=True))
        ]
        writer.write(_longest_outermost(along))
    elif len(steps := ranges[len(corner)]) == 1:
        _write_loops(writer, segment, (*corner, (None, steps.start)))
    else:
        span = steps.start, steps.stop, steps.step
        writer.code.loop(span, lambda counter: _write_loops(writer, segment, (*corner, (counter, 0))))
