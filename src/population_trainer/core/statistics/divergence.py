"""Tells a score that has diverged from one that was not measured. This module does not import torch.

Both are stored as NaN. A score of a whole epoch, for example, has no value until the first epoch ends.
"""

import math
import re
from collections.abc import Mapping

import numpy as np


def is_of_test_rows(name: str) -> bool:
    """Such a score must never choose among settings, or it would no longer be a fair test of the best."""
    return bool(re.match(r"(median_)?test[_/]", name))


def first_measured(steps: np.ndarray | list[int], values: np.ndarray) -> float:
    """The first step at which any network has a value. `values` has an entry or a row for each step."""
    has_value = ~np.isnan(values).reshape(len(values), -1).all(1)
    return np.asarray(steps, float)[has_value].min(initial=math.inf)


def is_lost(values: np.ndarray, steps: np.ndarray, measured_from: float | np.ndarray) -> np.ndarray:
    """Where a score is not finite, although its network has made enough updates for it to be measured."""
    is_waiting = (steps == 0) & steps.any()  # the eager engine trains one network after another
    return np.isinf(values) | (np.isnan(values) & (steps >= measured_from) & ~is_waiting)


def has_diverged(
    scores: Mapping[str, np.ndarray], steps: np.ndarray, measured_from: Mapping[str, float]
) -> np.ndarray:
    """For the networks of one run. `measured_from` has whatever the run's curves show of each score."""
    diverged = np.zeros(len(steps), bool)
    for name, values in scores.items():
        if not is_of_test_rows(name):
            first = min(first_measured(steps, values), measured_from.get(name, math.inf))
            if first == math.inf and not name.startswith("train"):  # only those wait for an epoch's end
                first = 0
            diverged |= is_lost(values, steps, first)
    return diverged
