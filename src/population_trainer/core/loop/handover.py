"""Moves one network between a population's tensors and the live objects of a Lightning fit."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning import Trainer
from torch import nn
from torch.optim import Optimizer

from population_trainer.core import lightning_internals
from population_trainer.core.loop import scheduling
from population_trainer.core.loop.cadence import Cadence
from population_trainer.core.tensors import Tensors


def dictionaries_of(module: nn.Module, optimizers: Sequence[Optimizer]) -> dict[str, dict[str, Any]]:
    """Their state for each parameter, by the start of its slots' names. A second optimiser adds its place."""
    names: dict[Any, str] = {parameter: name for name, parameter in module.named_parameters()}
    found, seen = {}, set[Any]()
    for place, optimizer in enumerate(optimizers):
        for parameter in (parameter for parameter in optimizer.state if parameter in names):
            found[f"{names[parameter]}/{f'{place}.' * (parameter in seen)}"] = optimizer.state[parameter]
        seen.update(parameter for group in optimizer.param_groups for parameter in group["params"])
    return found


def slots_of(module: nn.Module, optimizers: Sequence[Optimizer]) -> dict[str, Any]:
    """Their state, keyed by "parameter name/slot"."""
    states = dictionaries_of(module, optimizers)
    return {start + slot: value for start, state in states.items() for slot, value in state.items()}


def refill_slots(module: nn.Module, optimizers: Sequence[Optimizer], slots: Tensors) -> None:
    """Those that the optimisers have made by now."""
    for start, state in dictionaries_of(module, optimizers).items():
        for slot in (slot for slot in state if start + slot in slots):
            state[slot] = slots[start + slot].to(state[slot].device, copy=True)


def set_slots(module: nn.Module, optimizer: Optimizer, slots: Tensors) -> None:
    parameters = dict(module.named_parameters())
    groups = optimizer.param_groups
    counts_on_device = {p for g in groups if g.get("fused") or g.get("capturable") for p in g["params"]}
    optimizer.state.clear()
    for key, value in slots.items():
        name, _, slot = key.partition("/")
        is_on_host = slot == "step" and parameters[name] not in counts_on_device  # as torch.optim has it
        device = torch.device("cpu") if is_on_host else parameters[name].device
        optimizer.state[parameters[name]][slot] = value.to(device, copy=True)


def set_traced_schedule(trainer: Trainer, step: int) -> bool:
    """Says whether the Trainer has such a one."""
    if factor := scheduling.traced_factor(configs := trainer.lr_scheduler_configs):
        scheduler: Any = configs[0].scheduler
        scheduler.last_epoch = step
        for group, rate in zip(scheduler.optimizer.param_groups, scheduler.base_lrs, strict=True):
            group["lr"] = rate * float(factor(torch.tensor(step).double()))
    return bool(factor)


def set_schedule(trainer: Trainer, step: int, cadence: Cadence) -> None:
    """Brings new schedulers to where they stand after so many updates."""
    if (configs := trainer.lr_scheduler_configs) and not set_traced_schedule(trainer, step):
        lightning_internals.mark_as_stepped(trainer.optimizers[0])
        for update in range(step):
            scheduling.step_after(update, configs, cadence)
