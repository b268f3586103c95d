"""What runs a trace's programs on all its networks."""

from typing import Protocol

import torch
from torch import Tensor

from population_trainer.core.tensors import Tensors


class Backend(Protocol):
    name: str
    device: torch.device

    def train(self, start: int, stop: int, variants: Tensor | None = None) -> None:
        """Run an update for each step in range(start, stop), and "judge" after those that it is due.

        `variants` has each step's place among the update programs, if there are several.
        """

    def run(self, program: str, step: int) -> None: ...

    def read(self, prefixes: tuple[str, ...], networks: list[int] | None = None) -> Tensors:
        """Copies of the arrays whose names start so, for some `networks` in order or for all, on `device`."""

    def write(self, arrays: Tensors) -> None:
        """Replaces some arrays. One that all networks shared must still be the same for all."""
