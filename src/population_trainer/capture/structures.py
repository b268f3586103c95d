"""The Python state of a recorded fit: the numbers and tensors that change, and the structure that holds them.

The structure is all the rest, such as flags, which layers are frozen, and whether an optimiser has state yet.
A fit passes through a few structures, and a recording holds only for the one that it started in.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import Tensor
from torchmetrics import Metric

from population_trainer.capture import traced_metrics
from population_trainer.capture.findings import Again, Findings
from population_trainer.core.errors import Unsupported
from population_trainer.core.loop import handover
from population_trainer.core.metrics import metrics_of
from population_trainer.core.state import named
from population_trainer.core.state.snapshot import Place, Snapshot
from population_trainer.core.tensors import weights_of
from population_trainer.core.torch_internals import memory_of


@dataclass
class Structure:
    snapshot: Snapshot
    looks: dict[str, Any]  # by path; equal for equal structures
    places: dict[str, dict[str, Place]]  # of what changes, by its array's name and by path
    accumulated: int

    def value_of(self, name: str) -> Any:
        return next(iter(self.places[name].values())).value


class Structures:
    def __init__(
        self,
        module: LightningModule,
        trainer: Trainer,
        take_snapshot: Callable[[], Snapshot],
        findings: Findings,
        data_objects: Callable[[], Container[int]],
    ) -> None:
        self.data_objects = data_objects
        self.module, self.trainer, self.take_snapshot, self.findings = (
            module,
            trainer,
            take_snapshot,
            findings,
        )
        self.found: list[Structure] = []
        self.held: dict[str, Any] = {}  # by path, as the recording began
        self.entangled: set[str] = set()  # arrays whose tensors share their memory with others
        self._add(self._structure_of(self._checked_snapshot(), set()))

    def differences(self, one: int, other: int) -> list[str]:
        first, second = self.found[one].looks, self.found[other].looks
        return [path for path in first | second if first.get(path) != second.get(path)]

    def differ_beyond_slots(self, numbers: list[int]) -> bool:
        """Whether they differ, or hold anything that changes, outside the optimisers' own tensors."""
        has_values = any(
            name.startswith(named.STATE) for number in numbers for name in self.found[number].places
        )
        paths = [path for number in numbers for path in self.differences(numbers[0], number)]
        return has_values or not all(map(is_in_slots, paths))

    def load(self, number: int, input_for: Callable[[str, Any], Any]) -> None:
        """Goes back to a structure. `input_for` gives what stands for each value that changes."""
        structure = self.found[number]
        loaded: dict[str, Any] = {}
        for name, places in structure.places.items():
            loaded |= dict.fromkeys(places, input_for(name, structure.value_of(name)))
        named.put_all(structure.snapshot, loaded)
        self.held = {path: place.value for path, place in structure.snapshot.places.items()} | loaded

    def restore(self, number: int) -> None:
        self.found[number].snapshot.restore()
        self.trainer.accumulate_grad_batches = self.found[number].accumulated

    def collect(self, start: int, numbers: set[int]) -> tuple[int, dict[str, Any], set[str]]:
        """The structure that the fit now has, its values by name, and the names of the replaced ones."""
        now, before = self._checked_snapshot(), self.found[start]
        for path in (path for path in before.snapshot.differences(now) if not named.is_own(path)):
            raise Unsupported(f"the step changes {path}, which all networks share; keep it on self")
        self._check_data_is_kept(before.snapshot.differences(now), now)
        self._note_changing(
            [path for path in now.places if self._has_changed(path, now, is_start=start == 0)], now
        )
        structure = self._structure_of(now, numbers)
        values = {name: structure.value_of(name) for name in structure.places}
        replaced = {
            name
            for name, places in structure.places.items()
            if name not in before.places or any(self.held.get(path) is not values[name] for path in places)
        }
        self._note_shared_memory({name: t for name, t in values.items() if id(t) not in numbers})
        return self._add(structure), values, replaced

    def note_write(self, memory: int, start: int) -> None:
        """To a tensor that was taken for a constant."""
        snapshot = self.found[start].snapshot
        tensors = {path: p.value for path, p in snapshot.places.items() if isinstance(p.value, Tensor)}
        self._note_changing([path for path, value in tensors.items() if memory_of(value) == memory], snapshot)

    def _has_changed(self, path: str, now: Snapshot, is_start: bool) -> bool:
        value, old = now.places[path].value, self.held.get(path)
        if value is old or now.is_weight(path):
            return False
        if isinstance(value, Tensor):
            return True
        are_numbers = {value.__class__, old.__class__} <= {int, float}
        return are_numbers and not is_start and repr(value) != repr(old)

    def _note_changing(self, paths: list[str], snapshot: Snapshot) -> None:
        new = [path for path in paths if path not in self.findings.changing]
        self._check_data_is_kept(new, snapshot)
        for path in new:
            if not named.is_own(path):
                raise Unsupported(f"the step changes {path}, which all networks share; keep it on self")
            if not named.can_put(snapshot, path):
                raise Unsupported(f"the step changes {path}, which is in a set or cannot be replaced")
        self.findings.changing.update(new)
        if any(path in structure.looks for structure in self.found for path in new):
            raise Again

    def _check_data_is_kept(self, paths: list[str], snapshot: Snapshot) -> None:
        """A module or a callback may hold the dataset, whose rows have been read already."""
        for path in (path for path in paths if path in snapshot.places and not path.startswith("optimizers")):
            place = snapshot.places[path]
            if id(place.owner) in self.data_objects() or (
                place.contents is not None and id(place.value) in self.data_objects()
            ):
                raise Unsupported(f"the step changes {path}, which is a part of the data")

    def _structure_of(self, snapshot: Snapshot, numbers: set[int]) -> Structure:
        looks = {path: place.look for path, place in snapshot.places.items()}
        places: dict[str, dict[str, Place]] = defaultdict(dict)
        states = handover.dictionaries_of(self.module, self.trainer.optimizers)
        slots = {id(state): f"optimizer/{start}" for start, state in states.items()}
        tensors: dict[int, str | None] = {}
        for path in (
            path for path in looks if path in self.findings.changing and not snapshot.is_weight(path)
        ):
            place = snapshot.places[path]
            name = named.name_of(path, place.value, id(place.value) in numbers)
            if isinstance(place.value, Tensor) and id(place.value) not in numbers:
                name = f"{slots[id(place.owner)]}{place.key}" if id(place.owner) in slots else name
                name = tensors.setdefault(id(place.value), name)  # two places may hold the same one
            if name:
                looks[path], places[name][path] = (name, getattr(place.value, "grad_fn", None) is None), place
        return Structure(snapshot, looks, dict(places), self.trainer.accumulate_grad_batches)

    def _add(self, structure: Structure) -> int:
        for number, known in enumerate(self.found):
            if number and (known.looks, known.accumulated) == (structure.looks, structure.accumulated):
                return number
        self.found.append(structure)
        return len(self.found) - 1

    def _note_shared_memory(self, values: dict[str, Any]) -> None:
        memories = {name: memory_of(value) for name, value in values.items() if isinstance(value, Tensor)}
        of_weights, counts = set(map(memory_of, weights_of(self.module).values())), Counter(memories.values())
        for name in (name for name, memory in memories.items() if memory in of_weights):
            raise Unsupported(f"{name.split('/')[-1].split()[0]} is a view of a weight; keep a clone of it")
        self.entangled.update(name for name, memory in memories.items() if counts[memory] > 1)

    def _checked_snapshot(self) -> Snapshot:
        snapshot, own_metrics = self.take_snapshot(), set(map(id, metrics_of(self.module).values()))
        # An iterator is there to be advanced, and none can be wound back for eager.
        iterators = [path for path, place in snapshot.places.items() if isinstance(place.value, Iterator)]
        for path in iterators + snapshot.opaque:
            kind = type(snapshot.places[path].value).__name__
            raise Unsupported(f"{path} ({kind}) can change in ways that a trace cannot follow")
        for path, place in snapshot.places.items():
            value = place.value
            if isinstance(value, Tensor) and value.is_leaf and not snapshot.is_weight(path):
                if value.grad is not None or (value.requires_grad and not named.is_trained(value)):
                    raise Unsupported(f"{path} gets a gradient, and is not a parameter of the module")
            elif isinstance(value, torch.nn.Module) and "Metric" in str(type(value).__mro__):
                for metric in (
                    m for m in value.modules() if isinstance(m, Metric) and id(m) not in own_metrics
                ):
                    traced_metrics.refuse(metric, f"the metric {path} is not a part of the module")
        return snapshot


def is_in_slots(path: str) -> bool:
    return bool(re.match(r"optimizers\[\d+]\.state", path))
