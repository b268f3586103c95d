"""Compiles a variant of the programs for each way that the sliders' values make the code branch.

As in a sweep, a float is an input of the programs wherever it can be. Python's arithmetic on it is worked out
here for each stop, so the page only looks its inputs up.
"""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from torch import Tensor

from gatelab.analysis.playground.forks import try_in_forks
from gatelab.analysis.playground.pictures import Pictures
from gatelab.analysis.playground.recording import OF_SETTINGS, Recording, recorded
from gatelab.analysis.playground.seeds import Seeds
from gatelab.analysis.playground.sliders import Slider
from population_trainer.capture.sharing import READ_ONLY
from population_trainer.compiler import wasm
from population_trainer.core.data.variants import is_of_data
from population_trainer.core.errors import Unsupported
from population_trainer.core.grid.varying import Split

MOST_SIDES = 3  # into which a slider's stops may be split
MOST_COMBINATIONS = 1000  # of the sliders that one number depends on

Choice = tuple[int, ...]  # a stop of each slider
Box = tuple[tuple[int, ...], ...]  # some stops of each slider, which may share a variant


class _Branches(Exception):
    def __init__(self, sides: dict[Choice, int]) -> None:
        self.sides = sides


class Variants:
    """`found` starts with the run's own. Those that differ from it in the fewest sliders come next."""

    def __init__(self, seeds: Seeds, sliders: list[Slider], pictures: Pictures | None, steps: int) -> None:
        self.seeds, self.sliders, self.pictures, self.steps = seeds, sliders, pictures, steps
        self.home = tuple(slider.home for slider in sliders)
        self.of_data = [k for k, slider in enumerate(sliders) if is_of_data(slider.key)]
        #: For each slider, the sets of stops that take the same branches. The first has the run's own.
        self.sides = [[tuple(range(len(slider.stops)))] for slider in sliders]
        self.coupled: set[tuple[int, ...]] = set()  # sliders that one number depends on together
        self.found: list[dict[str, Any]] = []
        self.refused: dict[Box, str] = {}

    def compile(self, most: int) -> None:
        while len(self.found) < most and (box := next(self._untried(), None)) is not None:
            try:
                self._compile_or_divide(box)
            except Unsupported as refusal:
                if not self.found:
                    raise
                self.refused[box] = str(refusal)
            if len(self.found) == 1:  # by now nearly every branch is known
                boxes = list(itertools.islice(self._untried(), most - 1))
                try_in_forks(self._variant, boxes, lambda _, variant: self.found.append(variant))

    def _compile_or_divide(self, box: Box) -> None:
        try:
            self.found.append(self._variant(box))
        except _Branches as branches:
            self._divide(box, branches.sides)

    def _untried(self) -> Iterator[Box]:
        tried = [*(variant["stops"] for variant in self.found), *self.refused]
        branching = [k for k, sides in enumerate(self.sides) if len(sides) > 1]
        for count in range(len(branching) + 1):
            for moved in itertools.combinations(branching, count):
                sides = (own[1:] if k in moved else own[:1] for k, own in enumerate(self.sides))
                for box in itertools.product(*sides) if len({*moved} & {*self.of_data}) <= 1 else ():
                    if not any(all(map(set.issubset, map(set, box), other)) for other in tried):
                        yield box

    def _centre(self, box: Box) -> Choice:
        return tuple(
            min(stops, key=lambda s: abs(s - home)) for stops, home in zip(box, self.home, strict=True)
        )

    def _choices(self, box: Box) -> tuple[list[Choice], list[Choice]]:
        """Those that are traced, and those of them that start the networks in a way of their own.

        Each slider moves alone from the box's centre, and again from its far corner, where no factor
        of 0 hides what it does. The data's sliders never move together, as each combination is more data.
        """
        centre, every = self._centre(box), range(len(box))
        corner = tuple(
            centre[k] if self.sliders[k].changes_start else max(box[k], key=lambda s: abs(s - centre[k]))
            for k in every
        )

        def around(origin: Choice, groups: Sequence[tuple[int, ...]]) -> list[Choice]:
            moves = (
                dict(zip(g, s, strict=True)) for g in groups for s in itertools.product(*(box[k] for k in g))
            )
            choices = [origin, *(tuple(move.get(k, origin[k]) for k in every) for move in moves)]
            return [c for c in choices if sum(c[k] != self.home[k] for k in self.of_data) <= 1]

        alone = [(k,) for k in every]
        traced = around(centre, [*alone, *sorted(self.coupled)]) + around(corner, alone)
        starts = around(centre, [(k,) for k in every if self.sliders[k].changes_start])
        return list(dict.fromkeys(traced)), list(dict.fromkeys(starts))

    def _recorded(self, traced: list[Choice], starts: list[Choice]) -> Recording:
        """Its networks are the first seed for each of `traced`, then all the seeds for each of `starts`."""
        count, pictures = len(self.seeds), self.pictures
        values = {
            choice: {
                k: v
                for s, stop in zip(self.sliders, choice, strict=True)
                for k, v in s.values_at(s.stops[stop]).items()
            }
            for choice in traced
        }
        population = self.seeds.untrained(
            [0] * len(traced) + list(range(count)) * len(starts),
            [values[choice] for choice in traced]
            + [values[choice] for choice in starts for _ in range(count)],
        )
        settings = population.factory.group_settings_of(population.settings)
        measurements, inputs = (pictures.measurements, pictures.inputs) if pictures else ({}, {})
        try:
            return recorded(population, self.seeds.setup.fit, settings, self.steps, measurements, inputs)
        except Split as split:
            sides = {
                k: side for side, networks in enumerate(settings.sides_of(split)) for k in networks.tolist()
            }
            raise _Branches({choice: sides[k] for k, choice in enumerate(traced)}) from None

    def _divide(self, box: Box, sides: dict[Choice, int]) -> None:
        """Splits the stops of the sliders that branch, or else takes away the one that cannot be split."""
        centre, blamed = self._centre(box), _needed_for(sides, range(len(box)))
        parts = {k: _parts_of(k, box, centre, sides) for k in blamed}
        divided = {k: own for k, own in parts.items() if len(own) > 1}
        if divided and all(len(self.sides[k]) + len(own) - 1 <= MOST_SIDES for k, own in divided.items()):
            for k, own in divided.items():
                others = [stops for stops in self.sides[k] if stops != box[k]]
                self.sides[k] = sorted([*own, *others], key=lambda stops: self.home[k] not in stops)
            return
        # Any error splits a group by some key, so the fault may be another slider's, or no slider's.
        self._recorded([centre], [])
        moving = sorted((k for k in range(len(box)) if len(box[k]) > 1), key=lambda k: k not in blamed)
        culprit = next((k for k in moving if self._splits_alone(k, box, centre)), blamed[-1])
        self.sides[culprit] = [(self.home[culprit],)]

    def _splits_alone(self, slider: int, box: Box, centre: Choice) -> bool:
        """Whether each of its stops needs a program of its own."""
        try:
            self._recorded([(*centre[:slider], stop, *centre[slider + 1 :]) for stop in box[slider]], [])
        except _Branches as branches:
            return len(self.sides[slider]) + len({*branches.sides.values()}) - 1 > MOST_SIDES
        return False

    def _variant(self, box: Box) -> dict[str, Any]:
        traced, starts = self._choices(box)
        recording, count = self._recorded(traced, starts), len(self.seeds)
        written = {name for program in recording.programs.values() for name in program.outputs}
        arrays, tables = {}, {}
        for name, values in recording.arrays.items():
            if name.startswith(OF_SETTINGS):
                own = dict(zip(traced, recording.schedules.get(name, values)[:, None], strict=False))
            else:
                own = dict(zip(starts, map(_once_if_alike, values[len(traced) :].split(count)), strict=True))
            tables[name] = self._table(own, self.of_data if name.startswith("data/") else [])
            is_alike = all(len(entry) == 1 for entry in own.values())
            is_shared = is_alike and name.startswith(READ_ONLY) and name not in written
            arrays[name] = (
                values[:1].expand(count, *values.shape[1:]) if is_shared else values[-count:].contiguous()
            )
        numbers = [
            name for name in tables if name.startswith(OF_SETTINGS) and name not in recording.schedules
        ]
        coupled = {tables[name]["sliders"] for name in numbers if len(tables[name]["sliders"]) > 1}
        if new := {
            g for g in coupled - self.coupled if math.prod(len(box[k]) for k in g) <= MOST_COMBINATIONS
        }:
            self.coupled |= new
            return self._variant(box)
        modules = wasm.modules_of(recording.programs, arrays)
        tables |= {name: self._table({self.home: value}, []) for name, value in modules.constants.items()}
        places = {name: place | tables.get(name, {}) for name, place in modules.layout["arrays"].items()}
        return (
            modules.layout
            | recording.timetable
            | {"stops": box, "programs": modules.binaries, "arrays": places}
        )

    def _table(self, entries: dict[Choice, Tensor], kept: list[int]) -> dict[str, Any]:
        """An array's bytes by the stops of the sliders that it depends on, and of those that are `kept`."""
        contents = {choice: values.detach().numpy().tobytes() for choice, values in entries.items()}
        sliders = _needed_for(contents, [k for k in range(len(self.sliders)) if k not in kept])
        values = {",".join(str(choice[k]) for k in sliders): content for choice, content in contents.items()}
        return {"sliders": sliders, "values": values}

    def has_effect(self, slider: int) -> bool:
        """Whether moving it changes any input of a variant, or leads to other programs."""
        for variant in self.found:
            for table in variant["arrays"].values():
                if slider in table.get("sliders", ()) and len({*table["values"].values()}) > 1:
                    return True
        return any(self.home[slider] not in variant["stops"][slider] for variant in self.found)


def _needed_for(results: Mapping[Choice, Hashable], optional: Sequence[int]) -> tuple[int, ...]:
    """The sliders that are left once each of the `optional` ones that makes no difference is dropped."""
    needed = list(range(len(next(iter(results)))))
    for slider in reversed(optional):
        rest = [k for k in needed if k != slider]
        pairs = {(tuple(choice[k] for k in rest), result) for choice, result in results.items()}
        if len(pairs) == len(dict(pairs)):
            needed = rest
    return tuple(needed)


def _parts_of(slider: int, box: Box, centre: Choice, sides: dict[Choice, int]) -> list[tuple[int, ...]]:
    """Its stops, grouped by the side that they take when it moves alone."""
    parts: dict[int, list[int]] = {}
    for stop in box[slider]:
        with suppress(KeyError):
            parts.setdefault(sides[(*centre[:slider], stop, *centre[slider + 1 :])], []).append(stop)
    return list(map(tuple, parts.values()))


def _once_if_alike(values: Tensor) -> Tensor:
    is_alike = ((values == values[:1]) | (values.isnan() & values[:1].isnan())).all()
    return values[:1] if is_alike else values
