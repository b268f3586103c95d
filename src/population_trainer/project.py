"""What runs and sweeps need from the template that uses them."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import pandas as pd
from omegaconf import DictConfig

if TYPE_CHECKING:
    from population_trainer.blueprint import Blueprint
    from population_trainer.configs.job import Job, Setup
    from population_trainer.population import Population
    from population_trainer.runs.folders import Collection

Config = dict[str, Any]


class Project(Protocol):
    conf: Path  # the folder of its config files
    source: Path  # the folder of its package
    #: The keys that take a list of whole numbers, each of which is trained with every other setting.
    listable: tuple[str, ...]
    #: By key and default of format 1, the default of today that builds the same object in its place.
    successors: dict[tuple[str, str], str]

    def train(self, cfg: DictConfig) -> "Population":
        """The user's own function, which calls `PopulationTrainer.fit`."""

    def builders(self, cfg: DictConfig) -> tuple[Callable[..., Any], Any]:
        """The `make_module` and the data module that `train` would pass to `fit`."""

    def resolved(self, cfg: DictConfig) -> Config:
        """The config as plain data, checked as far as that needs nothing built."""

    def check(self, setup: "Setup") -> dict[str, str]:
        """Refuses what could not be trained. Gives the typed keys that have no effect, with reasons."""

    def bytes_kept_in_sweep(self, setup: "Setup") -> float:
        """The memory that a sweep holds for a job until its end."""

    def kept_of(self, blueprint: "Blueprint") -> Config:
        """What a checkpoint must hold so as not to depend on other files."""

    def restore(self, config: Config, kept: Config) -> None:
        """Changes the config to use what was kept."""

    def is_harmless(self, target: Any) -> bool:
        """Whether the config in a stranger's checkpoint may call it."""

    def results_of(self, population: "Population") -> pd.DataFrame: ...

    def hparams_of(self, config: Config) -> Config:
        """The entries of a flat config that TensorBoard's table shows."""

    def drawings_of_run(
        self, job: "Job", population: "Population", results: pd.DataFrame, events: Path | None
    ) -> list[Callable[[], None]]:
        """Functions that each draw some of the figures. They may be called side by side."""

    def show_sweep(self, collection: "Collection", summary: pd.DataFrame) -> None: ...

    def draw_sweep(self, collection: "Collection", summary: pd.DataFrame, events: Path | None) -> None: ...
