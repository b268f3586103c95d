"""The memory that compiled programs work on."""

import math

import torch
from torch import Tensor

from population_trainer.capture.sharing import CPU, count_of
from population_trainer.compiler.memory import Place, bytes_of, networks_in
from population_trainer.compiler.plan import Plan
from population_trainer.compiler.statements import FAILED, Buffer
from population_trainer.core.errors import Unsupported
from population_trainer.core.tensors import Tensors
from population_trainer.core.value_checks import FAILURE


class Blocks:
    """A block holds each cell of each array as one vector, with a lane for each of its networks."""

    def __init__(self, plan: Plan, arrays: Tensors, lanes: int, device: torch.device = CPU) -> None:
        self.plan, self.networks, self.lanes = plan, count_of(arrays), lanes
        contents = plan.constants | {
            buffer: arrays[name][0] if buffer.is_shared else arrays[name]
            for name, buffer in plan.buffers.items()
        }
        if plan.has_checks:
            contents[FAILED] = torch.zeros(self.networks, dtype=torch.bool)
        self.places: dict[Buffer, Place] = {}
        sizes = {"block": 0, "shared": 0}
        for buffer in contents:
            memory = "shared" if buffer.is_shared else "block"
            self.places[buffer] = Place(memory, sizes[memory], networks_in(buffer, lanes))
            sizes[memory] += bytes_of(buffer, lanes)
        count, self.block_bytes = math.ceil(self.networks / lanes), sizes["block"]
        self.blocks = torch.empty(count, self.block_bytes, dtype=torch.uint8, device=device)
        self.shared = torch.empty(sizes["shared"], dtype=torch.uint8, device=device)
        # Spare lanes repeat the last network.
        self.members = torch.arange(count * lanes, device=device).clamp(max=self.networks - 1)
        self.cells = {buffer: self._view_of(buffer) for buffer in contents}
        for buffer, values in contents.items():
            self._fill(buffer, values)

    def _fill(self, buffer: Buffer, values: Tensor) -> None:
        cells, values = self.cells[buffer], values.to(self.blocks.device)
        is_whole = buffer.is_shared or len(self.members) == self.networks
        cells.copy_((values if is_whole else values[self.members]).reshape(cells.shape))

    def write(self, arrays: Tensors) -> None:
        for name in arrays.keys() & self.plan.buffers.keys():
            buffer = self.plan.buffers[name]
            self._fill(buffer, arrays[name][0] if buffer.is_shared else arrays[name])

    def _view_of(self, buffer: Buffer) -> Tensor:
        """A view of the buffer's memory: [cells] if it is shared, or else [blocks, lanes, cells]."""
        _, start, networks = self.places[buffer]
        stop = start + buffer.size * buffer.dtype.itemsize * networks
        if buffer.is_shared:
            return self.shared[start:stop].view(buffer.dtype)
        return self.blocks[:, start:stop].view(buffer.dtype).unflatten(1, (buffer.size, self.lanes)).mT

    def read(self, prefixes: tuple[str, ...], networks: list[int] | None = None) -> Tensors:
        """Nothing is given out after a failed check. Eager then raises PyTorch's own error."""
        if FAILED in self.cells and self.cells[FAILED].flatten()[: self.networks].any():
            raise Unsupported(FAILURE)
        return self.read_unchecked(prefixes, networks)

    def read_unchecked(self, prefixes: tuple[str, ...], networks: list[int] | None = None) -> Tensors:
        names = [name for name in self.plan.shapes if name.startswith(prefixes)]
        cells = [self.cells[self.plan.buffers[name]] for name in names]
        if networks is None:
            whole = (values.clone(memory_format=torch.contiguous_format) for values in cells)
            copies = [values.flatten(0, 1)[: self.networks] for values in whole]
        else:
            blocks, lanes = torch.tensor([divmod(network, self.lanes) for network in networks]).T
            copies = [values[blocks, lanes].contiguous() for values in cells]
        return {
            name: values.view(len(values), *self.plan.shapes[name])
            for name, values in zip(names, copies, strict=True)
        }
