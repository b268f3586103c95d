"""A recording as the page holds it: compiled programs, and each array's bytes by the sliders' stops."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from torch import Tensor

from gatelab.analysis.playground.recording import OF_SETTINGS, STATE, Recording
from population_trainer.capture.sharing import READ_ONLY
from population_trainer.compiler import wasm

Choice = tuple[int, ...]  # a stop of each slider
Entries = dict[Choice, Tensor]  # an array for each seed, or for one that stands for all


class Packing:
    """The recording has the first seed for each of `traced`, and then all the seeds for each of `starts`."""

    def __init__(self, recording: Recording, traced: list[Choice], starts: list[Choice], seeds: int) -> None:
        self.recording, self.seeds = recording, seeds
        self.entries: dict[str, Entries] = {}
        for name, values in recording.arrays.items():
            entries = dict(zip(starts, map(_once_if_alike, values[len(traced) :].split(seeds)), strict=True))
            is_alike = all(len(entry) == 1 for entry in entries.values())
            if name.startswith(OF_SETTINGS) or (is_alike and name.startswith(STATE)):
                rows = recording.schedules.get(name, values)[: len(traced)]
                entries = dict(zip(traced, rows.split(1), strict=True))
            self.entries[name] = entries

    def coupled_sliders(self) -> set[tuple[int, ...]]:
        """The groups of sliders that one number depends on together."""
        names = {name for name in self.entries if name.startswith(OF_SETTINGS)} - {*self.recording.schedules}
        groups = {_table(self.entries[name])["sliders"] for name in names}
        return {group for group in groups if len(group) > 1}

    def packed(self, of_data: list[int]) -> dict[str, Any]:
        """The data is looked up by all the data's sliders, so that no untried combination finds any."""
        programs = self.recording.programs
        written = {name for program in programs.values() for name in program.outputs}
        modules = wasm.modules_of(
            programs, {name: self._example(name, name in written) for name in self.entries}
        )
        tables = {name: _table({(): value}) for name, value in modules.constants.items()}
        for name, entries in self.entries.items():
            tables[name] = _table(entries, kept=of_data if name.startswith("data/") else ())
        arrays = {name: place | tables.get(name, {}) for name, place in modules.layout["arrays"].items()}
        return modules.layout | self.recording.timetable | {"programs": modules.binaries, "arrays": arrays}

    def _example(self, name: str, is_written: bool) -> Tensor:
        """The compiler keeps one copy of an array that it finds expanded."""
        values = self.recording.arrays[name]
        is_alike = all(len(entry) == 1 for entry in self.entries[name].values())
        if is_alike and name.startswith(READ_ONLY) and not is_written:
            return values[:1].expand(self.seeds, *values.shape[1:])
        return values[-self.seeds :].contiguous()


def needed_for(results: Mapping[Choice, Hashable], kept: Sequence[int] = ()) -> tuple[int, ...]:
    """The sliders that are left once each that makes no difference is dropped, unless it is `kept`."""
    needed = list(range(len(next(iter(results)))))
    for slider in [k for k in reversed(needed) if k not in kept]:
        rest = [k for k in needed if k != slider]
        pairs = {(tuple(choice[k] for k in rest), result) for choice, result in results.items()}
        if len(pairs) == len(dict(pairs)):
            needed = rest
    return tuple(needed)


def _table(entries: Entries, kept: Sequence[int] = ()) -> dict[str, Any]:
    contents = {choice: values.detach().numpy().tobytes() for choice, values in entries.items()}
    sliders = needed_for(contents, kept)
    values = {",".join(str(choice[k]) for k in sliders): content for choice, content in contents.items()}
    return {"sliders": sliders, "values": values}


def _once_if_alike(values: Tensor) -> Tensor:
    is_alike = ((values == values[:1]) | (values.isnan() & values[:1].isnan())).all()
    return values[:1] if is_alike else values
