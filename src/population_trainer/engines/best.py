"""`ModelCheckpoint` for each network on its own scores, in a folder that is named after its settings."""

import copy
import itertools
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from population_trainer.core import checkpoint
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors, picked, strip_prefix
from population_trainer.engines.group import Group


def folder_for(callback: ModelCheckpoint, group: Group, network: int) -> str:
    root = Path(group.fit.options["default_root_dir"] or ".")
    folder = Path(callback.dirpath or root / "checkpoints").resolve()
    if len(group.whole.population) == 1:
        return str(folder)
    name = ",".join(f"{key}={value}" for key, value in group.population.settings_of(network).items())
    return str(folder / re.sub(r"[^\w.,=+-]", "_", name))


@dataclass
class _File:
    score: float
    slot: int  # the population of `Keeper.slots` that holds its state
    path: str | None = None
    values: Tensors | None = None  # that its name may show


class BestCheckpoints:
    """Holds each network's best states in memory, and writes the files when the population is saved."""

    def __init__(self, callback: ModelCheckpoint, group: Group) -> None:
        self.callback, self.group, self.population = callback, group, group.population
        self.sign, networks = 1 if callback.mode == "min" else -1, range(len(self.population))
        self.folders = [folder_for(callback, group, network) for network in networks]
        self.files = list(map(self._saved_files, networks))  # each network's, oldest first
        self.bars = torch.tensor(list(map(self._bar, self.files)), dtype=torch.float64)
        self.slots: dict[int, Population] = {}
        self.outdated: list[tuple[int, str]] = []

    def _states_of(self, network: int) -> dict[str, Any]:
        return self.population.extras.setdefault(network, {}).setdefault("callbacks", {})

    def _saved_files(self, network: int) -> list[_File]:
        """As Lightning does, it starts afresh in another folder."""
        state = self._states_of(network).get(self.callback.state_key, {})
        scores = state["best_k_models"] if state.get("dirpath") == self.folders[network] else {}
        return [_File(float(score), slot, path) for slot, (path, score) in enumerate(scores.items())]

    def _badness(self, file: _File) -> float:
        return self.sign * file.score

    def _bar(self, files: list[_File]) -> float:
        """What a score must beat, or NaN while there is room for any."""
        return max(map(self._badness, files)) if len(files) >= self.callback.save_top_k else torch.nan

    def after_validation(self, step: int, epoch: int, arrays: Tensors, gather: Callable[[], None]) -> None:
        """`gather` brings the population up to date."""
        scores = strip_prefix("watched", arrays)
        score = scores[str(self.callback.monitor)].double()
        score = score.masked_fill(score.isnan(), self.sign * torch.inf)
        is_better = self.bars.isnan() | (self.sign * score < self.bars)
        counts = {"step": step, "epoch": epoch}
        moment, by_slot = {name: torch.tensor(count) for name, count in counts.items()}, defaultdict(list)
        for network in (is_better & (arrays["progress/steps"] == step)).nonzero().flatten().tolist():
            slot = self._free_slot(network)
            self.files[network].append(
                _File(float(score[network]), slot, None, picked(scores, network) | moment)
            )
            self.bars[network] = self._bar(self.files[network])
            by_slot[slot].append(network)
        if by_slot:
            gather()
        for slot, networks in by_slot.items():
            if slot not in self.slots:
                self.slots[slot] = self.population.part(torch.arange(len(self.population)))
            self.slots[slot].put(torch.tensor(networks), self.population.part(torch.tensor(networks)))

    def _free_slot(self, network: int) -> int:
        files = self.files[network]
        if len(files) < self.callback.save_top_k:
            return len(files)
        worst = files.pop(max(range(len(files)), key=lambda place: self._badness(files[place])))
        self.outdated += [(network, worst.path)] if worst.path else []
        return worst.slot

    def write(self) -> None:
        own = self.group.fit.folder
        for network, (folder, files) in enumerate(zip(self.folders, self.files, strict=True)):
            for file in (file for file in files if file.path is None):
                file.path = self._free_path(network, file)
                _save(Path(file.path), self.slots[file.slot], network)
            if files:
                self._states_of(network)[self.callback.state_key] = self._state(network)
            if self.callback.save_last and not (own and own.resolve() == Path(folder)):
                _save(Path(folder, checkpoint.LAST), self.population, network)
        for network, path in self.outdated:
            is_taken_again = any(file.path == path for file in self.files[network])
            if not is_taken_again and Path(path).resolve().is_relative_to(self.folders[network]):
                Path(path).unlink(missing_ok=True)
        self.outdated = []
        if self.group.has_first and self.files[0]:
            state = self._state(0)
            vars(self.callback).update({name: state[name] for name in state if "best" in name})

    def _free_path(self, network: int, file: _File) -> str:
        namer = copy.copy(self.callback)
        namer.dirpath = self.folders[network]
        paths = (
            namer.format_checkpoint_name(dict(file.values or {}), ver=k or None) for k in itertools.count()
        )
        taken = {other.path for other in self.files[network]}
        return next(
            path
            for path in paths
            if path not in taken and ((network, path) in self.outdated or not Path(path).exists())
        )

    def _state(self, network: int) -> dict[str, Any]:
        """As `ModelCheckpoint.state_dict` has it."""
        files = self.files[network]
        best, worst = min(files, key=self._badness), max(files, key=self._badness)
        scores = {file.path: torch.tensor(file.score, dtype=torch.float64) for file in files}
        return {
            "monitor": self.callback.monitor,
            "dirpath": self.folders[network],
            "best_model_path": best.path,
            "best_model_score": scores[best.path],
            "kth_best_model_path": worst.path,
            "kth_value": scores[worst.path],
            "current_score": scores[files[-1].path],
            "best_k_models": scores,
        }


def _save(path: Path, population: Population, network: int) -> None:
    checkpoint.save(path, population.part(torch.tensor([network])))
