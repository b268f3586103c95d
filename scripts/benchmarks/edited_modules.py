"""The first things that a researcher adds to the module, as the benchmark times them."""

from typing import Any

import torch
from torch import Tensor

from gatelab.module import GateModule
from gatelab.sampling import Batch


class Penalised(GateModule):
    """A weight penalty that grows over the first 1,000 updates."""

    def __init__(self, *parts: Any, penalty: float = 0.001) -> None:
        super().__init__(*parts)
        self.penalty = penalty

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        size = sum(parameter.square().sum() for parameter in self.parameters())
        return (
            super().training_step(batch, batch_idx) + min(1.0, self.global_step / 1000) * size * self.penalty
        )


class NoisyGradients(GateModule):
    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for parameter in self.parameters():
            parameter.grad += 0.01 * torch.randn_like(parameter)
