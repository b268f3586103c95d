"""How the networks of one setting stand against simple models, on a dataset."""

import math

import numpy as np
import pandas as pd
import torch

from gatelab.analysis.diagnosis.stack import Stack
from gatelab.analysis.network import Network
from gatelab.analysis.references import LINEAR, references_on
from gatelab.baselines import STANDARD_ERRORS
from population_trainer.core.population import Population
from population_trainer.core.statistics.folds import FOLD, independent_networks
from population_trainer.core.statistics.tables import score_text_of
from population_trainer.core.statistics.worst_case import counted
from population_trainer.core.tensors import Tensors


class Standing:
    def __init__(self, network: Network, results: pd.DataFrame) -> None:
        """`results` are those of the setting of `network`, which must have a baseline."""
        assert network.baseline is not None
        self.baseline, self.networks = network.baseline, len(results)
        folds = torch.tensor(results[FOLD].to_numpy(int)) if network.data.split.folds else None
        self.references = references_on(network, torch.tensor(results["seed"].to_numpy()), folds)
        self.splits = len(self.references.models)
        self.score = counted(results, self.baseline.score_name).iloc[: self.splits].mean()
        self.means = self.references.models.mean()
        self.is_held_out = network.data.judges_held_out
        self.independent_splits = self.splits if network.data.seed is None else 1
        if folds is not None:
            self.independent_splits = independent_networks(self.splits, network.data.split.folds)

    @property
    def is_behind(self) -> bool:
        """Whether a simple model does better, by enough to matter and by more than chance."""
        best = self.means.max()
        chance = STANDARD_ERRORS * self.baseline.standard_error(best, self.references.judged_rows)
        margin = max(self.baseline.noticeable, chance / math.sqrt(self.independent_splits))
        # On noise, a model can do better than the networks and still have learned nothing.
        has_learned = best > self.references.baseline.mean() + margin
        return bool(self.is_held_out and has_learned and best > self.score + margin)

    def baselines_line(self, rows: str = "the same rows") -> str:
        name, baseline = self.baseline.name, self._text(self.references.baseline.mean())
        scores = f"{name} {baseline}, {LINEAR} {self._text(self.means[LINEAR])}"
        if self.splits == self.networks:
            return f"Baselines on {rows}: {scores}."
        first = f"the first {self.splits:,} networks, which score {self._text(self.score)}"
        return f"Baselines on the rows of {first}: {scores}."

    def lag_line(self) -> str:
        return f"{str(self.means.idxmax()).capitalize()} does better, with {self._text(self.means.max())}."

    def _text(self, score: float) -> str:
        return score_text_of(self.baseline.score_name, score)


def standing_of(network: Network, results: pd.DataFrame) -> Standing | None:
    return Standing(network, results) if network.baseline else None


def thresholds_of(population: Population) -> np.ndarray | float:
    """The score that counts as solved, for all networks or for each. NaN if every row must be right."""
    data = population.data()
    if (accuracy := getattr(data, "solved_accuracy", None)) is not None:
        return accuracy
    if (baseline := getattr(data, "baseline", None)) is None:
        return math.nan

    def threshold(stack: Stack, member: Tensors) -> Tensors:
        _, y, w = stack.table(member)
        return {"threshold": baseline.beyond_chance(y, w)}

    thresholds = Stack(Network(population, 0)).each(threshold, torch.arange(len(population)))["threshold"]
    return thresholds.double().numpy().round(6)
