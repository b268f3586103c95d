"""Opens a run's checkpoint."""

from pathlib import Path
from typing import Any

from gatelab.project.gatelab_project import PROJECT
from population_trainer import Population
from population_trainer.experiment.runs.opening import Classes, open_checkpoint


def load_population(path: str | Path, classes: Classes | None = None) -> Population:
    """Every network of a checkpoint, or of the newest one in a run's folder."""
    return open_checkpoint(PROJECT, path, classes)


def load(path: str | Path, replica: int = 0, classes: Classes | None = None) -> Any:
    """One network of a checkpoint, as an ordinary module in evaluation mode."""
    return open_checkpoint(PROJECT, path, classes, only=replica).module(replica)
