"""The first things that a researcher adds to the module, as the benchmark times them."""

from typing import Any

import torch
from lightning import Callback
from lightning.pytorch.callbacks import EMAWeightAveraging
from torch import Tensor, nn
from torch.nn.functional import softplus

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


class SharpnessAware(GateModule):
    """Each update uses the gradient at a nearby point where the loss is highest."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.automatic_optimization = False

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        optimizer, parameters = self.optimizers(), list(self.parameters())
        gradients = torch.autograd.grad(self.objective.loss(self.head(batch.x), *batch[1:]), parameters)
        scale = 0.05 / (sum(gradient.square().sum() for gradient in gradients).sqrt() + 1e-12)
        self._move([scale * gradient for gradient in gradients])
        optimizer.zero_grad()
        self.manual_backward(self.objective.loss(self.head(batch.x), *batch[1:]))
        self._move([-scale * gradient for gradient in gradients])
        optimizer.step()

    @torch.no_grad()
    def _move(self, steps: list[Tensor]) -> None:
        for parameter, step in zip(self.parameters(), steps, strict=True):
            parameter += step


class Averaged(GateModule):
    def configure_callbacks(self) -> Callback:
        return EMAWeightAveraging(decay=0.99)


class Adversarial(GateModule):
    """The head turns noise into numbers, which a critic of 1-10-5-1 tells from the targets."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.automatic_optimization = False
        self.critic = nn.Sequential(
            nn.Linear(1, 10), nn.Sigmoid(), nn.Linear(10, 5), nn.Sigmoid(), nn.Linear(5, 1)
        )

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        of_head, of_critic = self.optimizers()
        fake = self.head(torch.randn_like(batch.x))
        of_critic.zero_grad()
        self.manual_backward((softplus(-self.critic(batch.y)) + softplus(self.critic(fake.detach()))).mean())
        of_critic.step()
        of_head.zero_grad()
        self.manual_backward(softplus(-self.critic(fake)).mean())
        of_head.step()

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.optimizer(self.head.parameters()), self.optimizer(self.critic.parameters())]
