"""Ways to test a claim on the results of some runs. Every verdict is computed from a measurement."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from population_trainer.core.statistics.results import is_solved
from population_trainer.core.statistics.significance import LEVEL, chance_of_lead
from population_trainer.core.statistics.tables import are_identical, describe_rate
from population_trainer.core.statistics.worst_case import counted

HOLDS, SOMETIMES, FAILS = "holds", "holds for some seeds", "does not hold"
NEARLY_ALL = 0.95  # a claim holds if it is true for this share of the seeds, and fails if false for it
ASSUMED = " (under assumed settings)"

#: Gives results.csv for a line of overrides.
Measure = Callable[[str], pd.DataFrame]


class Finding(NamedTuple):
    measured: str
    verdict: str


Test = Callable[[Measure], Finding]


@dataclass(frozen=True)
class Claim:
    experiment: str
    text: str
    test: Test  # its `Measure` already has the experiment


def verdict_on(is_true: pd.Series) -> str:
    share = is_true.mean()
    return HOLDS if share >= NEARLY_ALL else FAILS if share <= 1 - NEARLY_ALL else SOMETIMES


def is_below(a: pd.Series, b: pd.Series) -> bool:
    """Whether `a` is the lower for more seeds than chance explains. Both are indexed by seed."""
    a, b = a.fillna(np.inf).align(b.fillna(np.inf), join="inner")
    return bool(chance_of_lead((a < b).sum(), (a > b).sum()) < LEVEL)


def verdict_on_order(*samples: pd.Series) -> str:
    """Whether each sample tends to be lower than the next."""
    pairs = list(pairwise(samples))
    if all(is_below(a, b) for a, b in pairs):
        return HOLDS
    return FAILS if any(is_below(b, a) or not (a < b).any() for a, b in pairs) else SOMETIMES


def by_seed(results: pd.DataFrame) -> pd.DataFrame:
    return results.set_index("seed").sort_index()


def rate_of(results: pd.DataFrame) -> str:
    return describe_rate(int(is_solved(results).sum()), len(results), are_identical(results))


def median(values: pd.Series, is_identical: bool, form: str = ".3g") -> str:
    """With its 95% interval, from order statistics. NaN, as after diverging, counts as the largest."""
    numbers = values.astype(float).fillna(np.inf)
    low, high = stats.quantile_test(numbers, q=0, p=0.5).confidence_interval()
    texts = [
        f"{value:{form}}".replace("inf", "never" if "f" in form else "inf")
        for value in (numbers.median(), low, high)
    ]
    return texts[0] if is_identical or np.isnan(low) else "{} ({} to {})".format(*texts)


def outcome(results: pd.DataFrame) -> str:
    parts = [rate_of(results), f"median loss {median(results['loss'], are_identical(results))}"]
    if is_solved(results).any():
        parts.append(f"first right at {results['first_solved_step'][is_solved(results)].median():,.0f}")
    if diverged := int((results["status"] == "diverged").sum()):
        parts.append(f"{diverged:,} diverged")
    return ", ".join(parts)


def solves(overrides: str = "") -> Test:
    return lambda measure: Finding(outcome(measure(overrides)), verdict_on(is_solved(measure(overrides))))


def fails(overrides: str = "") -> Test:
    return lambda measure: Finding(outcome(measure(overrides)), verdict_on(~is_solved(measure(overrides))))


def half_fail(measure: Measure) -> Finding:
    """It holds if from a third to two thirds of the seeds fail."""
    results = measure("")
    return Finding(outcome(results), HOLDS if 1 / 3 <= is_solved(results).mean() <= 2 / 3 else FAILS)


def at_both_rates(test: Test) -> Test:
    """For a claim that comes with no learning rate or initialisation."""

    def both(measure: Measure) -> Finding:
        high, low = test(measure), test(lambda overrides: measure(f"{overrides} optimizer.lr=0.01"))
        verdict = (
            high.verdict
            if high.verdict == low.verdict
            else f"{high.verdict} at rate 0.1, {low.verdict} at 0.01"
        )
        return Finding(f"rate 0.1: {high.measured}; rate 0.01: {low.measured}", verdict + ASSUMED)

    return both


def is_lower(
    what: str, of: Callable[[pd.DataFrame], pd.Series], first: str, second: str, form: str = ".3g"
) -> Test:
    def compare(measure: Measure) -> Finding:
        runs = [by_seed(measure(overrides)) for overrides in (first, second)]
        a, b = (of(run).fillna(np.inf) for run in runs)
        medians = " against ".join(median(of(run), are_identical(run), form) for run in runs)
        share = describe_rate(int((a < b).sum()), len(a), all(map(are_identical, runs)))
        return Finding(
            f"median {what} {medians}; lower for {share.replace('solved', 'seeds')}", verdict_on_order(a, b)
        )

    return compare


def is_solved_more(first: str, second: str) -> Test:
    def compare(measure: Measure) -> Finding:
        a, b = by_seed(measure(first)), by_seed(measure(second))
        is_higher = is_below(is_solved(b).astype(int), is_solved(a).astype(int))
        return Finding(f"{rate_of(a)} against {rate_of(b)}", HOLDS if is_higher else FAILS)

    return compare


def error_falls(curve: str, widths: tuple[int, ...] = (2, 8, 32)) -> Test:
    def compare(measure: Measure) -> Finding:
        runs = [by_seed(measure(f"data.curve={curve} model.width={width}")) for width in widths]
        losses = [counted(run, "loss") for run in runs]
        always = pd.concat([wider < narrower for narrower, wider in pairwise(losses)], axis=1).all(axis=1)
        medians = ", ".join(
            f"{median(run['loss'], are_identical(run))} at width {width}"
            for run, width in zip(runs, widths, strict=True)
        )
        return Finding(
            f"median squared error {medians}; falling for {always.sum()} of {len(always)} seeds",
            verdict_on_order(*reversed(losses)),
        )

    return compare
