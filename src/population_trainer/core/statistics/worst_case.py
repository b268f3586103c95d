"""Counts a diverged network as the worst in a statistic. This module does not import torch.

Every median, mean, quantile and test of a score is taken from the values that these functions give.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from population_trainer.core.statistics import objective
from population_trainer.core.statistics.divergence import is_lost
from population_trainer.core.statistics.results import scores_in


def worst_of(name: str, scores: Collection[str], config: dict[str, Any]) -> float:
    """NaN if neither the score's name nor the config says which way is better."""
    match objective.direction_of(name, scores, config):
        case "minimize":
            return math.inf
        case "maximize":
            return 0.0 if objective.is_accuracy(name) else -math.inf
    return math.nan


def with_worst(values: np.ndarray, has_failed: np.ndarray, worst: float) -> np.ndarray:
    """The networks lie along the last axis.

    Without a worst value, one failure blanks them all, since a statistic of the others would flatter.
    """
    if math.isnan(worst):
        return np.where(has_failed.any(-1, keepdims=True), math.nan, values)
    return np.where(has_failed, worst, values)


def counted(
    results: pd.DataFrame,
    name: str,
    config: dict[str, Any] | None = None,
    settings: np.ndarray | None = None,
) -> pd.Series:
    """A score of each network, which is NaN only if it is to be left out.

    If the results are of several settings, `settings` has a number for each network's.
    """
    values, diverged = results[name].to_numpy(float), (results["status"] == "diverged").to_numpy()
    if np.isfinite(values).all() and not diverged.any():
        return pd.Series(values, results.index)
    steps = results["steps"].to_numpy() if "steps" in results else np.zeros(len(results))
    networks = pd.DataFrame({"measured": np.where(np.isnan(values), math.inf, steps), "diverged": diverged})
    settings = np.zeros(len(results)) if settings is None else settings
    groups = networks.groupby(settings)
    measured_from = groups["measured"].transform("min").to_numpy()
    # A setting may lack a score that others have. If all its networks diverged, nothing shows that.
    has_score = (measured_from < math.inf) | groups["diverged"].transform("all").to_numpy()
    has_failed = is_lost(values, steps, measured_from) | (diverged & has_score)
    worst = worst_of(name, scores_in(results), config or {})
    if math.isnan(worst):
        has_failed = np.isin(settings, settings[has_failed])
    return pd.Series(np.where(has_failed, worst, values), results.index)


def quantiles_of_sorted(ordered: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """[shares, rows], leaving out NaN. NumPy's own is slow with those, and gives NaN beside an infinity."""
    counts = np.full(len(ordered), ordered.shape[1])
    if np.isnan(ordered[:, -1]).any():
        counts -= np.isnan(ordered).sum(1)
    places, rows = np.outer(shares, (counts - 1).clip(0)), np.arange(len(ordered))
    low, high = (ordered[rows, whole(places).astype(int)].astype(float) for whole in (np.floor, np.ceil))
    with np.errstate(invalid="ignore"):
        return np.where(low == high, low, low * (1 - places % 1) + high * (places % 1))
