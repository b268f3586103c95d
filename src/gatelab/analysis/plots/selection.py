"""Which networks a report looks at closely: one from each of the best settings."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from gatelab.analysis.plots.swept import setting_name
from gatelab.project.api import load_population
from population_trainer import checkpoint
from population_trainer.errors import InputError
from population_trainer.population import Population
from population_trainer.runs.folders import RUN, Collection, Manifest

FEW_SETTINGS = 3


@dataclass
class ChosenSetting:
    """Where the networks of one setting are kept."""

    name: str
    folder: Path
    manifest: Manifest
    replicas: np.ndarray | None = None  # those of the setting in this folder; None is all
    classes: dict[str, str] = field(default_factory=dict)  # that the user names

    def load(self) -> tuple[Population, np.ndarray]:
        if not checkpoint.newest(self.folder):
            raise InputError("this run kept no checkpoint; rerun it with trainer.enable_checkpointing=true.")
        population = load_population(self.folder, self.classes)
        return population, np.arange(len(population)) if self.replicas is None else self.replicas

    def shown_among(self, replicas: np.ndarray) -> int:
        """The replica that its run printed, or else the setting's first. The best one would flatter."""
        printed = self.manifest.config["replica"]
        return printed if printed in replicas else int(replicas[0])


def chosen_settings(collection: Collection, summary: pd.DataFrame, best: int | None) -> list[ChosenSetting]:
    """With nothing finished, the runs that have saved a checkpoint so far."""
    if not len(summary):
        folders = [collection.root / folder for folder in collection.unfinished["folder"]]
        saved = [folder for folder in folders if checkpoint.newest(folder)][: 1 if best is None else best]
        return [
            ChosenSetting(
                "Unfinished, at its last checkpoint",
                path,
                Manifest.read(path / RUN),
                None,
                collection.classes,
            )
            for path in saved
        ]
    if best is None:
        best = len(summary) if len(summary) <= FEW_SETTINGS else 1
    keys, runs, chosen = collection.keys, {path.resolve(): run for path, run in collection.runs.items()}, []
    for rank, setting in enumerate(summary.head(best).to_dict("records"), 1):
        rows = collection.results
        for key in keys:
            rows = rows[rows[key] == setting[key]]
        home = rows["folder"].iloc[0]
        folder, replicas = (collection.root / home).resolve(), rows["replica"][rows["folder"] == home]
        name = f"Rank {rank}: {setting_name(setting, keys)}" if keys else "The network"
        if len(replicas) < len(rows):
            name += f" ({len(replicas):,} of {len(rows):,} networks: those in {home})"
        chosen.append(
            ChosenSetting(name, folder, runs[folder], replicas.to_numpy(copy=True), collection.classes)
        )
    return chosen
