"""Opens a run's checkpoint, or one that was saved from Python."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gatelab.project.gatelab_project import PROJECT
from population_trainer.core.errors import InputError
from population_trainer.engines.trained import TrainedPopulation
from population_trainer.experiment.runs import verification
from population_trainer.experiment.runs.opening import Classes, check_scores, open_checkpoint


def load_population(
    path: str | Path,
    make_module: Callable[..., Any] | None = None,
    datamodule: Any = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    classes: Classes | None = None,
) -> TrainedPopulation:
    """Every network of a checkpoint, or of the newest one in a run's folder.

    A run's config says how to build them. One that was saved from Python needs the `make_module` of its fit.
    With the `datamodule` of that fit too, its stored scores are checked.
    """
    if make_module is None:
        if datamodule is not None or grid is not None:
            raise InputError("load_population takes a datamodule or a grid only with a make_module.")
        return open_checkpoint(PROJECT, path, classes)
    if classes:
        raise InputError("load_population takes either make_module or classes, and not both.")
    population = TrainedPopulation.load(path, make_module, datamodule, grid)
    if datamodule is not None:
        check_scores(path, population, verification.sample_of(population))
    return population


def load(path: str | Path, replica: int = 0, classes: Classes | None = None) -> Any:
    """One network of a checkpoint, as an ordinary module in evaluation mode."""
    return open_checkpoint(PROJECT, path, classes, only=replica).module(replica)
