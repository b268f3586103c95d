"""Takes a network out of its Lightning fit, into its row of the population."""

import copy
import io
import re
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from population_trainer import metrics, scheduling
from population_trainer.backends import handover
from population_trainer.backends.eager.attributes import Attributes
from population_trainer.backends.eager.resuming import ResumePoint
from population_trainer.cadence import Cadence
from population_trainer.errors import InputError
from population_trainer.population import Population
from population_trainer.state.saving import encoded
from population_trainer.tensors import Tensors
from population_trainer.tracing import private

HPARAMS = "hparams|hyper_parameters"  # in a checkpoint's keys. They may be any object, and are built again.


def resume_point(trainer: Trainer, attributes: Attributes, generators: dict[str, Any]) -> ResumePoint:
    module, checkpoint = trainer.lightning_module, private.dumped_checkpoint(trainer)
    loaders = checkpoint.pop("loops")["fit_loop"]["state_dict"].get("combined_loader", [])
    saved_names = module.state_dict().keys()
    stepped_by_hand = [] if module.automatic_optimization else module.named_parameters()
    live = {
        "checkpoint": {name: part for name, part in checkpoint.items() if not re.search(HPARAMS, name)},
        "metrics": metrics.states_of(module),
        "unsaved_weights": {name: t for name, t in module.named_buffers() if name not in saved_names},
        "gradients": {name: p.grad for name, p in stepped_by_hand if p.grad is not None},
        "logged": private.monitored(trainer),
        "loaders": loaders,
    }
    return ResumePoint(
        **private.tree_map(_copied, live),
        **private.place_in_loop(trainer),
        attributes=attributes.changes(),
        generators={moment: encoded(states) for moment, states in generators.items()},
    )


def check_loadable(point: ResumePoint) -> None:
    """Checkpoints are opened with `weights_only=True`, so that a stranger's cannot run code."""
    torch.save(vars(point), file := io.BytesIO())
    file.seek(0)
    for name in torch.serialization.get_unsafe_globals_in_checkpoint(file):
        raise InputError(
            f"A state_dict or an on_save_checkpoint gives a {name}, which a checkpoint cannot hold; "
            "use numbers, strings, tensors, lists and dictionaries."
        )


def store(population: Population, replica: int, trainer: Trainer, weights: Tensors, extras: dict) -> None:
    module = trainer.lightning_module
    population.put_one(replica, "weights", weights)
    population.put_one(replica, "metrics", metrics.states_of(module))
    population.put_one(replica, "optimizer", _stackable_slots(trainer) or {})
    extra_state = {
        name: state for name, state in module.state_dict().items() if name.endswith("_extra_state")
    }
    extras = extras | {"extra_state": private.tree_map(_copied, extra_state)}
    population.extras.pop(replica, None)
    if extras := {name: value for name, value in extras.items() if value}:
        population.extras[replica] = extras


def extras_for(point: ResumePoint, trainer: Trainer, cadence: Cadence) -> dict[str, Any]:
    """A fast engine goes on from the stacked tensors, the step and the callbacks, if those say it all."""
    configs = trainer.lr_scheduler_configs
    has_plain_schedule = not configs or scheduling.traced_factor(configs) is not None
    is_in_step = point.batches == cadence.batches_before(point.step)
    is_portable = has_plain_schedule and is_in_step and _stackable_slots(trainer) is not None
    return {"resume": vars(point), "callbacks": point.checkpoint["callbacks"], "needs_eager": not is_portable}


def _stackable_slots(trainer: Trainer) -> Tensors | None:
    slots = [handover.slots_of(trainer.lightning_module, optimizer) for optimizer in trainer.optimizers]
    return slots[0] if len(slots) == 1 and all(isinstance(t, Tensor) for t in slots[0].values()) else None


def _copied(value: Any) -> Any:
    return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else copy.deepcopy(value)
