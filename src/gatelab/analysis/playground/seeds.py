"""The networks that the page trains for one entry of its menus, and what it costs to start them otherwise."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from gatelab.analysis.playground.recording import data_of
from gatelab.analysis.playground.sliders import Slider, stops_for
from population_trainer.core.data.variants import is_of_data
from population_trainer.core.errors import Unsupported
from population_trainer.core.grid.settings import settings_of
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors, add_prefix, picked, weights_of
from population_trainer.experiment.runs.job import Setup

MOST_SEEDS = 256
PAGE_BYTES = 16_000_000  # of first weights and data, before they are compressed


class Copies(NamedTuple):
    """How many different sets of weights and of data the page holds, which share its bytes."""

    weights: int
    data: int


@dataclass(frozen=True)
class Seeds:
    setup: Setup  # in which every slider is folded
    settings: Tensors  # with the sliders at the run's own values
    given_weights: Tensors

    def __len__(self) -> int:
        return len(self.settings["seed"])

    def first(self, count: int) -> "Seeds":
        some = slice(count)
        return replace(
            self, settings=picked(self.settings, some), given_weights=picked(self.given_weights, some)
        )

    def untrained(self, networks: list[int], values: list[dict[str, float]]) -> Population:
        """For each of `networks`, that seed with the matching values of the sliders."""
        moved = {key: torch.tensor([own[key] for own in values], dtype=torch.float64) for key in values[0]}
        settings, given = picked(self.settings, networks) | moved, picked(self.given_weights, networks)
        return Population.untrained(self.setup.factory, settings, given)

    def start_of(self, network: int, values: dict[str, float]) -> tuple[Any, Tensors]:
        """One network's module, and its weights and data. It raises if the values are refused."""
        factory, moved = (
            self.setup.factory,
            {k: torch.tensor(v, dtype=torch.float64) for k, v in values.items()},
        )
        module = factory.build(settings_of(self.settings, factory.choices, network) | values)
        weights = add_prefix("weights", weights_of(module) | picked(self.given_weights, network))
        return module, weights | data_of(factory.data_source, picked(self.settings, network) | moved)


class Fitting:
    """Chooses the seeds and the sliders' stops, so that they can be built and the page stays small."""

    def __init__(self, seeds: Seeds, copies: Copies) -> None:
        self.seeds, self.copies = seeds, copies
        module, self.start = seeds.start_of(0, {})
        self.has_plain_optimizer = False  # one that can be made without a Trainer
        with suppress(Exception):
            module.configure_optimizers()
            self.has_plain_optimizer = True
        shared, each = self._bytes_of({}, {})
        if shared + each > PAGE_BYTES:
            raise Unsupported(f"its data and weights would add {(shared + each) / 1e6:,.0f} MB to the page")
        # Half of the room is kept for the sliders.
        self.seeds = seeds.first(max(1, (PAGE_BYTES - shared) // (2 * max(1, each))))
        self.room = PAGE_BYTES - shared - each * len(self.seeds)

    def fitted(self, slider: Slider, swept: list[float]) -> Slider:
        """Raises `Unsupported` with the reason, if it cannot have a slider."""
        is_data = is_of_data(slider.key)
        slider, starts = self._trimmed(slider, stops_for(slider.key, slider.value, swept, is_data))
        if not (is_data or any(_changed(start, self.start) for start in starts)):
            return slider
        if not is_data:
            slider, starts = self._trimmed(slider, stops_for(slider.key, slider.value, swept, has_few=True))
        if any(_shapes_of(start) != _shapes_of(self.start) for start in starts):
            raise Unsupported("it changes the size of the data or the network")
        farthest = max(slider.stops, key=lambda stop: abs(stop - slider.value))
        shared, each = self._bytes_of(slider.values_at(farthest), self.start)
        if (needed := (len(slider.stops) - 1) * (shared + each * len(self.seeds))) > self.room:
            raise Unsupported(f"it would add {needed / 1e6:,.1f} MB to the page")
        self.room -= needed
        return slider._replace(changes_start=True)

    def _trimmed(self, slider: Slider, stops: tuple[float, ...]) -> tuple[Slider, list[Tensors]]:
        """Without the stops at either end that are refused, and with how a network starts at the ends."""
        kept, starts = list(stops), []
        for end in (0, -1):
            while kept[end] != slider.value:
                with suppress(Exception):  # the user's own code runs here
                    module, start = self.seeds.start_of(0, slider.values_at(kept[end]))
                    if self.has_plain_optimizer:
                        module.configure_optimizers()
                    starts.append(start)
                    break
                del kept[end]
        if len(kept) == 1:
            raise Unsupported("its other values are refused")
        return slider._replace(stops=tuple(kept)), starts

    def _bytes_of(self, values: dict[str, float], known: Tensors) -> tuple[int, int]:
        """Of the arrays that are not `known`: those that the seeds share, and those of each seed."""
        first, last = (self.seeds.start_of(network, values)[1] for network in (0, len(self.seeds) - 1))
        sizes = {
            name: first[name].nbytes
            * (self.copies.weights if name.startswith("weights/") else self.copies.data)
            for name in _changed(first, known)
        }
        each = sum(sizes.get(name, 0) for name in _changed(first, last))
        return sum(sizes.values()) - each, each


def _changed(arrays: Tensors, others: Tensors) -> list[str]:
    return [name for name, values in arrays.items() if name not in others or not values.equal(others[name])]


def _shapes_of(arrays: Tensors) -> dict[str, torch.Size]:
    return {name: values.shape for name, values in arrays.items()}
