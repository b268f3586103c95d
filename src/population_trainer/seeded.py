"""Modules whose initial weights are a function of the seed, so that a million networks start in one call."""

import torch
from torch import Tensor, nn

from population_trainer import randomness, varying


class Seeded(nn.Module):
    """A subclass defines `draw`, uses its seed nowhere else, and calls `reset_parameters` when built."""

    init_scale: float = 1.0

    def draw(self, seed: Tensor, scale: Tensor | float) -> dict[str, Tensor]:
        """The initial parameters by name. Use `population_trainer.randomness`, which `torch.vmap` can map."""
        raise NotImplementedError

    def reset_parameters(self, seed: int | None = None) -> None:
        """Without a seed, take one from torch's generator, as any other module would."""
        key = torch.randint(randomness.MAX_SEED, ()) if seed is None else torch.tensor(seed)
        self.load_state_dict(self.draw(key, varying.first_of(self.init_scale)), strict=False)
