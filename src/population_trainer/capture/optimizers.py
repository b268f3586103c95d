"""Lets a real `torch.optim` optimiser be traced, with a rate that is a tensor of its own per network."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch import Tensor
from torch.optim import Optimizer

from population_trainer.core import lightning_internals, torch_internals
from population_trainer.core.draws import SeededRandomOps
from population_trainer.core.errors import Unsupported
from population_trainer.core.grid import varying
from population_trainer.core.loop import handover
from population_trainer.core.tensors import Tensors


def optimizer_of(module: LightningModule) -> tuple[Optimizer, list[LRSchedulerConfig]]:
    """Set to its plain implementation: the others compute the same, with ops that exist for speed alone."""
    optimizers, configs = lightning_internals.configured(module)
    if len(optimizers) != 1:
        raise Unsupported(f"configure_optimizers gives {len(optimizers)} optimisers; use parameter groups")
    for group in optimizers[0].param_groups:
        group.update({name: False for name in ("fused", "capturable", "foreach") if group.get(name)})
    return optimizers[0], configs


def options_of(optimizer: Optimizer) -> SimpleNamespace:
    """All that an optimiser holds, but for its parameters and their state."""
    groups = [{k: v for k, v in group.items() if k != "params"} for group in optimizer.param_groups]
    skipped = "state", "_opt_called", "step"  # a scheduler adds the last two
    own = {name: value for name, value in vars(optimizer).items() if name not in skipped}
    return SimpleNamespace(**own | {"param_groups": groups, "type": type(optimizer)})


@dataclass
class OptimizerState:
    """What an optimiser remembers between updates."""

    trained: set[str]  # the parameters that get a gradient
    zeros: Tensors
    counts: Tensors  # slots that only count updates, and so need no storage
    start_from_zero: bool  # if not, the first update needs a program of its own


def slots_for(module: LightningModule, trained: set[str]) -> OptimizerState:
    """Found by letting the optimiser step on made-up gradients. This changes the module's weights."""

    def step(optimizer: Optimizer) -> dict[str, Any]:
        generator = torch.Generator().manual_seed(0)
        for name, parameter in module.named_parameters():
            parameter.detach().normal_(generator=generator)
            parameter.grad = (
                torch.empty_like(parameter).normal_(generator=generator) if name in trained else None
            )
        with SeededRandomOps(torch.tensor(0), torch.tensor(0)):
            optimizer.step(lambda: 0.0)
        state = handover.slots_of(module, optimizer) | dict(module.named_parameters())
        return {
            name: value.detach().clone() if isinstance(value, Tensor) else value
            for name, value in state.items()
        }

    fresh, zeroed = optimizer_of(module)[0], optimizer_of(module)[0]
    for group in fresh.param_groups + zeroed.param_groups:
        group.update(
            torch_internals.tree_map(varying.first_of, {key: group[key] for key in group if key != "params"})
        )
        group["lr"] = 0.1  # the answer must not depend on which network comes first
    first, second = step(fresh), step(fresh)
    slots = {name: value for name, value in first.items() if "/" in name}
    if odd := [name for name, value in slots.items() if not isinstance(value, Tensor)]:
        raise Unsupported(f"the optimiser keeps a Python value ({odd[0]})")
    zeros = {name: torch.zeros_like(value) for name, value in slots.items()}
    handover.set_slots(module, zeroed, zeros)
    from_zero = step(zeroed)
    counts = [name for name in slots if name.endswith("/step") and (first[name], second[name]) == (1, 2)]
    return OptimizerState(
        trained=trained,
        zeros={name: value for name, value in zeros.items() if name not in counts},
        counts={name: zeros[name] for name in counts},
        start_from_zero=all(torch.equal(value, from_zero[name]) for name, value in first.items()),
    )
