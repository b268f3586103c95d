"""A sweep as points with intervals: along its one axis, or ranked where no map would suit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from gatelab.analysis.plots.curves import as_shares
from gatelab.analysis.plots.style import (
    BLUE,
    GREY,
    INK,
    Picture,
    keep_apart,
    plain_ticks,
    rendered,
    sheet,
    shortened,
    spans_decades,
)
from gatelab.analysis.plots.swept import (
    MOST_TICKS,
    RATE,
    STEPS,
    Measure,
    SweptAxis,
    deciding_measures,
    label_of,
    networks_in_each,
)
from population_trainer.core.statistics.comparison import per_network

MOST_RANKED = 30
PANEL = 4.6, 2.6


def quartiles(measure: Measure, results: pd.DataFrame, places: np.ndarray) -> np.ndarray:
    """[2, places]. As in the summary, an unsolved network is infinitely slow and a diverged one the worst."""
    score = measure.column.removeprefix("median_")
    direction = "minimize" if measure.is_lower_better else "maximize"
    config = {"optimized_metric": score, "optimized_direction": direction}
    groups = per_network(results, score, config, places).groupby(places)
    return np.array(
        [groups.quantile(0.25, interpolation="lower"), groups.quantile(0.75, interpolation="higher")]
    )


def _intervals(summary: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, str]:
    """The ends of each rate's bar, which meet where there is no interval, and the legend."""
    low, high = (summary[end].fillna(summary["rate"]).to_numpy() for end in ("rate_low", "rate_high"))
    exception = " Identical networks have none." * bool(summary["identical"].any())
    return low, high, f"Bars are 95% Wilson intervals.{exception}"


def _positions(panel: Axes, axis: SweptAxis) -> np.ndarray:
    """Numbers lie to scale, so that the curve's shape means something."""
    if not axis.is_numeric:
        axis.mark(panel.xaxis)
        panel.set_xlim(-0.5, len(axis) - 0.5)
        return np.arange(len(axis))
    x = np.array(axis.values, float)
    if x[0] > 0 and x[-1] > 10 * x[0] and np.median(x) < x[-1] / 3:
        panel.set_xscale("log")
    plain_ticks(panel.xaxis)
    if len(axis) <= MOST_TICKS:
        panel.set_xticks(x, map(label_of, axis.values))
    elif panel.get_xscale() == "linear":
        panel.locator_params("x", nbins=6)
    panel.set_xlabel(shortened(axis.key, 40))
    return x


def _scale(panel: Axes, measure: Measure, values: np.ndarray) -> None:
    if measure is RATE:
        return as_shares(panel)
    if measure.is_share:  # accuracies may all lie within a few points
        return panel.yaxis.set_major_formatter(PercentFormatter(1))
    if spans_decades(values):
        panel.set_yscale("log")
    plain_ticks(panel.yaxis)


def along_axis(measure: Measure, axis: SweptAxis, summary: pd.DataFrame, results: pd.DataFrame) -> Picture:
    summary = summary.iloc[axis.places(summary).argsort()]
    y = summary[measure.column].astype(float).to_numpy()
    is_census = "data.number" in results and "data.number" not in summary and results["seed"].nunique() == 1
    if measure is RATE and is_census:
        low, high, legend = y, y, "Every function has one, so there is no sampling error to show."
    elif measure is RATE:
        low, high, legend = _intervals(summary)
    else:
        low, high = quartiles(measure, results, axis.places(results))
        legend = "Medians, with bars over the middle half."
    if measure is STEPS:
        legend += " A bar is dotted if over a quarter are unsolved, and absent if over half are."
    elif measure is not RATE and not np.isfinite([low, high]).all():
        legend += " A bar is dotted if over a quarter diverged, and absent if half did."
    title = f"{measure.title} against {shortened(axis.key, 40)}"
    caption = f"{networks_in_each(summary)} {legend}"
    figure, (panel,) = sheet(title, caption, PANEL, left=0.9, bottom=0.55 if axis.is_numeric else 1)
    x, has_point = _positions(panel, axis), np.isfinite(y)
    panel.margins(0.1)
    panel.update_datalim([(x[0], 1), (x[-1], 1)], updatey=False)
    _scale(panel, measure, np.concatenate([low[has_point], y, high]))
    style = "o-" if axis.is_numeric else "o"
    panel.plot(x, np.where(has_point, y, np.nan), style, color=BLUE, markersize=4.5)
    # An end among the unsolved or the diverged networks is infinite, and is dotted to the panel's edge.
    solid = [np.where(np.isfinite(end), end, y)[has_point] for end in (low, high)]
    panel.vlines(x[has_point], solid[0], solid[1], color=BLUE)
    for end, edge in zip((low, high), panel.set_ylim(panel.get_ylim()), strict=True):
        is_open = has_point & np.isinf(end)
        panel.vlines(x[is_open], y[is_open], edge, color=BLUE, linestyles=":")
    if measure is RATE and len(axis) <= 8:
        for place, top, solved, networks in zip(x, high, summary["solved"], summary["networks"], strict=True):
            count = f"{solved:,}" + f"/{networks:,}" * (summary["networks"].nunique() > 1)
            note = panel.annotate(
                count, (place, top), (0, 7), textcoords="offset points", ha="center", size=8, color=GREY
            )
            note.set_bbox({"facecolor": "white", "linewidth": 0, "pad": 1})
    panel.set_ylabel(measure.label)
    panel.grid()
    if axis.is_numeric:
        keep_apart(panel.get_xticklabels())
    keep_apart(panel.texts)
    return rendered(measure.name, figure)


def _short_label(value: object) -> str:
    """A random search gives many digits, and the tables have them all."""
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def ranking(
    axes: list[SweptAxis], summary: pd.DataFrame, results: pd.DataFrame, ranks: np.ndarray, measure: Measure
) -> Picture:
    """`ranks` has that of each network's setting. A tie in the rate gets a panel for what broke it."""
    shown, is_shown, measures = summary.head(MOST_RANKED), ranks <= MOST_RANKED, [measure]
    if measure is RATE:
        deciding = [each for each, _ in deciding_measures(summary)]
        measures = [each for each in deciding if shown[each.column].nunique(dropna=False) > 1] or measures
    if RATE in measures:
        legend = _intervals(shown)[2] + " The rest are medians, with their middle half." * (len(measures) > 1)
    else:
        tie = f"All solve {shown['rate'].iloc[0]:.1%}, and this broke the tie. " if measure is RATE else ""
        legend = f"{tie}Medians, with bars over the middle half."
    rows = shown[[axis.key for axis in axes]].astype(object).to_numpy()
    labels = [shortened(", ".join(map(_short_label, row)), 60) for row in rows]
    title = measures[0].title + "".join(f", then {each.label}" for each in measures[1:])
    title += f": the best {len(shown)} of {len(summary):,} settings" * (len(shown) < len(summary))
    caption = f"{networks_in_each(summary)} {legend} Labels give {', '.join(axis.key for axis in axes)}."
    left, width = 0.3 + 0.075 * max(map(len, labels)), 4 if len(measures) == 1 else 2.6
    size = width, 0.4 + 0.2 * len(shown)
    figure, panels = sheet(title, caption, size, len(measures), left=left, gap=(left, 0.7), narrowest=1.8)
    for panel, each in zip(panels, measures, strict=True):
        ends = _intervals(shown)[:2] if each is RATE else quartiles(each, results[is_shown], ranks[is_shown])
        _draw_ranked(panel, each, labels, shown[each.column].astype(float).to_numpy(), ends)
    return rendered("ranking", figure)


def _draw_ranked(panel: Axes, measure: Measure, labels: list[str], x: np.ndarray, ends: Any) -> None:
    """An end among the unsolved or the diverged networks is infinite, and is dotted to the panel's edge."""
    places, has_point = np.arange(len(x)), np.isfinite(x)
    solid = [np.where(np.isfinite(end), end, x)[has_point] for end in ends]
    panel.hlines(places[has_point], solid[0], solid[1], color=BLUE)
    panel.plot(x[has_point], places[has_point], "o", color=BLUE, markersize=4.5)
    if measure.is_share:
        panel.xaxis.set_major_formatter(PercentFormatter(1))
    else:
        panel.set_xscale("log" if spans_decades(np.concatenate(solid)) else "linear")
        plain_ticks(panel.xaxis)
    for end, edge in zip(
        ends, panel.set_xlim((-0.03, 1.03) if measure is RATE else panel.get_xlim()), strict=True
    ):
        is_open = has_point & np.isinf(end)
        panel.hlines(places[is_open], x[is_open], edge, color=BLUE, linestyles=":")
    panel.set_yticks(places, labels)
    panel.set(ylim=(len(x) - 0.4, -0.6), xlabel=measure.label)
    panel.grid()
    keep_apart(panel.get_xticklabels())


def by_each_axis(measure: Measure, axes: list[SweptAxis], summary: pd.DataFrame) -> Picture:
    """Nothing is pooled: a mean over the other axes would describe no setting that was trained."""
    y = summary[measure.column].astype(float).to_numpy()
    has_value = np.isfinite(y)
    caption = f"{networks_in_each(summary)} A dot is a setting, and is in every panel. The best is ringed."
    if not has_value.all():
        reason = "where fewer than half were solved" if measure is STEPS else "with no finite value"
        caption += f" Ticks along the top are the {(~has_value).sum():,} settings {reason}."
    title, bottom = f"{measure.title}, by each key", 0.55 if all(axis.is_numeric for axis in axes) else 1
    figure, panels = sheet(
        title, caption, (2.7, 2), len(axes), 3, 0.9, bottom=bottom, gap=(0.9, bottom + 0.15)
    )
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(summary))
    for panel, axis in zip(panels, axes, strict=True):
        places = axis.places(summary)
        if axis.is_numeric and len(axis) > MOST_TICKS:
            x = _positions(panel, axis)[places]
        else:  # many settings share each value, and would hide each other
            x = places + jitter
            axis.mark(panel.xaxis)
        _scale(panel, measure, y)
        shown = np.where(has_value, y, np.nan)
        panel.plot(x, shown, ".", color=BLUE, alpha=0.55, markersize=5)
        panel.plot(x[:1], shown[:1], "o", color=INK, markerfacecolor="none", markersize=8)
        top = panel.get_xaxis_transform()
        panel.plot(x[~has_value], np.ones((~has_value).sum()), "|", color=GREY, transform=top, clip_on=False)
        panel.set_ylabel(measure.label)
        panel.grid()
        if axis.is_numeric:
            keep_apart(panel.get_xticklabels())
    return rendered(measure.name, figure)
