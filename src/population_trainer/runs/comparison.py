"""Compares settings seed by seed. This module does not import torch.

A seed gives two settings the same sample and related weights, so their results come in pairs and are not
independent. Every test here is the sign test, which on yes-or-no results is McNemar's exact test.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from population_trainer.errors import InputError, one_of
from population_trainer.runs.results import has_verdicts, is_solved, loss_among, scores_in, steps_to_solve

LEVEL = 0.05


def chance_of_lead(ahead: Any, behind: Any) -> Any:
    """How often one of two equal settings would be this far ahead, given the seeds on which they differ."""
    from scipy.special import bdtrc  # slow to import, and `--help` has no use for it

    return bdtrc(ahead - 1, ahead + behind, 0.5)


def per_network(results: pd.DataFrame, score: str) -> pd.Series:
    """A network that diverged has the highest loss, and an unsolved one the most steps."""
    if score == "solved":
        return is_solved(results).astype(float)
    if score == "steps_to_solve":
        return steps_to_solve(results)
    values = results[score].astype(float)
    return values.fillna(np.inf) if score.endswith("loss") else values


def worse_than(
    best: int, settings: np.ndarray, results: pd.DataFrame, measures: dict[str, bool]
) -> np.ndarray:
    """For each setting, whether its seeds show that it is worse than `best` on some measure.

    `settings` numbers each network's setting from 0, and `measures` says of each whether lower is better.
    The level is divided among all the tests, since the best was picked for looking good.
    """
    has_functions = results["seed"][settings == best].duplicated().any()
    pairing = ["seed", *results.columns.intersection(["data.number"] * int(has_functions))]
    twins = results.groupby(pairing, dropna=False).ngroup().to_numpy()
    count = settings.max() + 1
    is_worse, level = np.zeros(count, bool), LEVEL / ((count - 1) * len(measures))
    for name, is_lower_better in measures.items():
        badness = per_network(results, name).to_numpy() * (1 if is_lower_better else -1)
        of_best = np.full(twins.max() + 1, np.nan)
        of_best[twins[settings == best]] = badness[settings == best]
        behind, ahead = (
            np.bincount(settings[side], minlength=count)
            for side in (badness > of_best[twins], badness < of_best[twins])
        )
        is_worse |= chance_of_lead(behind, ahead) < level
    return is_worse


@dataclass
class Comparison:
    score: str
    pairs: pd.DataFrame  # a row for each seed that both have, with the columns "first" and "second"
    first_higher: int
    second_higher: int
    p_value: float  # two-sided

    def __repr__(self) -> str:
        if self.score == "solved":
            first, second = (f"{share:.1%}" for share in self.pairs.mean())
            figures = f"Solved: {first} against {second}. Only the first solves {self.first_higher:,}"
            figures += f" of the {len(self.pairs):,} seeds, and only the second {self.second_higher:,}."
        else:
            first, second = (f"{median:.4g}" for median in self.pairs.median())
            figures = f"Median {self.score}: {first} against {second}. The first is higher for "
            figures += f"{self.first_higher:,} of the {len(self.pairs):,} seeds, "
            figures += f"and the second for {self.second_higher:,}."
        verdict = "more than chance explains" if self.p_value < LEVEL else "within what chance explains"
        chance = f"p = {self.p_value:.2g}" if self.p_value >= 1e-6 else "p < 0.000001"
        return f"{figures} That is {verdict} ({chance})."


def compare(first: Any, second: Any, score: str | None = None) -> Comparison:
    """Two populations or tables of results, each of one setting. The default is `solved`, or the loss."""
    both = [_results_of(first), _results_of(second)]
    known = ["solved", "steps_to_solve"] * all(map(has_verdicts, both))
    known += [name for name in scores_in(both[0]) if name in both[1]]
    score = one_of("score", score or ("solved" if "solved" in known else loss_among(known)), known)
    columns = {}
    for side, results in zip(("first", "second"), both, strict=True):
        if results["seed"].duplicated().any():
            raise InputError(f"compare: the {side} has several networks with one seed; select one setting.")
        columns[side] = per_network(results.set_index("seed"), score)
    if all(len(results) > 1 and results["fingerprint"].nunique() == 1 for results in both):
        raise InputError("compare: in both, every seed gives the identical network, so there is no sample.")
    pairs = pd.concat(columns, axis=1, join="inner").dropna()
    if pairs.empty:
        raise InputError("compare: the two have no seed in common; train them with the same seeds.")
    higher, lower = (int((pairs[a] > pairs[b]).sum()) for a, b in (("first", "second"), ("second", "first")))
    chance = chance_of_lead(max(higher, lower), min(higher, lower))
    return Comparison(score, pairs, higher, lower, min(1.0, 2 * float(chance)))


def _results_of(trained: Any) -> pd.DataFrame:
    results = getattr(trained, "results", trained)
    return results() if callable(results) else results
