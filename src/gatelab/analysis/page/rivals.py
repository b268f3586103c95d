"""How sure a sweep's ranking is, in sentences: the best setting's spread, its lead, and what broke a tie."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from gatelab.analysis.plots.sweep_curves import quartiles
from gatelab.analysis.plots.swept import Measure, deciding_measures, setting_name
from population_trainer.core.statistics.comparison import AS_GOOD, TOO_FEW, WORSE
from population_trainer.core.statistics.tables import VERSUS_BEST
from population_trainer.experiment.runs.folders import Collection

MOST_NAMED = 6
LEADS = {
    WORSE: "The best is ahead of {} by more than chance explains.",
    AS_GOOD: "These seeds cannot tell the best from {}.",
    TOO_FEW: f"There are {TOO_FEW} to compare the best with {{}}. Train more seeds.",
}


def lead_in_brief(summary: pd.DataFrame) -> str:
    """For the end of the headline."""
    verdicts = summary[VERSUS_BEST][1:] if VERSUS_BEST in summary else pd.Series()
    if rivals := int((verdicts == AS_GOOD).sum()):
        return f", but {rivals:,} other{'s' * (rivals > 1)} may be as good"
    return ", ahead of every other" if len(verdicts) and (verdicts == WORSE).all() else ""


def lead_lines(summary: pd.DataFrame, keys: list[str]) -> list[str]:
    if VERSUS_BEST not in summary:
        return []
    groups = {line: summary[summary[VERSUS_BEST] == verdict] for verdict, line in LEADS.items()}
    return [line.format(_listed(rows, keys)) for line, rows in groups.items() if len(rows)]


def _listed(settings: pd.DataFrame, keys: list[str]) -> str:
    named = settings if len(settings) <= MOST_NAMED else settings.head(MOST_NAMED // 2)
    names = [f"({setting_name(row, keys)})" for row in named.to_dict("records")]
    *first, last = names + [f"{len(settings) - len(named):,} other settings"] * (len(named) < len(settings))
    return f"{', '.join(first)} and {last}" if first else last


def spread_lines(collection: Collection, summary: pd.DataFrame, measure: Measure) -> list[str]:
    """Of the score that ranks, over the best setting's networks."""
    rows = collection.rows_of(summary.iloc[0])
    if len(rows) == 1 or summary["identical"].iloc[0]:
        return []
    low, high = (_text(measure, end) for end in quartiles(measure, rows, np.zeros(len(rows), int))[:, 0])
    return [f"The middle half of its {len(rows):,} networks have a {measure.label} from {low} to {high}."]


def tie_lines(summary: pd.DataFrame) -> list[str]:
    lines: list[str] = []
    for (measure, tied), (breaker, _) in pairwise(deciding_measures(summary)):
        value = summary[measure.column].iloc[0]
        if pd.notna(value):
            which = "of those" if lines else "settings"
            lines.append(f"{tied:,} {which} tie on {measure.label}, at {_text(measure, value)}.")
        values = summary[breaker.column][:tied].astype(float)
        if values.nunique(dropna=False) > 1:
            best, worst = (_text(breaker, end) for end in values.iloc[[0, -1]])
            lines[-1] += (
                f" They are ranked by their median {breaker.label}, which runs from {best} to {worst}."
            )
    return lines


def _text(measure: Measure, value: Any) -> str:
    if not np.isfinite(value):
        return "no finite value"
    return f"{value:.1%}" if measure.is_share else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
