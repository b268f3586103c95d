"""The backend that lays networks out in blocks of lanes and runs compiled programs on them."""

import ctypes
import itertools
import math

import torch
from torch import Tensor

from gatelab.engine.graphs import Program
from gatelab.engine.llvm import emit, fusion, machine, statements
from gatelab.engine.llvm.emit import Place
from gatelab.engine.llvm.statements import Buffer
from gatelab.engine.llvm.vectors import TYPES
from gatelab.engine.muting import Unsupported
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
    """A block holds each cell of each array as one vector, with a lane for each of its networks."""

    name = "compiled"

    def __init__(
        self, programs: dict[str, Program], arrays: Tensors, interval: int, lanes: int | None = None
    ) -> None:
        self.interval, self.networks = interval, len(next(iter(arrays.values())))
        self.threads, vectors = torch.get_num_threads(), machine.host_vectors()
        self.lanes = lanes or min(
            vectors.lanes, 2 ** math.ceil(math.log2(math.ceil(self.networks / self.threads)))
        )
        written = {name for program in programs.values() for name in program.outputs}
        used = written.union(*(program.inputs for program in programs.values()))
        self.buffers, self.shapes = {"step": emit.STEP}, {}
        self.places: dict[Buffer, Place] = {}
        self.sizes = {"block": 0, "shared": 0}
        contents: dict[Buffer, Tensor] = {}
        for name, values in arrays.items():
            if name in used or name.startswith(("weights/", "progress/")):
                is_shared = name.startswith(("data/", "keys/", "rates")) and values.stride(0) == 0
                self.buffers[name], self.shapes[name] = (
                    self._place(name, values[0], is_shared),
                    values.shape[1:],
                )
                contents[self.buffers[name]] = values[0] if is_shared else values

        self.kernels, scratch = {}, 0
        registers = vectors.registers * vectors.lanes // max(self.lanes, vectors.lanes)
        for name, program in programs.items():
            constants = {key: self._constant(key, value) for key, value in program.constants.items()}
            contents |= {
                buffer: program.constants[key] for key, buffer in constants.items() if buffer in self.places
            }
            nests = fusion.fuse(statements.statements_of(program, self.buffers | constants))
            text, needed = emit.function_text(nests, self.places, self.lanes, registers)
            self.kernels[name], scratch = machine.native(text, "program"), max(scratch, needed)

        self.blocks = torch.empty(
            math.ceil(self.networks / self.lanes), self.sizes["block"], dtype=torch.uint8
        )
        self.shared = torch.empty(self.sizes["shared"], dtype=torch.uint8)
        for buffer, values in contents.items():
            self._fill(buffer, values)
        self.shares = [
            (share, torch.empty(scratch + 256, dtype=torch.uint8))
            for share in self.blocks.chunk(self.threads)
        ]
        self.driver = machine.native(DRIVER, "drive")
        self.drive = ctypes.CFUNCTYPE(None, *itertools.repeat(ctypes.c_int64, 10))(self.driver.address)

    def _place(self, name: str, example: Tensor, is_shared: bool) -> Buffer:
        if example.dtype not in TYPES:
            raise Unsupported(f"the compiler has no {example.dtype}")
        buffer, memory = (
            Buffer(example.numel(), example.dtype, is_shared, name),
            "shared" if is_shared else "block",
        )
        self.places[buffer] = Place(memory, self.sizes[memory])
        self.sizes[memory] += emit.bytes_of(buffer, self.lanes)
        return buffer

    def _constant(self, name: str, value: Tensor) -> Buffer:
        cells = value.flatten()
        if value.dtype in TYPES and len(cells) and (cells == cells[0]).all():
            return Buffer(len(cells), value.dtype, is_shared=True, name=name, literal=cells[0].item())
        return self._place(name, value, is_shared=True)

    def _cells(self, buffer: Buffer) -> Tensor:
        """A view of the buffer's memory: [cells] if it is shared, or else [blocks, lanes, cells]."""
        start = self.places[buffer].start
        stop = start + buffer.size * buffer.dtype.itemsize * (1 if buffer.is_shared else self.lanes)
        if buffer.is_shared:
            return self.shared[start:stop].view(buffer.dtype)
        return self.blocks[:, start:stop].view(buffer.dtype).unflatten(1, (buffer.size, self.lanes)).mT

    def _fill(self, buffer: Buffer, values: Tensor) -> None:
        cells = self._cells(buffer)
        if not buffer.is_shared:  # the lanes left over repeat the last network
            values = values[torch.arange(len(self.blocks) * self.lanes).clamp(max=self.networks - 1)]
        cells.copy_(values.reshape(cells.shape))

    def train(self, start: int, stop: int) -> None:
        self._drive("update", "judge", self.interval, start, stop)

    def run(self, program: str, step: int) -> None:
        self._drive(program, program, NEVER_JUDGE, step, step + 1)

    def _drive(self, update: str, judge: str, interval: int, start: int, stop: int) -> None:
        work = self.kernels[update].address, self.kernels[judge].address, interval, start, stop

        def drive(share: tuple[Tensor, Tensor]) -> None:
            blocks, scratch = share
            memory = blocks.data_ptr(), blocks.data_ptr() + blocks.numel(), blocks.shape[1]
            self.drive(*work, *memory, self.shared.data_ptr(), scratch.data_ptr())

        on_threads(drive, self.shares, self.threads)

    def read(self, prefixes: tuple[str, ...], networks: int | None = None) -> Tensors:
        count = self.networks if networks is None else min(networks, self.networks)
        blocks = math.ceil(count / self.lanes)
        return {
            name: self._cells(self.buffers[name])[:blocks]
            .reshape(blocks * self.lanes, *shape)[:count]
            .clone(memory_format=torch.contiguous_format)
            for name, shape in self.shapes.items()
            if name.startswith(prefixes)
        }
