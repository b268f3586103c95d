"""The memory that compiled programs work on."""

import math

import torch
from torch import Tensor

from gatelab.engine.llvm.memory import Place, bytes_of
from gatelab.engine.llvm.statements import Buffer


class Blocks:
    """A block holds each cell of each array as one vector, with a lane for each of its networks."""

    def __init__(self, contents: dict[Buffer, Tensor], networks: int, lanes: int) -> None:
        self.networks, self.lanes = networks, lanes
        self.places: dict[Buffer, Place] = {}
        sizes = {"block": 0, "shared": 0}
        for buffer in contents:
            memory = "shared" if buffer.is_shared else "block"
            self.places[buffer] = Place(memory, sizes[memory])
            sizes[memory] += bytes_of(buffer, lanes)
        self.blocks = torch.empty(math.ceil(networks / lanes), sizes["block"], dtype=torch.uint8)
        self.shared = torch.empty(sizes["shared"], dtype=torch.uint8)
        members = torch.arange(len(self.blocks) * lanes).clamp(
            max=networks - 1
        )  # spare lanes repeat the last
        self.cells = {buffer: self._view_of(buffer) for buffer in contents}
        for buffer, values in contents.items():
            cells = self.cells[buffer]
            cells.copy_((values if buffer.is_shared else values[members]).reshape(cells.shape))

    def _view_of(self, buffer: Buffer) -> Tensor:
        """A view of the buffer's memory: [cells] if it is shared, or else [blocks, lanes, cells]."""
        start = self.places[buffer].start
        stop = start + buffer.size * buffer.dtype.itemsize * (1 if buffer.is_shared else self.lanes)
        if buffer.is_shared:
            return self.shared[start:stop].view(buffer.dtype)
        return self.blocks[:, start:stop].view(buffer.dtype).unflatten(1, (buffer.size, self.lanes)).mT

    def read(self, buffer: Buffer, networks: int) -> Tensor:
        """A copy of the first networks' cells [networks, cells]."""
        cells = self.cells[buffer][: math.ceil(networks / self.lanes)].flatten(0, 1)
        return cells[:networks].clone(memory_format=torch.contiguous_format)
