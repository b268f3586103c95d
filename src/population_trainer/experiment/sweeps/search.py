"""Draws the settings of a search: points that cover the given intervals more evenly than random ones."""

import math
from typing import Any

import numpy as np
from hydra.core.override_parser.types import Override

from population_trainer.core.errors import InputError, refuse, whole_number

SAMPLES = "hydra.sweeper.samples"
MOST_SAMPLES = 100_000
FEWEST_DIGITS = 4


def draw(overrides: list[Override], samples: Any) -> dict[str, list[Any]]:
    """For each key that is given an interval, its value in each setting. A command always draws the same."""
    intervals = [override for override in overrides if override.is_interval_sweep()]
    if not intervals:
        if samples is not None:
            fix = "there is nothing to draw; give a key an interval, as in 'optimizer.lr=interval(0.1,1)'."
            raise refuse(SAMPLES, samples, fix)
        return {}
    if samples is None:
        raise InputError(f"{intervals[0].input_line}: say how many settings to draw, as in {SAMPLES}=100.")
    from scipy.stats import qmc

    points = qmc.Halton(len(intervals), rng=0).random(whole_number(SAMPLES, samples, 2, MOST_SAMPLES))
    columns = [_values(override, shares) for override, shares in zip(intervals, points.T, strict=True)]
    settings = dict.fromkeys(zip(*columns, strict=True))  # whole numbers may repeat
    return {override.key_or_group: [row[k] for row in settings] for k, override in enumerate(intervals)}


def _values(override: Override, shares: np.ndarray) -> list[Any]:
    interval: Any = override.value()
    low, high, is_logarithmic = interval.start, interval.end, "log" in interval.tags
    if override.key_or_group == "seed":
        raise InputError(f"{override.input_line}: seeds are not searched; use replicas, or seed=range(N).")
    if not (0 if is_logarithmic else -math.inf) < low < high < math.inf:
        ends = "two finite ends above 0" if is_logarithmic else "two finite ends"
        raise InputError(f"{override.input_line}: give {ends}, the lower one first.")
    is_whole = isinstance(low, int) and isinstance(high, int)
    end = high + is_whole
    values = low * (end / low) ** shares if is_logarithmic else low + (end - low) * shares
    if is_whole:
        return np.floor(values).clip(low, high).astype(int).tolist()
    # As few digits as keep them apart, since they are typed again to rerun a setting.
    for digits in range(FEWEST_DIGITS, 18):
        rounded = [min(max(float(f"{value:.{digits}g}"), low), high) for value in values]
        if len(set(rounded)) == len(values):
            break
    return rounded
