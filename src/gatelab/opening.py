"""Opens a checkpoint whose networks are to be rebuilt: it runs no stranger's code, and checks the scores."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from gatelab import checkpoint, specs, trust, verification
from gatelab.errors import InputError, refuse
from gatelab.module import GateModule
from gatelab.population import Population

#: The classes that the user names, each under its key, such as "model._target_", or under its stored name.
Classes = Mapping[str, str]


def load(path: str | Path, replica: int = 0, classes: Classes | None = None) -> GateModule:
    """One network of a checkpoint, as an ordinary module in evaluation mode."""
    return open_checkpoint(path, classes, replica)[0].module(replica).eval()


def open_checkpoint(
    path: str | Path, classes: Classes | None = None, only: int | None = None
) -> tuple[Population, dict[str, Any]]:
    """The population and its config. The scores are checked on a sample, or on the `only` network wanted."""
    file = checkpoint.find(path)
    population, saved = checkpoint.read(file)
    sections = {field.name: getattr(population.recipe, field.name) for field in fields(population.recipe)}
    if names := _new_names(sections, classes or {}, file):
        sections, saved = specs.renamed(sections, names), specs.renamed(saved, names)
        population = replace(population, recipe=replace(population.recipe, **sections))
    trust.check_targets(sections, file)
    for key, target in specs.targets_in(sections).items():
        fix = f"If the class was renamed or moved, give its new name: {specs.how_to_name(key, 'NEW')}"
        specs.imported(key, target, fix)
    check_scores(path, population, saved, verification.sample_of(population) if only is None else [only])
    return population, saved


def check_scores(
    path: str | Path, population: Population, saved: dict[str, Any], replicas: list[int]
) -> None:
    rounding = verification.rounding_of(saved.get("config", {}).get("trainer", {}))
    for replica in replicas:
        if found := verification.discrepancy(population, replica, rounding):
            raise InputError(
                f"ckpt_path={path}: {found}. Its model, objective or task was edited since, or its weights "
                "were; go back to the code that made the checkpoint, or train again."
            )


def _new_names(sections: dict[str, Any], classes: Classes, file: Path) -> dict[str, str]:
    """By stored name. A class that is still there is not swapped for another, which might train otherwise."""
    targets, names = specs.targets_in(sections), {}
    for key, old in targets.items():
        if (new := classes.get(key, classes.get(str(old)))) is None:
            continue
        named = specs.imported(key, new)
        try:
            trust.check_targets({key: old}, file)
            stored = specs.imported(key, old)
        except InputError:
            stored = named
        if stored is not named:
            raise refuse(
                key, new, f"the checkpoint was trained with {old}, which still exists; leave this out."
            )
        names[old] = new
    return names
