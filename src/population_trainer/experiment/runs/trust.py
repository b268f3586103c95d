"""Keeps a checkpoint from running code that was sent along with it.

Importing a module runs it, so a checkpoint's `_target_`s are looked at before any is imported. A module that
is already imported passes, and that is how a user vouches for a class: by naming it, which imports it.
"""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from population_trainer.core.errors import refuse
from population_trainer.experiment.configs import targets
from population_trainer.experiment.configs.imports import Location, is_users, locate
from population_trainer.experiment.runs.job import Project

MANIFESTS = "run.json", "sweep.json"


def check_config(
    project: Project, config: dict[str, Any], checkpoint: Path, named: Collection[str] = ()
) -> None:
    """A target is called with the checkpoint's arguments, so it must be the user's, or harmless."""
    check_targets(config, checkpoint)
    for key, name in targets.targets_in(config).items():
        fix = f"If the class was renamed or moved, give its new name: {targets.how_to_name(key, 'NEW')}"
        target = targets.imported(key, name, fix)
        file = getattr(sys.modules.get(getattr(target, "__module__", "")), "__file__", None)
        is_own = file is not None and is_users(Path(file), project.source)
        if not (name in named or is_own or project.is_harmless(target)):
            fix = "opening the checkpoint would call it. If you trust that, name it yourself: "
            raise refuse(key, name, fix + targets.how_to_name(key, name))


def check_targets(config: dict[str, Any], checkpoint: Path) -> None:
    places = {checkpoint.absolute(), checkpoint.resolve()}
    for key, target in targets.targets_in(config).items():
        path = locate(str(target))
        for location in path:
            if location.file and location.module not in sys.modules:
                if location.file.stem == "__main__":
                    raise refuse(key, target, "the checkpoint names a program, not a class; do not open it.")
                if any(_came_with(place, location.file, path[0]) for place in places):
                    fix = (
                        f"this would run {location.file}, which may have come with the checkpoint. "
                        f"If you trust that file, name the class yourself: {targets.how_to_name(key, target)}"
                    )
                    raise refuse(key, target, fix)


def _came_with(checkpoint: Path, file: Path, top: Location) -> bool:
    """`top` is the first part of the module's name: the module itself, or its outermost package."""
    file = file.resolve()
    packages = [folder.resolve() for folder in top.folders if file.is_relative_to(folder.resolve())]
    if any(checkpoint.is_relative_to(package) for package in packages):
        return True
    root = (packages[0] if packages else file).parent
    run = checkpoint.parent.parent if checkpoint.parent.name == "checkpoints" else checkpoint.parent
    if root in (checkpoint.parent, run) or (root == run.parent and _holds_results(root)):
        return True
    # The checkpoint may have been copied out of the folder that it came in.
    return any(_holds_results(folder) for folder in file.parents if root in folder.parents)


def _holds_results(folder: Path) -> bool:
    return any((folder / name).exists() for name in MANIFESTS)
