"""Modules whose initial weights are a function of the seed, so that a million networks start in one call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from population_trainer.core import randomness
from population_trainer.core.grid import varying
from population_trainer.core.grid.swept import SweptOption

#: From a seed and a scale to tensors by name, in ops that `torch.vmap` can map.
Drawing = Callable[[Tensor, Tensor | float], dict[str, Tensor]]


class Filling(NamedTuple):
    part: nn.Module
    draw: Drawing
    key: Any
    scale: Any


_DEFER: ContextVar[Callable[[Filling], None] | None] = ContextVar("defer", default=None)


class Seeded(nn.Module):
    """A subclass defines `draw`, uses its seed nowhere else, and calls `reset_parameters` when built."""

    init_scale: float = 1.0

    def draw(self, seed: Tensor, scale: Tensor | float) -> dict[str, Tensor]:
        """The initial parameters by name. Draw with `core.randomness`, which `torch.vmap` can map."""
        raise NotImplementedError

    def reset_parameters(self, seed: int | None = None) -> None:
        """Without a seed, take one from torch's generator, as any other module would."""
        fill(
            self, self.draw, torch.randint(randomness.MAX_SEED, ()) if seed is None else seed, self.init_scale
        )


def fill(part: nn.Module, draw: Drawing, seed: Any, scale: float = 1.0) -> None:
    """Sets some of the parameters and buffers of `part` to what `draw` gives."""
    key: Any = seed if isinstance(seed, Tensor | SweptOption) else torch.tensor(seed)
    if defer := _DEFER.get():
        defer(Filling(part, draw, key, scale))
    else:
        part.load_state_dict(draw(key, varying.first_of(scale)), strict=False)


@contextmanager
def deferring(note: Callable[[Filling], None]) -> Iterator[None]:
    """Meanwhile `fill` only tells `note` what it was asked for."""
    token = _DEFER.set(note)
    try:
        yield
    finally:
        _DEFER.reset(token)
