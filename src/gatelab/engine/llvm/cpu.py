"""The CPU's backend: it runs compiled programs on blocks of networks, a share to each thread."""

import ctypes
import itertools
import math

import torch
from torch import Tensor

from gatelab.engine.graphs import Program
from gatelab.engine.llvm import machine, memory, tiling
from gatelab.engine.llvm.blocks import Blocks
from gatelab.engine.llvm.code import Code
from gatelab.engine.llvm.emit import TileWriter
from gatelab.engine.llvm.fusion import Loop
from gatelab.engine.llvm.plan import Plan
from gatelab.engine.sharing import CPU, count_of
from gatelab.engine.threads import on_threads
from gatelab.population import Tensors

NEVER_JUDGE = 2**62

# For each block in turn, all the steps: a block stays in the cache from its first update to its last.
DRIVER = """
define void @drive(ptr %update, ptr %judge, i64 %interval, i64 %start, i64 %stop,
                   ptr %first, ptr %end, i64 %size, ptr %shared, ptr %scratch) {
entry:
  br label %blocks
blocks:
  %block = phi ptr [%first, %entry], [%next_block, %block_done]
  br label %steps
steps:
  %step = phi i64 [%start, %blocks], [%done, %step_done]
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
        self.read = self.memory.read
        functions = {name: _function_text(nests, self.memory, vectors) for name, nests in plan.nests.items()}
        self.kernels = {name: machine.native(text, "program") for name, (text, _) in functions.items()}
        # The margin keeps two threads' small scratch areas off one cache line.
        scratch = max(needed for _, needed in functions.values()) + 4 * memory.ALIGNMENT
        self.shares = [
            (share, torch.empty(scratch, dtype=torch.uint8))
            for share in self.memory.blocks.chunk(self.threads)
        ]
        self.driver = machine.native(DRIVER, "drive")
        self.drive = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 10)(self.driver.address)

    def train(self, start: int, stop: int) -> None:
        self._drive("update", "judge", self.interval, start, stop)

    def run(self, program: str, step: int) -> None:
        self._drive(program, program, NEVER_JUDGE, step, step + 1)

    def _drive(self, update: str, judge: str, interval: int, start: int, stop: int) -> None:
        work = self.kernels[update].address, self.kernels[judge].address, interval, start, stop

        def drive(share: tuple[Tensor, Tensor]) -> None:
            blocks, scratch = share
            span = blocks.data_ptr(), blocks.data_ptr() + blocks.numel(), blocks.shape[1]
            self.drive(*work, *span, self.memory.shared.data_ptr(), scratch.data_ptr())

        on_threads(drive, self.shares, self.threads)


def _function_text(nests: list[Loop], blocks: Blocks, vectors: machine.Vectors) -> tuple[str, int]:
    """The IR of `program(block, shared, scratch, step)`, and how many bytes of scratch it needs."""
    scratch, needed = memory.scratch_places(nests, blocks.lanes)
    code, places = Code(), blocks.places | scratch
    for nest in nests:
        for segment in tiling.segments_of(nest, blocks.lanes, vectors):
            lanes = segment.width if segment.axis is not None or nest.is_shared else blocks.lanes
            with code.scope():
                _write_loops(
                    TileWriter(nest, memory.Memory(code, places, lanes=lanes, axis=segment.axis)), segment, ()
                )
    pointers = ", ".join(f"ptr noalias %{name}" for name in ("block", "shared", "scratch"))
    return code.module(f"void @program({pointers}, i64 %step)"), needed


def _write_loops(writer: TileWriter, segment: tiling.Segment, corner: memory.Cell) -> None:
    ranges, axis, width = segment
    if len(corner) == len(ranges):
        along = [
            [(counter, start + move) for move in range(0, steps.step, width if k == axis else 1)]
            for k, ((counter, start), steps) in enumerate(zip(corner, ranges, strict=True))
        ]
        writer.write(list(itertools.product(*along)))
    elif len(steps := ranges[len(corner)]) == 1:
        _write_loops(writer, segment, (*corner, (None, steps.start)))
    else:
        span = steps.start, steps.stop, steps.step
        writer.code.loop(span, lambda counter: _write_loops(writer, segment, (*corner, (counter, 0))))
