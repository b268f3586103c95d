"""The backend that compiles programs and runs them on blocks of networks, a share to each thread."""

import ctypes
import math

import torch
from torch import Tensor

from gatelab.engine.graphs import Program
from gatelab.engine.llvm import emit, fusion, machine, memory, statements, tiling
from gatelab.engine.llvm.blocks import Blocks
from gatelab.engine.llvm.statements import Buffer
from gatelab.engine.threads import on_threads
from gatelab.population import Tensors

NEVER_JUDGE = 2**62
SHAREABLE = "data/", "keys/", "rates"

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
    name = "compiled"

    def __init__(
        self, programs: dict[str, Program], arrays: Tensors, interval: int, lanes: int | None = None
    ) -> None:
        self.interval, self.networks = interval, len(next(iter(arrays.values())))
        self.threads, vectors = torch.get_num_threads(), machine.host_vectors()
        used = {name for program in programs.values() for name in (*program.inputs, *program.outputs)}
        self.shapes = {
            name: values.shape[1:]
            for name, values in arrays.items()
            if name in used or not name.startswith(SHAREABLE)
        }
        self.buffers, contents = {"step": memory.STEP}, {}
        for name, shape in self.shapes.items():
            is_shared = name.startswith(SHAREABLE) and arrays[name].stride(0) == 0
            self.buffers[name] = Buffer(shape.numel(), arrays[name].dtype, is_shared, name)
            contents[self.buffers[name]] = arrays[name][0] if is_shared else arrays[name]

        nests = {}
        for name, program in programs.items():
            constants = {key: _constant(key, value) for key, value in program.constants.items()}
            contents |= {
                buffer: program.constants[key] for key, buffer in constants.items() if buffer.literal is None
            }
            nests[name] = fusion.fuse(statements.statements_of(program, self.buffers | constants))
        update = next(iter(nests.values()))
        size = max(memory.scratch_places(own, 1)[1] for own in nests.values()) + sum(
            memory.bytes_of(b, 1) for b in contents if not b.is_shared
        )
        lanes = lanes or tiling.lanes_for(update, size, math.ceil(self.networks / self.threads), vectors)

        self.memory = Blocks(contents, self.networks, lanes)
        functions = {
            name: emit.function_text(own, self.memory.places, lanes, vectors) for name, own in nests.items()
        }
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

    def read(self, prefixes: tuple[str, ...], networks: int | None = None) -> Tensors:
        count = self.networks if networks is None else min(networks, self.networks)
        shapes = {name: shape for name, shape in self.shapes.items() if name.startswith(prefixes)}
        return {
            name: self.memory.read(self.buffers[name], count).view(count, *shape)
            for name, shape in shapes.items()
        }


def _constant(name: str, value: Tensor) -> Buffer:
    cells = value.flatten()
    is_literal = len(cells) and (cells == cells[0]).all() and cells.signbit().unique().numel() == 1
    return Buffer(
        len(cells), value.dtype, is_shared=True, name=name, literal=cells[0].item() if is_literal else None
    )
