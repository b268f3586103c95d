"""Statistics over the folds of a cross-validation. This module does not import torch.

Folds are trained on much the same rows, so their scores move together, and more seeds bring no new rows.
Nadeau and Bengio's correction allows for that: the variance of a mean of n scores from k folds is
1/n + 1/(k - 1) of theirs, and not 1/n. The degrees of freedom are those of the folds alone.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from population_trainer.core.statistics.significance import partners_of

FOLD = "data.fold"  # of a task
FOLD_KEYS = FOLD, "fold"  # the second is the user's own key of a grid
#: Like the seed, these tell apart the networks of one setting.
WITHIN_SETTING = "data.number", *FOLD_KEYS


def folds_in(results: pd.DataFrame, keys: Collection[str] = ()) -> pd.Series | None:
    """Each network's fold, if a setting has several. `keys` are those that tell the settings apart."""
    found = (results[key] for key in FOLD_KEYS if key in results and key not in keys)
    return next((folds for folds in found if folds.nunique() > 1), None)


def count_in(results: pd.DataFrame) -> int:
    """The folds of one setting, or 0."""
    return 0 if (folds := folds_in(results)) is None else folds.nunique()


def independent_networks(networks: Any, folds: Any) -> Any:
    """How many independent ones would give a mean as exact as that of these."""
    return np.where(folds > 1, 1 / (1 / networks + 1 / np.maximum(folds - 1, 1)), networks)


def reach_of_mean(deviation: Any, networks: Any, folds: Any) -> Any:
    """Half the width of the mean's 95% interval. Without folds it is NaN."""
    from scipy.special import stdtrit  # slow to import, and `--help` has no use for it

    return stdtrit(folds - 1.0, 0.975) * deviation / np.sqrt(independent_networks(networks, folds))


def chance_of_excess(
    values: np.ndarray, settings: np.ndarray, pairs: np.ndarray, reference: int, folds: pd.Series
) -> np.ndarray:
    """As in significance.py, by the corrected paired t-test on ranks. It is NaN without two common folds."""
    from scipy.special import stdtr

    ranks = pd.Series(values, folds.index).rank()
    gaps = ranks - partners_of(ranks.to_numpy(), settings, pairs, reference)
    size, mean, deviation = (gaps.groupby(settings).agg(name).to_numpy() for name in ("count", "mean", "std"))
    count = folds.where(gaps.notna()).groupby(settings).nunique().to_numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        chance = stdtr(count - 1.0, -mean * np.sqrt(independent_networks(size, count)) / deviation)
    # Yes-or-no results may have no spread at all, which a t-test would take for certainty.
    chance = np.where(deviation > 0, chance, np.where(mean > 0, 0.5**count, 1))
    return np.where(count > 1, chance, np.nan)
