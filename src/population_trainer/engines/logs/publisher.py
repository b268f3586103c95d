"""Hands the curves of a fit's settings to whoever logs them, as often as that costs little."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger
from torch import Tensor

from population_trainer.core.grid.settings import GroupSettings, settings_of
from population_trainer.core.population import Population
from population_trainer.core.statistics.results import cell_of
from population_trainer.core.system.autosave import Autosave
from population_trainer.core.tensors import Tensors
from population_trainer.engines.logs import telemetry
from population_trainer.engines.logs.bookmark import Bookmark
from population_trainer.engines.logs.chart import Chart
from population_trainer.engines.logs.curves import Curves

SECONDS = 2.0
MOST_SETTINGS = 200  # TensorBoard slows down beyond this
LONGEST_VALUE = 40  # in a tag for MLflow, which takes 250 characters in all

#: Takes the curves of each setting by its name, and whether they are the last.
Receiver = Callable[[dict[str, list[Curves]], bool], None]


@dataclass
class Followed:
    """A setting whose curves are logged."""

    name: str
    values: dict[str, Any]  # of its networks, as the population's settings have them
    first_seed: int | None = None  # of the network whose own logs are wanted too

    def members_of(self, settings: Tensors) -> Tensor:
        is_member = torch.ones(len(settings["seed"]), dtype=torch.bool)
        for key, value in self.values.items():
            is_member &= settings[key] == value
        return is_member.nonzero().flatten()


class Publisher:
    def __init__(
        self, population: Population, last: int, followed: list[Followed], receive: Receiver
    ) -> None:
        self.last, self.receive, self.clock = last, receive, Autosave(SECONDS)
        found = ((setting, setting.members_of(population.settings)) for setting in followed)
        self.members = {setting.name: members for setting, members in found if len(members)}
        firsts = {s.name: s.first_seed for s in followed}
        #: The networks whose own logs are wanted.
        self.firsts = torch.tensor(
            [
                int(m[0])
                for name, m in self.members.items()
                if int(population.settings["seed"][m[0]]) == firsts[name]
            ],
            dtype=torch.int64,
        )

    def publish(
        self, whole: Population, group: tuple[Tensor, Population] | None, is_closing: bool = False
    ) -> None:
        """`group` has the networks that are further on than `whole` knows. Without one, the fit has ended."""
        pieces = {}
        places = torch.full((len(whole),), -1)
        if group:
            places[group[0]] = torch.arange(len(group[0]))
        for name, members in self.members.items():
            inside, outside = places[members][places[members] >= 0], members[places[members] < 0]
            pieces[name] = [Curves.of(group[1], inside, self.last)] if group and len(inside) else []
            pieces[name] += [Curves.of(whole, outside, self.last, not group)] if len(outside) else []
        with self.clock.timed():
            self.receive(pieces, is_closing or not group)


def for_logger(population: Population, last: int, logger: Logger, bookmark: Bookmark) -> Publisher:
    """For a fit that has a logger of its own. With a grid, a setting's name comes before its tags."""
    telemetry.turn_off(type(logger))
    settings, factory = population.settings, population.factory
    group_settings: GroupSettings = factory.group_settings_of(settings)
    followed = []
    charts: dict[str, Chart] = {}
    for first in evenly(group_settings.firsts.tolist(), MOST_SETTINGS):
        own = settings_of(settings, factory.choices, first)
        values = {key: cell_of(own[key]) for key in group_settings.keys}
        if isinstance(logger, MLFlowLogger):
            name = _prefix_for_mlflow(values, taken=charts)
        else:
            name = "".join(f"{key}={value}/" for key, value in values.items())
        followed.append(Followed(name, {key: settings[key][first].item() for key in group_settings.keys}))
        charts[name] = Chart(logger, len(population) // len(group_settings), name, bookmark.step_for(logger))

    def receive(pieces: dict[str, list[Curves]], is_closing: bool) -> None:
        for name, own in pieces.items():
            charts[name].show(own, is_closing)
        bookmark.write(logger, min(chart.logged for chart in charts.values()))
        if is_closing and isinstance(logger, TensorBoardLogger):
            logger.finalize("success")  # or its thread would live on, and this process could not fork again

    return Publisher(population, last, followed, receive)


def _prefix_for_mlflow(values: dict[str, Any], taken: Collection[str]) -> str:
    """Lightning would drop each `=`, comma and bracket, and so give [1,2] and [12] the same curves."""

    def plain(text: Any) -> str:
        return re.sub(r"[^\w.-]+", "_", str(text), flags=re.ASCII).strip("_")[:LONGEST_VALUE] or "_"

    prefix = "".join(f"{plain(key)} {plain(value)}/" for key, value in values.items())
    return f"{prefix}setting {len(taken) + 1}/" if prefix in taken else prefix


def evenly(items: list[Any], most: int) -> list[Any]:
    return items if len(items) <= most else [items[k * (len(items) - 1) // (most - 1)] for k in range(most)]
