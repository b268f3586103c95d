"""From a row per network to a row per setting. This module does not import torch."""

import math
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from population_trainer.core.statistics import comparison, divergence, folds, objective
from population_trainer.core.statistics.results import (
    EVENTS,
    THRESHOLD,
    THRESHOLD_SCORES,
    has_verdicts,
    is_solved,
    scores_in,
    steps_to_solve,
)
from population_trainer.core.statistics.worst_case import counted
from population_trainer.core.system.atomic import replacing

AS_GOOD, VERSUS_BEST = "as_good_as_best", "versus_best"
FOLD_COUNT = "fold_count"  # a column of the summary of a cross-validation
#: A spreadsheet would run text that starts so as a formula.
FORMULA_START = r"^(?=[=@\t\r]|[+-](?![\d.]+(?:e[+-]?\d+)?$))"


def wilson_interval(solved: Any, networks: Any) -> tuple[Any, Any]:
    """The 95% interval of a rate, or of each of an array. SciPy's takes a second to import."""
    z = NormalDist().inv_cdf(0.975)
    centre, reach = solved + z**2 / 2, z * np.sqrt(solved * (networks - solved) / networks + z**2 / 4)
    low, high = (centre - reach) / (networks + z**2), (centre + reach) / (networks + z**2)
    return low * (solved > 0) + 0.0, 1 - (1 - high) * (solved < networks)


def describe_rate(solved: int, networks: int, is_identical: bool = False, fold_count: int = 0) -> str:
    counts = f"{solved:,} of {networks:,} solved"
    if is_identical:
        return f"{counts} (no interval: every seed gives the identical network)"
    low, high = _interval_of_rate(solved, networks, fold_count)
    allowance = ", allowing for the rows that folds share" if fold_count > 1 else ""
    return f"{counts} (95% interval {100 * low:.1f}-{100 * high:.1f}%{allowance})"


def describe_rate_of(results: pd.DataFrame) -> str:
    """For the networks of one setting."""
    solved = int(is_solved(results).sum())
    return describe_rate(solved, len(results), are_identical(results), folds.count_in(results))


def _interval_of_rate(solved: Any, networks: Any, fold_count: Any) -> tuple[Any, Any]:
    independent = folds.independent_networks(networks, fold_count)
    return wilson_interval(np.where(fold_count > 1, solved / networks * independent, solved), independent)


def are_identical(results: pd.DataFrame) -> bool:
    """Whether there are several seeds and they make no difference, so that they are no sample of anything."""
    return bool(_repeats(results, []).all())


def _repeats(results: pd.DataFrame, keys: list[str]) -> pd.Series:
    """For each network, whether all seeds of its setting and its function are known to give the same."""
    if "fingerprint" not in results:
        return pd.Series(False, results.index)
    alike = [results[key] for key in dict.fromkeys([*keys, "data.number"]) if key in results]
    groups = results["fingerprint"].groupby(alike or np.zeros(len(results)), sort=False, dropna=False)
    return (groups.transform("min") == groups.transform("max")) & (groups.transform("size") > 1)


def metric_of(results: pd.DataFrame, config: dict[str, Any]) -> float:
    """The optimised column of the summary, for a sweeper. A missing value is the worst there can be."""
    summary, column = summarise(results, [], config), objective.column_of(config, scores_in(results))
    if column is None:
        return math.nan
    if column in objective.MEANS and (name := column.removeprefix("mean_")) in results:
        return float(counted(results, name).mean())
    objective.check_measured(config, column, summary.columns)
    if not has_verdicts(results) and (mean := column.replace("median_", "mean_", 1)) in summary:
        return float(summary[mean].iloc[0])  # over its folds, as settings are ranked
    is_exact = column == "rate_low" and summary["identical"].iloc[0]
    value = summary["rate" if is_exact else column].astype(float).iloc[0]
    worst = math.inf if objective.is_lower_better(config, column) else -math.inf
    return worst if math.isnan(value) else float(value)


def threshold_score(results: pd.DataFrame) -> str | None:
    """The score that counts as solved from some threshold on, if any of these networks has one."""
    if THRESHOLD not in results or results[THRESHOLD].isna().all():
        return None
    # Settings that are joined in one table may have other scores, whose columns are then blank.
    names = [name for name in THRESHOLD_SCORES if name in results]
    return max(names, key=lambda name: results[name].count(), default=None)


def ranked_column(results: pd.DataFrame, config: dict[str, Any] | None = None) -> str | None:
    """The column of the networks that ranks their settings. It is never a score of the test rows.

    Settings rank by the mean of `threshold_score` if they have one, and otherwise by the share
    whose `status` is solved. Without verdicts, they rank by the median of the optimised metric of `config`.
    """
    if has_verdicts(results):
        return threshold_score(results) or "status"
    scores = scores_in(results)
    name = (objective.column_of(config or {}, scores) or "").removeprefix("median_")
    return name if name in scores and not divergence.is_of_test_rows(name) else None


def score_label(results: pd.DataFrame, name: str) -> str:
    """What one of the `THRESHOLD_SCORES` is called, where it ranks the settings."""
    is_held_out = f"val_{name}" in results and results[f"val_{name}"].equals(results[name])
    return f"held-out {THRESHOLD_SCORES[name]}" if is_held_out else THRESHOLD_SCORES[name]


def score_text_of(name: str, value: float) -> str:
    if math.isnan(value):
        return "-"
    return (
        f"{value:.1%}"
        if objective.is_accuracy(name)
        else f"{value:.3f}"
        if abs(value) < 10
        else f"{value:.3g}"
    )


def describe_score(results: pd.DataFrame, name: str, config: dict[str, Any] | None = None) -> str:
    """For the networks of one setting."""
    scores = counted(results, name, config)
    mean = f"mean {score_label(results, name)} {score_text_of(name, scores.mean())}"
    if are_identical(results):
        return f"{mean} (every seed gives the identical network)"
    if not np.isfinite(scores).all():
        return f"{mean} (since some of the {len(results):,} networks diverged)"
    if count := folds.count_in(results):
        reach = folds.reach_of_mean(scores.std(), len(scores), count)
        low, high = (score_text_of(name, end) for end in _ends_of(name, scores.mean(), reach))
        seeds = f" and {many:,} seeds" if (many := results["seed"].nunique()) > 1 else ""
        return f"{mean} over {count} folds{seeds} (95% interval {low} to {high})"
    return f"{mean} (standard deviation {score_text_of(name, scores.std())} over {len(results):,} networks)"


def _ends_of(name: str, mean: Any, reach: Any) -> tuple[Any, Any]:
    """An interval does not reach past what an accuracy or R² can be, if the mean is on that scale."""
    is_share = (objective.is_accuracy(name) | (name == "r2")) & (mean <= 1)
    low = np.maximum(mean - reach, 0 if objective.is_accuracy(name) else -math.inf)
    return low, np.where(is_share, np.minimum(mean + reach, 1), mean + reach)


def summarise(results: pd.DataFrame, keys: list[str], config: dict[str, Any] | None = None) -> pd.DataFrame:
    """A row for each combination of `keys`, best first by `ranked_column`.

    The median steps are blank unless half are solved. A diverged network has the worst of every score.
    With folds, a score ranks by its mean over all of them, and has a 95% interval.
    """
    scores, config = [name for name in scores_in(results) if name not in keys], config or {}
    by_setting = results.groupby(keys or np.zeros(len(results), np.int8), sort=False, dropna=False)
    settings = by_setting.ngroup().to_numpy()
    rows = results[keys].assign(
        **{f"median_{name}": counted(results, name, config, settings) for name in scores},
        identical=_repeats(results, keys),
        diverged=results["status"] == "diverged",
    )
    if has_verdicts(results):
        rows = rows.assign(solved=is_solved(results), steps=steps_to_solve(results))
    groups = rows.groupby(keys or np.zeros(len(rows), np.int8), sort=False, dropna=False)
    summary = groups.agg(networks=("diverged", "size"))
    if (fold := folds.folds_in(results, keys)) is not None:
        summary[FOLD_COUNT] = fold.groupby(settings).nunique().to_numpy()
    if has_verdicts(results):
        summary["solved"] = groups["solved"].sum()
        summary["rate"] = summary["solved"] / summary["networks"]
        summary["rate_low"], summary["rate_high"] = _interval_of_rate(
            summary["solved"], summary["networks"], summary.get(FOLD_COUNT, 0)
        )
        summary.loc[groups["identical"].all(), ["rate_low", "rate_high"]] = math.nan
    summary["identical"], summary["diverged"] = groups["identical"].all(), groups["diverged"].sum()
    ranking, ranked = {}, ranked_column(results, config)
    if has_verdicts(results):
        steps = groups["steps"].quantile(0.5, interpolation="lower")
        summary["median_steps_to_solve"] = steps.where(steps < math.inf).astype("Int64").array
        ranking, config = {"rate": False, "median_steps_to_solve": True}, {}
        if ranked in THRESHOLD_SCORES:
            ranking = {f"mean_{ranked}": False}
    elif ranked and fold is not None:
        ranking = {f"mean_{ranked}": objective.is_lower_better(config, f"median_{ranked}")}
    if ranked and (mean := f"mean_{ranked}") in ranking:
        score = groups[f"median_{ranked}"]  # each network's own, until it is aggregated
        summary[mean], summary[f"{ranked}_deviation"] = score.mean(), score.std()
        if fold is not None:
            reach = folds.reach_of_mean(score.std(), summary["networks"], summary[FOLD_COUNT])
            summary[f"{ranked}_low"], summary[f"{ranked}_high"] = _ends_of(ranked, summary[mean], reach)
    for name in scores:
        summary[f"median_{name}"] = groups[f"median_{name}"].median().array
    if ranked and (column := objective.column_of(config, scores)) and column in summary:
        ranking[column] = objective.is_lower_better(config, column)
    summary = summary.reset_index(drop=not keys)
    summary = summary.sort_values(list(ranking), ascending=list(ranking.values()), kind="stable")
    if ranked and len(summary) > 1:
        if ranked == "status":
            badness = _badness_of_verdicts(rows, summary, column)
        else:
            is_lower_better = next(iter(ranking.values()))
            badness = [rows[f"median_{ranked}"] * (1 if is_lower_better else -1)]
        verdicts = comparison.versus_best(summary.index[0], settings, results, badness, fold)[summary.index]
        summary[VERSUS_BEST] = _exact_where_identical(verdicts, summary, list(ranking))
        summary[AS_GOOD] = summary[VERSUS_BEST].isin([comparison.BEST, comparison.AS_GOOD])
    return summary.reset_index(drop=True)


def _badness_of_verdicts(rows: pd.DataFrame, summary: pd.DataFrame, loss: str | None) -> list[pd.Series]:
    """The outcome, and what ranks settings with equal rates: the steps or, if few are solved, the loss."""
    outcome = rows["diverged"].astype(float) - rows["solved"]
    is_by_loss = loss in rows and pd.isna(summary["median_steps_to_solve"].iloc[0])
    return [outcome, rows[loss if is_by_loss else "steps"]]


def _exact_where_identical(verdicts: np.ndarray, summary: pd.DataFrame, ranking: list[str]) -> np.ndarray:
    """Where no seed makes a difference, there is no chance to allow for."""
    scores = summary[ranking].fillna(-1)
    exact = np.where((scores != scores.iloc[0]).any(axis=1), comparison.WORSE, comparison.AS_GOOD)
    is_exact = summary["identical"] & summary["identical"].iloc[0] & (verdicts != comparison.BEST)
    return np.where(is_exact, exact, verdicts)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    texts = table.select_dtypes(["object", "string"])
    inert = {
        name: texts[name].replace(FORMULA_START, "'", regex=True)
        for name in texts
        if _has_formula(texts[name])
    }
    with replacing(path) as file:
        table.assign(**inert).to_csv(file, index=False)


def _has_formula(column: pd.Series) -> bool:
    return bool(pd.Series(column.unique()).astype(str).str.match(FORMULA_START).any())


def read_results(path: Path) -> pd.DataFrame:
    """A run's own table. Its `status` may be from a version in which only the loss could diverge."""
    results = pd.read_csv(
        path, dtype=dict.fromkeys(EVENTS, "Int64") | {"diagnosis": str}, keep_default_na=False, na_values=[""]
    )
    scores = {name: results[name].to_numpy(float) for name in scores_in(results)}
    diverged = divergence.has_diverged(scores, results["steps"].to_numpy(), {})
    return results.assign(status=results["status"].mask(diverged & ~is_solved(results), "diverged"))
