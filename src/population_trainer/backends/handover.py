"""Moves one network between a population's tensors and the live objects of a Lightning fit."""

from typing import Any

import torch
from lightning import Trainer
from torch import nn
from torch.optim import Optimizer

from population_trainer.scheduling import Scheduler
from population_trainer.tensors import Tensors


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


def set_schedule(trainer: Trainer, step: int) -> None:
    for config in trainer.lr_scheduler_configs:
        if isinstance(scheduler := config.scheduler, Scheduler):
            scheduler.last_epoch = step
            for group, rate, factor in zip(
                scheduler.optimizer.param_groups, scheduler.base_lrs, scheduler.lr_lambdas, strict=True
            ):
                group["lr"] = rate * factor(step)
