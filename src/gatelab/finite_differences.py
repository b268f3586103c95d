"""Gradients from nudging each parameter up and down, in place of backpropagation."""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from gatelab.objectives import Objective
from gatelab.sampling import Batch
from population_trainer.core.errors import InputError, number

MAX_PARAMETERS = 5000


class FiniteDifferences:
    def __init__(self, step: float = 1e-4) -> None:
        self.step = number("gradients.step", step, 1e-12)

    def __call__(self, loss: Tensor, head: nn.Module, objective: Objective, batch: Batch) -> Tensor:
        """The same loss, but its backward pass delivers the central differences."""
        parameters = {name: p for name, p in head.named_parameters() if p.requires_grad}
        flat = torch.cat([p.flatten() for p in parameters.values()])
        if len(flat) > MAX_PARAMETERS:
            raise InputError(
                f"gradients=finite_difference: this head has {len(flat):,} parameters and the limit is "
                f"{MAX_PARAMETERS:,}; use gradients=backprop."
            )
        # Everything is float64: the difference of two float32 losses is mostly rounding.
        x, y, w = (tensor.double() for tensor in batch)
        nudges = self.step * torch.eye(len(flat), dtype=torch.float64, device=flat.device)
        points = flat.detach().double() + torch.cat([nudges, -nudges])  # [2 * parameters, parameters]

        def loss_at(point: Tensor) -> Tensor:
            state = {}
            for name, value in (*head.named_parameters(), *head.named_buffers()):
                # A copy for each point, since a head may write to its buffers as it runs.
                dtype = torch.float64 if value.is_floating_point() else value.dtype
                state[name] = value.detach() + point.new_zeros((), dtype=dtype)
                state[name] = state[name].to(dtype)
            pieces = point.split([p.numel() for p in parameters.values()])
            state |= {
                name: piece.view(p.shape) for (name, p), piece in zip(parameters.items(), pieces, strict=True)
            }
            return objective.loss(functional_call(head, state, x), y, w)

        try:
            losses = torch.vmap(loss_at, randomness="same")(points)
        except RuntimeError:  # a head that branches on its values cannot be vectorised
            losses = torch.stack([loss_at(point) for point in points])
        above, below = losses.chunk(2)
        slopes = ((above - below) / (2 * self.step)).to(flat.dtype)
        return loss.detach() + (slopes * (flat - flat.detach())).sum()
