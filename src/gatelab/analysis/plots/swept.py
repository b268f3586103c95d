"""The axes of a sweep, whose values may be numbers, text, lists or null, and what is measured along them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, MaxNLocator

from gatelab.analysis.plots.style import DOTS_PER_INCH, keep_apart, short_number, shortened, spans_decades
from population_trainer.core.statistics import objective
from population_trainer.core.statistics.results import THRESHOLD, scores_in
from population_trainer.experiment.runs.folders import Collection

MOST_TICKS = 12
SHARES = "rate", "rate_low", "rate_high", "accuracy_deviation", THRESHOLD


@dataclass(frozen=True)
class Measure:
    name: str  # of its file
    column: str  # of the summary
    label: str
    is_lower_better: bool = True

    @property
    def title(self) -> str:
        return (
            self.label[0].upper() + self.label[1:] if " " in self.label else self.label
        )  # a score keeps its name

    @property
    def is_share(self) -> bool:
        return is_share(self.column)


def is_share(column: str) -> bool:
    """Whether a column of the tables is shown as a percentage."""
    return column in SHARES or column.endswith("accuracy")


RATE = Measure("solve_rate", "rate", "networks solved", is_lower_better=False)
STEPS = Measure("steps_to_solve", "median_steps_to_solve", "updates to solve")
LOSS = Measure("loss", "median_loss", "final loss")
ACCURACY = Measure("accuracy", "median_accuracy", "final accuracy", is_lower_better=False)
R2 = Measure("r2", "median_r2", "final R²", is_lower_better=False)
HELD_OUT = Measure("val_accuracy", "median_val_accuracy", "validation accuracy", is_lower_better=False)


def ranked_score(collection: Collection, summary: pd.DataFrame) -> Measure | None:
    """What settings without a solve rate are ranked by, if the module has such a score."""
    column = objective.column_of(collection.config, scores_in(collection.results))
    if column is None or column not in summary:
        return None
    is_lower_better = objective.is_lower_better(collection.config, column)
    return Measure("score", column, column.removeprefix("median_"), is_lower_better)


def deciding_measures(summary: pd.DataFrame) -> list[tuple[Measure, int]]:
    """For settings that rank by their rate: each measure that it takes to find the best one.

    Each comes with the number of settings that are still level with the best after it.
    """
    loss = objective.column_of({}, [name.removeprefix("median_") for name in summary.filter(like="median_")])
    found, level = [], summary
    for measure in (RATE, STEPS, replace(LOSS, column=str(loss))):
        if measure.column in summary and len(level) > 1:
            values = level[measure.column].astype(float).fillna(np.inf)
            level = level[values == values.iloc[0]]
            found.append((measure, len(level)))
    return found


def label_of(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def setting_name(row: Any, keys: list[str]) -> str:
    return ", ".join(f"{key}={label_of(row[key])}" for key in keys)


@dataclass
class SweptAxis:
    key: str
    values: list[Any]  # numbers in order, and then the rest as they were typed

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_numeric(self) -> bool:
        return not any(isinstance(value, str) for value in self.values)

    def places(self, table: pd.DataFrame) -> np.ndarray:
        return pd.Index(self.values, dtype=object).get_indexer(table[self.key].astype(object))

    def mark(self, axis: Axis) -> None:
        """Labels an axis on which the values lie at 0, 1, 2 and so on."""
        places: Any = np.arange(0, len(self), -(-len(self) // (3 * MOST_TICKS)))
        labels = [shortened(label_of(self.values[place]), 18) for place in places]
        if self.is_numeric and len(self) > MOST_TICKS:
            places, labels = self._round_ticks()
        inches = axis.axes.bbox.width / DOTS_PER_INCH
        is_crowded = axis.axis_name == "x" and len(labels) * max(map(len, labels)) > 11 * inches  # type: ignore[attr-defined]
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_crowded else {}
        axis.set_ticks(places, labels, **slant)
        if self.is_numeric:  # the values between two labels can be guessed, and text cannot
            axis.set_view_interval(-0.5, len(self) - 0.5)
            keep_apart(axis.get_ticklabels())
        axis.set_label_text(shortened(self.key, 40))

    def _round_ticks(self) -> tuple[np.ndarray, list[str]]:
        values = np.array(self.values, float)
        is_logarithmic = values[0] > 0 and spans_decades(values) and np.median(values) < values[-1] / 4
        locator = LogLocator(numticks=7) if is_logarithmic else MaxNLocator(5)
        ticks = [
            tick for tick in locator.tick_values(values[0], values[-1]) if values[0] <= tick <= values[-1]
        ]
        return np.interp(ticks, values, np.arange(len(values))), [*map(short_number, ticks)]


def axes_of(collection: Collection) -> list[SweptAxis]:
    """The keys that take more than one value."""
    axes = []
    for key in collection.keys:
        values = collection.results[key].drop_duplicates().tolist()
        texts = [value for value in values if isinstance(value, str)]
        axes.append(SweptAxis(key, sorted(value for value in values if not isinstance(value, str)) + texts))
    return [axis for axis in axes if len(axis) > 1]


def networks_in_each(summary: pd.DataFrame) -> str:
    least, most = summary["networks"].min(), summary["networks"].max()
    if most == 1:
        return "One network for each setting."
    counts = f"{least:,}{f' to {most:,}' * bool(least < most)} networks for each setting."
    if identical := int(summary["identical"].sum()):
        return f"{counts} In {identical:,} of {len(summary):,}, every seed gives the identical network."
    return counts
