"""`ModelCheckpoint` for each network on its own scores, in a folder that is named after its settings."""

import copy
import itertools
import re
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from population_trainer import checkpoint
from population_trainer.backends.group import Group
from population_trainer.population import Population
from population_trainer.tensors import Tensors, picked


def folder_for(callback: ModelCheckpoint, group: Group, network: int) -> str:
    root = Path(group.fit.options["default_root_dir"] or ".")
    folder = Path(callback.dirpath or root / "checkpoints").resolve()
    if len(group.whole.population) == 1:
        return str(folder)
    name = ",".join(f"{key}={value}" for key, value in group.population.settings_of(network).items())
    return str(folder / re.sub(r"[^\w.,=+-]", "_", name))


class Keeper:
    """Holds each network's best state in memory, and writes the files when the population is saved."""

    def __init__(self, callback: ModelCheckpoint, group: Group) -> None:
        self.callback, self.group, self.population = callback, group, group.population
        networks = range(len(self.population))
        self.folders = [folder_for(callback, group, network) for network in networks]
        saved = [self._states_of(network).get(callback.state_key, {}) for network in networks]
        # As Lightning does, it starts afresh in another folder.
        saved = [
            s if s.get("dirpath") == folder else {} for s, folder in zip(saved, self.folders, strict=True)
        ]
        self.paths = [state.get("best_model_path") for state in saved]
        scores = [state.get("best_model_score") for state in saved]
        self.best = torch.tensor([torch.nan if s is None else float(s) for s in scores], dtype=torch.float64)
        self.kept = self.population.part(torch.arange(len(networks)))
        self.unwritten: dict[int, Tensors] = {}  # for each network, the values that its file's name may show

    def _states_of(self, network: int) -> dict[str, Any]:
        return self.population.extras.setdefault(network, {}).setdefault("callbacks", {})

    def after_validation(self, step: int, scores: Tensors) -> None:
        """The population must be up to date."""
        sign = 1 if self.callback.mode == "min" else -1
        score = scores[str(self.callback.monitor)].double()
        score = score.masked_fill(score.isnan(), sign * torch.inf)
        is_better = self.best.isnan() | (sign * score < sign * self.best)
        improved = (is_better & (self.population.progress["steps"] == step)).nonzero().flatten()
        if len(improved):
            self.best[improved] = score[improved]
            self.kept.put(improved, self.population.part(improved))
        counts = {
            "step": torch.tensor(step),
            "epoch": torch.tensor(self.group.fit.cadence.epoch_of(step - 1)),
        }
        self.unwritten |= {network: picked(scores, network) | counts for network in improved.tolist()}

    def write(self) -> None:
        for network, values in self.unwritten.items():
            earlier, path = self.paths[network], self._free_path(network, values)
            _save(path, self.kept, network)
            if (
                earlier
                and earlier != str(path)
                and Path(earlier).resolve().is_relative_to(self.folders[network])
            ):
                Path(earlier).unlink(missing_ok=True)
            self.paths[network] = str(path)
        self.unwritten = {}
        for network, (folder, best_path) in enumerate(zip(self.folders, self.paths, strict=True)):
            if best_path:
                self._states_of(network)[self.callback.state_key] = self._state(network, best_path)
            own = self.group.fit.folder
            if self.callback.save_last and not (own and own.resolve() == Path(folder)):
                _save(Path(folder, checkpoint.LAST), self.population, network)
        if self.group.has_first and self.paths[0]:
            self.callback.best_model_path, self.callback.best_model_score = (
                self.paths[0],
                self.best[0].clone(),
            )

    def _free_path(self, network: int, values: Tensors) -> Path:
        namer = copy.copy(self.callback)
        namer.dirpath = self.folders[network]
        paths = (namer.format_checkpoint_name(dict(values), ver=k or None) for k in itertools.count())
        return Path(next(path for path in paths if path == self.paths[network] or not Path(path).exists()))

    def _state(self, network: int, path: str) -> dict[str, Any]:
        """As `ModelCheckpoint.state_dict` has it."""
        score = self.best[network].clone()
        return {
            **{"monitor": self.callback.monitor, "dirpath": self.folders[network]},
            **dict.fromkeys(("best_model_score", "current_score", "kth_value"), score),
            **dict.fromkeys(("best_model_path", "kth_best_model_path"), path),
            "best_k_models": {path: score},
        }


def _save(path: Path, population: Population, network: int) -> None:
    checkpoint.save(path, population.part(torch.tensor([network])))
