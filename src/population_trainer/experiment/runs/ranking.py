"""Prints the table of settings, best first. This module does not import torch."""

import math
from collections.abc import Container
from typing import Any

import numpy as np
import pandas as pd

from population_trainer.core.statistics import folds, objective
from population_trainer.core.statistics.comparison import TOO_FEW, WORSE
from population_trainer.core.statistics.divergence import is_of_test_rows
from population_trainer.core.statistics.results import has_verdicts, scores_in
from population_trainer.core.statistics.tables import (
    AS_GOOD,
    FOLD_COUNT,
    VERSUS_BEST,
    describe_rate_of,
    describe_score,
    ranked_column,
    score_label,
    score_text_of,
)
from population_trainer.core.statistics.worst_case import counted, quantiles_of_sorted, worst_of
from population_trainer.core.system.terminal import say, show_table
from population_trainer.experiment.runs.folders import SUMMARY, Collection

SHOWN_BEST, SHOWN_WORST = 60, 4
SHOWN_SCORES = 5


def show_scores(results: pd.DataFrame, config: dict[str, Any] | None = None) -> None:
    """The outcome of one setting, for any module."""
    counts = results["status"].value_counts()
    outcome = f"{len(results):,} network{'s' * (len(results) > 1)} trained"
    if has_verdicts(results):
        outcome = describe_rate_of(results)
    diverged = f"; {counts['diverged']:,} diverged" if "diverged" in counts else ""
    say(f"{outcome}, for {results['steps'].max():,} updates{diverged}.", "bold")
    if names := scores_in(results):
        _show_spread(results, names, config)
    elif not has_verdicts(results):
        say("The module has no scores; log some in validation_step.")
    if folds.count_in(results) and (ranked := ranked_column(results, config)) in scores_in(results):
        say(f"Cross-validated: {describe_score(results, str(ranked), config)}.")
    for line in divergence_lines(results, config or {}):
        say(line)


def show_test_scores(results: pd.DataFrame, shown: Container[str]) -> None:
    """Those that a verdict has not `shown` already."""
    if names := [name for name in scores_in(results) if is_of_test_rows(name) and name not in shown]:
        _show_spread(results, names, None)


def _show_spread(results: pd.DataFrame, names: list[str], config: dict[str, Any] | None) -> None:
    spread = {"median": 0.5, "10%": 0.1, "90%": 0.9} if len(results) > 1 else {"value": 0.5}
    rows = []
    for name in names:
        ordered = np.sort(counted(results, name, config))[None]
        rows.append([name, *map(score_text, quantiles_of_sorted(ordered, list(spread.values()))[:, 0])])
    show_table(["score", *spread], rows, left=["score"])


def score_text(value: float, form: str = ".4g") -> str:
    return "-" if math.isnan(value) else f"{value:{form}}"


def divergence_lines(results: pd.DataFrame, config: dict[str, Any]) -> list[str]:
    """How the diverged networks count, if there are any."""
    scores, diverged = scores_in(results), results[results["status"] == "diverged"]
    if diverged.empty:
        return []
    lost = [name for name in scores if not np.isfinite(diverged[name].to_numpy(float)).all()]
    lines = [f"Diverged networks count as the worst. Not finite in them: {', '.join(lost)}."]
    if unknown := [name for name in scores if math.isnan(worst_of(name, scores, config))]:
        lines.append(
            f"Where one diverged, there is no median of {', '.join(unknown)}, because the name does not "
            "say which way is better. Set optimized_metric and optimized_direction to say so."
        )
    return lines


def comparison_lines(summary: pd.DataFrame) -> list[str]:
    """What the seeds say of the settings after the best."""
    if VERSUS_BEST not in summary:
        return []
    counts, rivals = summary[VERSUS_BEST].value_counts(), summary[AS_GOOD].sum() - 1
    unit = "folds" if FOLD_COUNT in summary else "seeds"
    lines = {
        "Worse than the best by more than chance explains: {}.": counts.get(WORSE, 0),
        f"As good as the best, as far as these {unit} show: {{}}.": rivals,
        f"Not known, with too few {unit} to tell: {{}}. Train more {unit}.": counts.get(TOO_FEW, 0),
    }
    return [line.format(f"{count:,} setting{'s' * int(count > 1)}") for line, count in lines.items() if count]


def _mean_cells(row: dict[Any, Any], name: str, label: str) -> dict[str, Any]:
    columns = {label: f"mean_{name}", "deviation": f"{name}_deviation"}
    cells = {heading: score_text_of(name, row[column]) for heading, column in columns.items()}
    if FOLD_COUNT in row:
        ends = (score_text_of(name, row[f"{name}_{end}"]) for end in ("low", "high"))
        return {label: cells[label], "its 95% interval": " to ".join(ends)}
    return cells


def _verdict_cells(row: dict[Any, Any]) -> dict[str, Any]:
    interval = f"{100 * row['rate_low']:.1f}-{100 * row['rate_high']:.1f}%"
    return {
        "solved": f"{row['solved']:,}/{row['networks']:,}",
        "rate": f"{row['rate']:.1%}",
        "95% interval": "identical" if row["identical"] else interval,
        "steps": "-" if pd.isna(row["median_steps_to_solve"]) else f"{row['median_steps_to_solve']:,}",
    }


def show(collection: Collection, summary: pd.DataFrame, remarks: str = "") -> None:
    if len(summary):
        has_rate, scores = "rate" in summary, scores_in(collection.results)
        ranked = objective.column_of({} if has_rate else collection.config, scores)
        score = ranked_column(collection.results, collection.config)
        score = score if f"mean_{score}" in summary else None
        label = score_label(collection.results, score) if score else ""
        medians = [ranked] if ranked in summary else []
        if not has_rate:
            medians = list(dict.fromkeys([*medians, *(f"median_{name}" for name in scores)]))[:SHOWN_SCORES]

        def cells(row: dict[Any, Any]) -> dict[str, Any]:
            counts = (
                _verdict_cells(row)
                if has_rate
                else {name: f"{row[name]:,}" for name in ("networks", "diverged")}
            )
            values = {
                str(name).removeprefix("median_"): score_text(row[name], ".3g" if has_rate else ".4g")
                for name in medians
            }
            verdict = {"versus best": row[VERSUS_BEST]} if VERSUS_BEST in row else {}
            return (_mean_cells(row, score, label) if score else {}) | counts | values | verdict

        is_cut = len(summary) > SHOWN_BEST + SHOWN_WORST
        shown = pd.concat([summary.head(SHOWN_BEST), summary.tail(SHOWN_WORST)]) if is_cut else summary
        records = shown.to_dict("records")
        rows = [[*(row[key] for key in collection.keys), *cells(row).values()] for row in records]
        if is_cut:
            rows.insert(SHOWN_BEST, ["..."] * len(rows[0]))
        show_table([*collection.keys, *cells(records[0])], rows)
        rest = f" All {len(summary):,} settings are in {SUMMARY}." if is_cut else ""
        if score and FOLD_COUNT in summary:
            say(f"Settings are ranked by their mean {label} over all folds, which count as correlated.")
        elif score:
            say(f"Settings are ranked by their mean {label}; the deviation is that between seeds.")
        if has_rate:
            say(f"Steps to solve and loss are medians; - means that fewer than half were solved.{rest}")
        elif score:
            say(f"The other scores are medians.{rest}")
        elif ranked:
            say(f"Scores are medians, and the settings are ranked by the first.{rest}")
        else:
            say(f"Scores are medians. The settings are not ranked; log a loss in validation_step.{rest}")
        for line in (*divergence_lines(collection.results, collection.config), *comparison_lines(summary)):
            say(line)
        if has_rate and summary["identical"].any():
            say("Where it says identical, every seed gives the identical network, so there is no interval.")
        if remarks:
            say(remarks)
    for run in collection.unfinished.itertuples():
        say(f"Missing from the tables: {run.folder} ({run.overrides}): {run.reason}", "red")
