"""Opens a checkpoint whose networks are to be rebuilt: it runs no stranger's code, and checks the scores."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from population_trainer.core import checkpoint
from population_trainer.core.errors import InputError, refuse
from population_trainer.core.population import Population
from population_trainer.engines.trained import TrainedPopulation
from population_trainer.experiment.configs import targets
from population_trainer.experiment.runs import trust, verification
from population_trainer.experiment.runs.job import Job, Project

#: The classes that the user names, each under its key, such as "model._target_", or under its stored name.
Classes = Mapping[str, str]
NOT_BUILT = "logger", "callbacks", "trainer"  # until the run is resumed


def open_checkpoint(
    project: Project, path: str | Path, classes: Classes | None = None, only: int | None = None
) -> TrainedPopulation:
    """The scores are checked on a sample of the networks, or on the `only` one that is wanted."""
    file = checkpoint.find(path)
    population = TrainedPopulation.of(read_run(file))
    names = _new_names(_built_part(population), classes or {}, file)
    population.notes = targets.renamed(population.notes, names)
    trust.check_config(project, _built_part(population), file, named=names.values())
    population.factory = Job.stored_in(project, population).factory(population)
    check_scores(path, population, verification.sample_of(population) if only is None else [only])
    return population


def read_run(file: Path) -> Population:
    """Only a checkpoint with a config says how its networks are built."""
    if "config" not in (population := checkpoint.read(file)).notes:
        fix = "it was saved from Python; open it with gatelab.load_population(path, make_module, datamodule)."
        raise refuse("ckpt_path", file, fix)
    return population


def _built_part(population: Population) -> dict[str, Any]:
    config = population.notes["config"] | population.notes.get("edits", {})
    return {key: value for key, value in config.items() if key not in NOT_BUILT}


def check_scores(path: str | Path, population: Population, replicas: Iterable[int]) -> None:
    rounding = verification.rounding_of(population.factory.data_source.options)
    for replica in replicas:
        if found := verification.discrepancy(population, replica, rounding):
            raise InputError(
                f"ckpt_path={path}: {found}. Its model, objective or task was edited since, or its weights "
                "were; go back to the code that made the checkpoint, or train again."
            )


def _new_names(sections: dict[str, Any], classes: Classes, file: Path) -> dict[str, str]:
    """By stored name. A class that is still there is not swapped for another, which might train otherwise."""
    names = {}
    for key, old in targets.targets_in(sections).items():
        if (new := classes.get(key, classes.get(str(old)))) is None:
            continue
        named = targets.imported(key, new)
        try:
            trust.check_targets({key: old}, file)
            stored = targets.imported(key, old)
        except InputError:
            stored = named
        if stored is not named:
            raise refuse(
                key, new, f"the checkpoint was trained with {old}, which still exists; leave this out."
            )
        names[old] = new
    return names
