"""Compares each setting with the best, or two with each other. This module does not import torch."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from population_trainer.core.errors import InputError, one_of, refuse
from population_trainer.core.statistics import folds, objective
from population_trainer.core.statistics.results import has_verdicts, is_solved, scores_in, steps_to_solve
from population_trainer.core.statistics.significance import (
    FEWEST_SEEDS,
    LEVEL,
    TESTS,
    chance_of_clean_sweep,
    chance_of_excess,
)
from population_trainer.core.statistics.worst_case import counted, worst_of

BEST, AS_GOOD, WORSE, TOO_FEW = "best", "as good", "worse", "too few seeds"


def per_network(
    results: pd.DataFrame, score: str, config: dict[str, Any], settings: np.ndarray | None = None
) -> pd.Series:
    """A network that diverged has the worst score, and an unsolved one the most steps."""
    if score == "solved":
        return is_solved(results).astype(float)
    if score == "steps_to_solve":
        return steps_to_solve(results)
    return counted(results, score, config, settings)


def versus_best(
    best: int,
    settings: np.ndarray,
    results: pd.DataFrame,
    badness: list[pd.Series],
    fold: pd.Series | None = None,
) -> np.ndarray:
    """What its seeds say of each setting. It is worse than `best` if it is so on any measure.

    `settings` numbers each network's setting from 0, and `badness` has measures on which lower is better.
    The level is divided among all the comparisons, since the best was picked for looking good.
    """
    pairing = results[["seed"]].assign(fold=fold)
    if "data.number" in results and pairing[settings == best].duplicated().any():
        pairing = pairing.assign(function=results["data.number"])
    pairs = pairing.groupby(list(pairing), dropna=False).ngroup().to_numpy()
    is_folded = (
        np.zeros(settings.max() + 1, bool) if fold is None else fold.groupby(settings).count().to_numpy() > 0
    )
    is_folded = is_folded | is_folded[best]
    level = LEVEL / (settings.max() * len(badness))
    is_worse, has_too_few = np.zeros((2, settings.max() + 1), bool)
    for values in badness:
        chance = chance_of_excess(values.to_numpy(), settings, pairs, best)
        groups = values.groupby(settings)
        seeds = groups.count().clip(upper=groups.count()[best]).to_numpy()
        is_untold = (seeds < FEWEST_SEEDS) | (TESTS * chance_of_clean_sweep(seeds) >= level)
        if fold is not None:
            by_folds = folds.chance_of_excess(values.to_numpy(), settings, pairs, best, fold)
            chance, is_untold = np.where(is_folded, [by_folds, np.isnan(by_folds)], [chance, is_untold])
        is_worse |= chance < level
        has_too_few |= is_untold > 0
        has_too_few |= groups.min().to_numpy() > groups.max()[best]  # no result could be more one-sided
    is_best = np.arange(len(is_worse)) == best
    return np.select([is_best, is_worse, has_too_few], [BEST, WORSE, TOO_FEW], AS_GOOD)


@dataclass
class Comparison:
    score: str
    pairs: pd.DataFrame  # a row for each seed that both have, with the columns "first" and "second"
    first_higher: int
    second_higher: int
    p_value: float  # two-sided
    diverged: tuple[int, int]
    unit: str = "seeds"  # or "folds", of one seed or of several

    @property
    def has_too_few_seeds(self) -> bool:
        return self.unit == "seeds" and len(self.pairs) < FEWEST_SEEDS

    def __repr__(self) -> str:
        if self.score == "solved":
            first, second = (f"{share:.1%}" for share in self.pairs.mean())
            figures = f"Solved: {first} against {second}. Only the first solves {self.first_higher:,}"
            figures += f" of the {len(self.pairs):,} {self.unit}, and only the second {self.second_higher:,}."
        else:
            first, second = (f"{median:.4g}" for median in self.pairs.median())
            figures = f"Median {self.score}: {first} against {second}. The first is higher for "
            figures += f"{self.first_higher:,} of the {len(self.pairs):,} {self.unit}, "
            figures += f"and the second for {self.second_higher:,}."
        return f"{figures} {self._verdict}{self._note}"

    @property
    def _verdict(self) -> str:
        if self.has_too_few_seeds:
            return f"That is {TOO_FEW} to tell; train at least {FEWEST_SEEDS}."
        verdict = "more than chance explains" if self.p_value < LEVEL else "within what chance explains"
        chance = f"p = {self.p_value:.2g}" if self.p_value >= 1e-6 else "p < 0.000001"
        return f"That is {verdict} ({chance})."

    @property
    def _note(self) -> str:
        first, second = self.diverged
        note = f" Diverged, and counted as the worst: {first:,} against {second:,}."
        return note if first or second else ""


def compare(first: Any, second: Any, score: str | None = None, direction: str | None = None) -> Comparison:
    """Two populations or tables of results, each of one setting. The default is `solved`, or the loss.

    `direction` is "minimize" or "maximize". It places diverged networks, if the score's name does not.
    """
    both = [_results_of(first), _results_of(second)]
    scores = [name for name in scores_in(both[0]) if name in both[1]]
    known = ["solved", "steps_to_solve"] * all(map(has_verdicts, both)) + scores
    usual = "solved" if "solved" in known else (objective.column_of({}, scores) or "").removeprefix("median_")
    score = one_of("score", score or usual or None, known)
    config = {"optimized_metric": score, "optimized_direction": direction}
    if direction is not None:
        one_of("direction", direction, objective.DIRECTIONS)
    has_folds = all(map(folds.count_in, both))
    both = [results.set_index(["seed", *[folds.folds_in(results)] * has_folds]) for results in both]
    for side, results in zip(("first", "second"), both, strict=True):
        if results.index.duplicated().any():
            raise InputError(f"compare: the {side} has several networks with one seed; select one setting.")
    if all(len(results) > 1 and results.get("fingerprint", results.index).nunique() == 1 for results in both):
        raise InputError("compare: in both, every seed gives the identical network, so there is no sample.")
    seeds = both[0].index[both[0].index.isin(both[1].index)]
    if seeds.empty:
        raise InputError("compare: the two have no seed in common; train them with the same seeds.")
    both = [results.loc[seeds] for results in both]
    diverged = [int((results["status"] == "diverged").sum()) for results in both]
    if any(diverged) and score in scores and math.isnan(worst_of(score, scores, config)):
        fix = 'some networks diverged, so say which way is better: direction="minimize" or "maximize".'
        raise refuse("score", score, fix)
    columns = [per_network(results, score, config) for results in both]
    pairs = pd.concat(columns, axis=1, keys=["first", "second"]).dropna()
    if pairs.empty:
        raise refuse("score", score, "no seed has a value of it in both; choose another.")
    higher, lower = (int((pairs[a] > pairs[b]).sum()) for a, b in (("first", "second"), ("second", "first")))
    unit = "folds" if has_folds else "seeds"
    return Comparison(score, pairs, higher, lower, _two_sided_chance(pairs), (diverged[0], diverged[1]), unit)


def _two_sided_chance(pairs: pd.DataFrame) -> float:
    values, (sides, seeds) = pairs.to_numpy().T.ravel(), np.indices((2, len(pairs))).reshape(2, -1)
    test: Any = chance_of_excess
    if pairs.index.nlevels > 1:
        test = partial(folds.chance_of_excess, folds=pd.Series(np.tile(pairs.index.get_level_values(1), 2)))
    chances = [test(sign * values, sides, seeds, reference=0)[1] for sign in (1, -1)]
    return min(1.0, 2 * float(min(chances)))


def _results_of(trained: Any) -> pd.DataFrame:
    results = getattr(trained, "results", trained)
    return results() if callable(results) else results
