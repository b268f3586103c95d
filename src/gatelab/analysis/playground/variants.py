"""Compiles a variant of the programs for each way that the sliders' values make the code branch.

As in a sweep, a float is an input of the programs wherever it can be. Python's arithmetic on it is worked out
here for each stop, so the page only looks its inputs up.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from gatelab.analysis.playground.forks import try_in_forks
from gatelab.analysis.playground.packing import Choice, Packing, needed_for
from gatelab.analysis.playground.pictures import Pictures
from gatelab.analysis.playground.recording import Recording, recorded
from gatelab.analysis.playground.seeds import Seeds
from gatelab.analysis.playground.sliders import Slider
from population_trainer.core.data.variants import is_of_data
from population_trainer.core.errors import Unsupported
from population_trainer.core.grid.varying import Split

MOST_SIDES = 3  # into which a slider's stops may be split
MOST_COMBINATIONS = 1000  # of the sliders that one number depends on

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
        groups = (g for size in range(len(branching) + 1) for g in itertools.combinations(branching, size))
        for moved in (group for group in groups if len({*group} & {*self.of_data}) <= 1):
            sides = (own[1:] if k in moved else own[:1] for k, own in enumerate(self.sides))
            yield from (box for box in itertools.product(*sides) if not any(_holds(t, box) for t in tried))

    def _centre(self, box: Box) -> Choice:
        return tuple(min(stops, key=lambda s: abs(s - self.home[k])) for k, stops in enumerate(box))

    def _choices(self, box: Box) -> tuple[list[Choice], list[Choice]]:
        """Those that are traced, and those of them that start the networks in a way of their own.

        Each slider moves alone from the box's centre, and again from its far corner, where no factor
        of 0 hides what it does.
        """
        centre, starting = self._centre(box), [k for k, s in enumerate(self.sliders) if s.changes_start]
        corner = tuple(
            centre[k] if k in starting else max(stops, key=lambda s: abs(s - centre[k]))
            for k, stops in enumerate(box)
        )
        alone = [(k,) for k in range(len(box))]
        traced = [centre, *_around(centre, box, *alone, *sorted(self.coupled)), *_around(corner, box, *alone)]
        return self._allowed(traced), self._allowed(
            [centre, *_around(centre, box, *(alone[k] for k in starting))]
        )

    def _allowed(self, choices: list[Choice]) -> list[Choice]:
        """The data's sliders never move together, as each combination would be more data."""
        return [c for c in dict.fromkeys(choices) if sum(c[k] != self.home[k] for k in self.of_data) <= 1]

    def _values_at(self, choice: Choice) -> dict[str, float]:
        values: dict[str, float] = {}
        for slider, stop in zip(self.sliders, choice, strict=True):
            values |= slider.values_at(slider.stops[stop])
        return values

    def _recorded(self, traced: list[Choice], starts: list[Choice]) -> Recording:
        """Its networks are the first seed for each of `traced`, then all the seeds for each of `starts`."""
        seeds, pictures = range(len(self.seeds)), self.pictures
        choices = traced + [choice for choice in starts for _ in seeds]
        networks = [0] * len(traced) + [*seeds] * len(starts)
        population = self.seeds.untrained(networks, list(map(self._values_at, choices)))
        settings = population.factory.group_settings_of(population.settings)
        measurements, inputs = (pictures.measurements, pictures.inputs) if pictures else ({}, {})
        try:
            return recorded(population, self.seeds.setup.fit, settings, self.steps, measurements, inputs)
        except Split as split:
            sides = enumerate(settings.sides_of(split))
            raise _Branches({choices[k]: side for side, own in sides for k in own.tolist()}) from None

    def _divide(self, box: Box, sides: dict[Choice, int]) -> None:
        """Splits the stops of the sliders that branch, or else takes away the one that cannot be split."""
        centre, blamed = self._centre(box), needed_for(sides)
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
            self._recorded(_around(centre, box, (slider,)), [])
        except _Branches as branches:
            return len(self.sides[slider]) + len({*branches.sides.values()}) - 1 > MOST_SIDES
        return False

    def _variant(self, box: Box) -> dict[str, Any]:
        traced, starts = self._choices(box)
        packing = Packing(self._recorded(traced, starts), traced, starts, len(self.seeds))
        coupled = packing.coupled_sliders() - self.coupled
        coupled = {group for group in coupled if math.prod(len(box[k]) for k in group) <= MOST_COMBINATIONS}
        if coupled:  # again, with every combination of those
            self.coupled |= coupled
            return self._variant(box)
        return packing.packed(self.of_data) | {"stops": box}

    def has_effect(self, slider: int) -> bool:
        """Whether moving it changes any input of a variant, or leads to other programs."""
        for variant in self.found:
            for table in variant["arrays"].values():
                if slider in table.get("sliders", ()) and len({*table["values"].values()}) > 1:
                    return True
        return any(self.home[slider] not in variant["stops"][slider] for variant in self.found)


def _holds(outer: Box, inner: Box) -> bool:
    return all({*stops} >= {*others} for stops, others in zip(outer, inner, strict=True))


def _around(origin: Choice, box: Box, *groups: tuple[int, ...]) -> list[Choice]:
    """For each group of sliders, every combination of their stops, with the others left at `origin`."""
    arms = ([stops if k in group else (origin[k],) for k, stops in enumerate(box)] for group in groups)
    return [choice for arm in arms for choice in itertools.product(*arm)]


def _parts_of(slider: int, box: Box, centre: Choice, sides: dict[Choice, int]) -> list[tuple[int, ...]]:
    """Its stops, grouped by the side that they take when it moves alone."""
    parts: dict[int, list[int]] = {}
    for choice in _around(centre, box, (slider,)):
        if choice in sides:
            parts.setdefault(sides[choice], []).append(choice[slider])
    return list(map(tuple, parts.values()))
