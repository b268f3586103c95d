"""Which networks a report looks at closely: one from each of the best settings, or one that is asked for."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from gatelab.analysis.plots.swept import setting_name
from gatelab.project.gatelab_project import PROJECT
from population_trainer.core import checkpoint
from population_trainer.core.errors import InputError, whole_number
from population_trainer.core.population import Population
from population_trainer.experiment.runs.folders import RUN, Collection, Manifest
from population_trainer.experiment.runs.opening import open_checkpoint

FEW_SETTINGS = 3


@dataclass
class ChosenSetting:
    """Where the networks of one setting are kept."""

    name: str
    folder: Path
    manifest: Manifest
    classes: dict[str, str]  # that the user names
    rank: int = 1
    results: pd.DataFrame = field(default_factory=pd.DataFrame)  # in every folder; empty if it is unfinished
    home: str = ""  # this folder, as the results name it
    replicas: np.ndarray | None = None  # those of the setting in this folder; None is all
    asked_for: int | None = None  # the replica to show, as this folder counts

    def load(self, checked: int | None = None) -> tuple[Population, np.ndarray]:
        """The stored scores are checked on a sample of the networks, or on the `checked` one alone."""
        if not checkpoint.newest(self.folder):
            raise InputError("this run kept no checkpoint; rerun it with trainer.enable_checkpointing=true.")
        population = open_checkpoint(PROJECT, self.folder, self.classes, checked)
        return population, np.arange(len(population)) if self.replicas is None else self.replicas

    def shown_among(self, replicas: np.ndarray) -> int:
        """Unless one is asked for, the one that its run printed, or the first. The best would flatter."""
        if self.asked_for is not None:
            return self.asked_for
        printed = self.manifest.config["replica"]
        return printed if printed in replicas else int(replicas[0])


def ranks_of(collection: Collection, summary: pd.DataFrame) -> np.ndarray:
    """For each network, the rank of its setting, from 1."""
    if not (keys := collection.keys):
        return np.ones(len(collection.results), int)
    ranks = pd.MultiIndex.from_frame(summary[keys].astype(object))
    return ranks.get_indexer(pd.MultiIndex.from_frame(collection.results[keys].astype(object))) + 1


def manifests_of(collection: Collection) -> dict[str, Manifest]:
    """By the `folder` column of the results."""
    runs = {path.resolve(): run for path, run in collection.runs.items()}
    return {name: runs[(collection.root / name).resolve()] for name in collection.results["folder"].unique()}


def chosen_settings(
    collection: Collection,
    summary: pd.DataFrame,
    best: int | None,
    rank: int | None = None,
    replica: int | None = None,
) -> list[ChosenSetting]:
    """The `best` settings, and that of `rank`. `replica` counts within that one, or else within the best."""
    asked = {} if rank is None and replica is None else {rank or 1: replica}
    if rank is not None:
        whole_number("--rank", rank, 1, max(1, len(summary)))
    if not len(summary):
        return _unfinished(collection, max(len(asked), 1 if best is None else best), replica)
    if best is None:
        best = len(summary) if len(summary) <= FEW_SETTINGS else 1
    wanted = dict.fromkeys(range(1, min(best, len(summary)) + 1)) | asked
    ranks = ranks_of(collection, summary)
    return [setting_at(collection, collection.results[ranks == k], k, wanted[k]) for k in sorted(wanted)]


def setting_at(
    collection: Collection, rows: pd.DataFrame, rank: int, replica: int | None = None
) -> ChosenSetting:
    place = 0 if replica is None else whole_number("--replica", replica, 0, len(rows) - 1)
    (shown,) = rows.iloc[[place]].to_dict("records")
    home, keys = shown["folder"], collection.keys
    replicas = rows["replica"][rows["folder"] == home].to_numpy(copy=True)
    name = f"Rank {rank}: {setting_name(shown, keys)}" if keys else "A close look"
    if len(replicas) < len(rows):
        name += f" ({len(replicas):,} of {len(rows):,} networks: those in {home})"
    folder, manifest = (collection.root / home).resolve(), manifests_of(collection)[home]
    asked_for = None if replica is None else shown["replica"]
    return ChosenSetting(name, folder, manifest, collection.classes, rank, rows, home, replicas, asked_for)


def _unfinished(collection: Collection, most: int, replica: int | None) -> list[ChosenSetting]:
    """The runs that have saved a checkpoint so far."""
    folders = [collection.root / folder for folder in collection.unfinished["folder"]]
    name, saved = "Unfinished, at its last checkpoint", list(filter(checkpoint.newest, folders))[:most]
    return [
        ChosenSetting(name, path, Manifest.read(path / RUN), collection.classes, rank, asked_for=replica)
        for rank, path in enumerate(saved, 1)
    ]
