"""Ways to test a claim on the results of some runs. Every verdict is computed from a measurement."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from gatelab.results.tables import describe_rate

HOLDS, SOMETIMES, FAILS = "holds", "holds for some seeds", "does not hold"
NEARLY_ALL = 0.95  # a claim holds if it is true for this share of the seeds, and fails if false for it
LEVEL = 0.05  # of the one-sided tests that comparisons are put to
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


def verdict_on_order(*samples: pd.Series) -> str:
    """Whether each sample tends to be lower than the next, by the Mann-Whitney test."""

    def is_below(a: pd.Series, b: pd.Series) -> bool:
        return bool(stats.mannwhitneyu(a.fillna(np.inf), b.fillna(np.inf), alternative="less").pvalue < LEVEL)

    pairs = list(pairwise(samples))
    if all(is_below(a, b) for a, b in pairs):
        return HOLDS
    return FAILS if any(is_below(b, a) or not (a < b).any() for a, b in pairs) else SOMETIMES


def solved(results: pd.DataFrame) -> pd.Series:
    return results["status"] == "solved"


def median(values: pd.Series, form: str = ".3g") -> str:
    """With its 95% interval, from order statistics. NaN, as after diverging, counts as the largest."""
    numbers = values.astype(float).fillna(np.inf)
    low, high = stats.quantile_test(numbers, q=0, p=0.5).confidence_interval()
    texts = [
        f"{value:{form}}".replace("inf", "never" if "f" in form else "inf")
        for value in (numbers.median(), low, high)
    ]
    return texts[0] if np.isnan(low) else "{} ({} to {})".format(*texts)


def outcome(results: pd.DataFrame) -> str:
    parts = [
        describe_rate(int(solved(results).sum()), len(results)),
        f"median loss {median(results['loss'])}",
    ]
    if solved(results).any():
        parts.append(f"first right at {results['first_solved_step'][solved(results)].median():,.0f}")
    if diverged := int((results["status"] == "diverged").sum()):
        parts.append(f"{diverged:,} diverged")
    return ", ".join(parts)


def steps_to_solve(results: pd.DataFrame) -> pd.Series:
    return results["first_solved_step"].astype(float).where(solved(results), np.inf)


def solves(overrides: str = "") -> Test:
    return lambda measure: Finding(outcome(measure(overrides)), verdict_on(solved(measure(overrides))))


def fails(overrides: str = "") -> Test:
    return lambda measure: Finding(outcome(measure(overrides)), verdict_on(~solved(measure(overrides))))


def half_fail(measure: Measure) -> Finding:
    """It holds if from a third to two thirds of the seeds fail."""
    results = measure("")
    return Finding(outcome(results), HOLDS if 1 / 3 <= solved(results).mean() <= 2 / 3 else FAILS)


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
        a, b = (of(measure(overrides)).fillna(np.inf) for overrides in (first, second))
        share = describe_rate(int((a < b).sum()), len(a)).replace("solved", "seeds")
        return Finding(
            f"median {what} {median(a, form)} against {median(b, form)}; lower for {share}",
            verdict_on_order(a, b),
        )

    return compare


def is_solved_more(first: str, second: str) -> Test:
    """It holds if the first rate is higher by Fisher's exact test."""

    def compare(measure: Measure) -> Finding:
        a, b = solved(measure(first)), solved(measure(second))
        test = stats.fisher_exact([[a.sum(), (~a).sum()], [b.sum(), (~b).sum()]], alternative="greater")
        rates = " against ".join(describe_rate(int(side.sum()), len(side)) for side in (a, b))
        return Finding(rates, HOLDS if test.pvalue < LEVEL else FAILS)

    return compare


def error_falls(curve: str, widths: tuple[int, ...] = (2, 8, 32)) -> Test:
    def compare(measure: Measure) -> Finding:
        losses = [measure(f"data.curve={curve} model.width={width}")["loss"] for width in widths]
        always = pd.concat([wider < narrower for narrower, wider in pairwise(losses)], axis=1).all(axis=1)
        medians = ", ".join(
            f"{median(loss)} at width {width}" for loss, width in zip(losses, widths, strict=True)
        )
        return Finding(
            f"median squared error {medians}; falling for {always.sum()} of {len(always)} seeds",
            verdict_on_order(*reversed(losses)),
        )

    return compare
