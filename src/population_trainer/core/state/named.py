"""The numbers and the tensors that training changes outside the weights, by names that hold their paths."""

import copy
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from population_trainer.core.state.kinds import put
from population_trainer.core.state.snapshot import Place, Snapshot
from population_trainer.core.tensors import Tensors

STATE = "metrics/state/"
NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64}
OWN_ROOTS = "self", "callback ", "optimizers", "schedulers", "callback_metrics"


class FitSnapshot(Snapshot):
    is_of_whole_fit = True


def snapshot_of(
    module: LightningModule, trainer: Trainer, callbacks: list[Callback], **roots: Any
) -> Snapshot:
    roots |= {
        f"callback {place}, {type(callback).__name__}": callback for place, callback in enumerate(callbacks)
    }
    strategy = trainer.strategy
    return FitSnapshot(
        module, optimizers=strategy.optimizers, schedulers=strategy.lr_scheduler_configs, **roots
    )


def is_own(path: str) -> bool:
    """Whether each network has one of its own, which is not so for a global or a class attribute."""
    return path.startswith(OWN_ROOTS)


def name_of(path: str, value: Any, is_number: bool = False) -> str | None:
    """None unless it is a number or a tensor. A place that holds two kinds in turn has two names."""
    if isinstance(value, Tensor):
        return f"{STATE}{path} {value.dtype}{'' if is_number else str(list(value.shape)).replace(' ', '')}"
    kind = value.__class__  # float, for a swept one
    return f"{STATE}{path} {NUMBERS[kind]}" if kind in NUMBERS else None


def places_of(names: Any, snapshot: Snapshot) -> dict[str, Place]:
    """For those names whose place now holds a value of their kind."""
    paths = {name: _path_in(name) for name in names if name.startswith(STATE)}
    found = {name: (path, snapshot.places[path]) for name, path in paths.items() if path in snapshot.places}
    return {name: place for name, (path, place) in found.items() if name_of(path, place.value) == name}


def is_trained(value: Any) -> bool:
    """Then others may hold it, as an optimiser does, so it is written to and never replaced."""
    return isinstance(value, torch.nn.Parameter)


def put_values(snapshot: Snapshot, values: Tensors) -> None:
    copies, numbers = {}, {}
    for name, place in places_of(values, snapshot).items():
        if is_trained(place.value):
            place.value.detach().copy_(values[name])
        elif isinstance(place.value, Tensor):
            copies[id(place.value)] = values[name].to(place.value.device, copy=True)
        else:
            numbers[_path_in(name)] = values[name].item()
    places = snapshot.places.items()
    put_all(snapshot, numbers | {path: copies[id(p.value)] for path, p in places if id(p.value) in copies})


def _path_in(name: str) -> str:
    return name.removeprefix(STATE).rpartition(" ")[0]


def extend_lists(snapshot: Snapshot, lists: dict[str, list[Any]]) -> None:
    """With what the fast engines collected for them."""
    for path in lists.keys() & snapshot.places.keys():
        snapshot.places[path].value.extend(copy.deepcopy(lists[path]))


def can_put(snapshot: Snapshot, path: str) -> bool:
    place = snapshot.places[path]
    is_in_tuple = bool(place.parent) and type(snapshot.places[place.parent].value) is tuple
    return place.owner is not None or (is_in_tuple and can_put(snapshot, place.parent))


def put_all(snapshot: Snapshot, values: dict[str, Any]) -> None:
    """By path. A tuple that holds one of them is made anew."""
    for path in reversed(snapshot.places):  # each before its parent
        if path in values and (place := snapshot.places[path]).owner is not None:
            put(place.owner, place.key, values[path])
        elif path in values:
            items = list(values.get(place.parent, snapshot.places[place.parent].value))
            items[place.key] = values[path]
            values = values | {place.parent: tuple(items)}
