"""Modules whose initial weights are a function of the seed, so that a million networks start in one call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from population_trainer import randomness, varying
from population_trainer.swept import SweptOption

_DEFER: ContextVar[Callable[["Seeded", Any], None] | None] = ContextVar("defer", default=None)


class Seeded(nn.Module):
    """A subclass defines `draw`, uses its seed nowhere else, and calls `reset_parameters` when built."""

    init_scale: float = 1.0

    def draw(self, seed: Tensor, scale: Tensor | float) -> dict[str, Tensor]:
        """The initial parameters by name. Use `population_trainer.randomness`, which `torch.vmap` can map."""
        raise NotImplementedError

    def reset_parameters(self, seed: int | None = None) -> None:
        """Without a seed, take one from torch's generator, as any other module would."""
        key: Any = torch.randint(randomness.MAX_SEED, ()) if seed is None else seed
        key = key if isinstance(key, Tensor | SweptOption) else torch.tensor(key)
        if defer := _DEFER.get():
            return defer(self, key)
        self.load_state_dict(self.draw(key, varying.first_of(self.init_scale)), strict=False)


@contextmanager
def deferring(note: Callable[[Seeded, Any], None]) -> Iterator[None]:
    """Parts that are built meanwhile draw nothing, and give their keys to `note` instead."""
    token = _DEFER.set(note)
    try:
        yield
    finally:
        _DEFER.reset(token)
