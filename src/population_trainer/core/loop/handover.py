"""Moves one network between a population's tensors and the live objects of a Lightning fit."""

from typing import Any

import torch
from lightning import Trainer
from torch import nn
from torch.optim import Optimizer

from population_trainer.core import lightning_internals
from population_trainer.core.loop import scheduling
from population_trainer.core.loop.cadence import Cadence
from population_trainer.core.tensors import Tensors


def slots_of(module: nn.Module, optimizer: Optimizer) -> dict[str, Any]:
    """The optimiser's state, keyed by "parameter name/slot"."""
    return {
        f"{name}/{slot}": value
        for name, parameter in module.named_parameters()
        for slot, value in optimizer.state.get(parameter, {}).items()
    }


def set_slots(module: nn.Module, optimizer: Optimizer, slots: Tensors, copy: bool = True) -> None:
    parameters = dict(module.named_parameters())
    groups = optimizer.param_groups
    counts_on_device = {p for g in groups if g.get("fused") or g.get("capturable") for p in g["params"]}
    optimizer.state.clear()
    for key, value in slots.items():
        name, _, slot = key.partition("/")
        is_on_host = slot == "step" and parameters[name] not in counts_on_device  # as torch.optim has it
        device = torch.device("cpu") if is_on_host else parameters[name].device
        optimizer.state[parameters[name]][slot] = value.to(device, copy=copy)


def set_schedule(trainer: Trainer, step: int, cadence: Cadence) -> None:
    """Brings new schedulers to where they stand after so many updates."""
    configs = trainer.lr_scheduler_configs
    if factor := scheduling.traced_factor(configs):
        scheduler: Any = configs[0].scheduler
        scheduler.last_epoch = step
        for group, rate in zip(scheduler.optimizer.param_groups, scheduler.base_lrs, strict=True):
            group["lr"] = rate * float(factor(torch.tensor(step).double()))
    elif configs:
        lightning_internals.mark_as_stepped(trainer.optimizers[0])
        for update in range(step):
            scheduling.step_after(update, configs, cadence)
