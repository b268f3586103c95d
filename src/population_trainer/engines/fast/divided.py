"""Several GPUs as one backend. Networks do not depend on each other, so each GPU takes some of them."""

from collections.abc import Callable, Sequence

import torch

from population_trainer.capture.sharing import count_of
from population_trainer.core.system.threads import on_threads
from population_trainer.core.tensors import Tensors
from population_trainer.engines.fast.backend import Backend


class Divided:
    def __init__(
        self,
        make: Callable[[Tensors, torch.device], Backend],
        arrays: Tensors,
        devices: Sequence[torch.device],
    ) -> None:
        self.each = -(-count_of(arrays) // len(devices))
        self.parts = [
            make({name: values[first : first + self.each] for name, values in arrays.items()}, device)
            for first, device in zip(range(0, count_of(arrays), self.each), devices, strict=False)
        ]
        self.name, self.device = self.parts[0].name, self.parts[0].device

    def train(self, start: int, stop: int, variants: torch.Tensor | None = None) -> None:
        on_threads(lambda part: part.train(start, stop, variants), self.parts, len(self.parts))

    def run(self, program: str, step: int) -> None:
        on_threads(lambda part: part.run(program, step), self.parts, len(self.parts))

    def seconds_per_update(self) -> float:
        return self.parts[0].seconds_per_update()  # type: ignore[attr-defined]

    def write(self, arrays: Tensors) -> None:
        for place, part in enumerate(self.parts):
            part.write({name: values[place * self.each :][: self.each] for name, values in arrays.items()})

    def read(self, prefixes: tuple[str, ...], networks: list[int] | None = None) -> Tensors:
        pieces = []
        for place, part in enumerate(self.parts):
            own = networks and [k % self.each for k in networks if k // self.each == place]
            pieces += [part.read(prefixes, own)] if networks is None or own else []
        return {name: torch.cat([piece[name].to(self.device) for piece in pieces]) for name in pieces[0]}
