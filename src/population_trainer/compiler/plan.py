"""What every target starts from: a buffer for each array, and each program as fused loop nests."""

from torch import Tensor

from population_trainer.capture.graphs import Program
from population_trainer.capture.sharing import READ_ONLY, is_shared
from population_trainer.compiler import fusion, memory, statements
from population_trainer.compiler.statements import Buffer
from population_trainer.core.tensors import Tensors


class Plan:
    def __init__(self, programs: dict[str, Program], arrays: Tensors) -> None:
        used = {name for program in programs.values() for name in (*program.inputs, *program.outputs)}
        self.shapes = {
            name: values.shape[1:]
            for name, values in arrays.items()
            if name in used or not name.startswith(READ_ONLY)
        }
        self.buffers = {
            name: Buffer(shape.numel(), arrays[name].dtype, is_shared(name, arrays[name]), name)
            for name, shape in self.shapes.items()
        }
        self.constants: dict[Buffer, Tensor] = {}
        self.nests: dict[str, list[fusion.Loop]] = {}
        for name, program in programs.items():
            constants = {key: _constant(key, value) for key, value in program.constants.items()}
            self.constants |= {b: program.constants[key] for key, b in constants.items() if b.literal is None}
            buffers = self.buffers | constants | {"step": memory.STEP}
            self.nests[name] = fusion.fuse(statements.statements_of(program, buffers))

    @property
    def has_checks(self) -> bool:
        written = (nest.members[-1].targets[0].buffer for nests in self.nests.values() for nest in nests)
        return statements.FAILED in written

    @property
    def network_bytes(self) -> int:
        """The memory that one network works in."""
        scratch = max(memory.scratch_places(nests, 1)[1] for nests in self.nests.values())
        return scratch + sum(memory.bytes_of(b, 1) for b in self.buffers.values() if not b.is_shared)


def _constant(name: str, value: Tensor) -> Buffer:
    cells = value.flatten()
    is_literal = len(cells) and (cells == cells[0]).all() and cells.signbit().unique().numel() == 1
    return Buffer(
        len(cells), value.dtype, is_shared=True, name=name, literal=cells[0].item() if is_literal else None
    )
