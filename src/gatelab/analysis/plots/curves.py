"""Learning curves: of one network, or the quantiles of many."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from gatelab.analysis.network import Network
from gatelab.analysis.plots.style import (
    BLUE,
    GREEN,
    ORANGE,
    PINK,
    Picture,
    keep_apart,
    plain_ticks,
    rendered,
    sheet,
    shortened,
    spans_decades,
)
from population_trainer.core.population import Population
from population_trainer.core.statistics import objective
from population_trainer.core.statistics.results import loss_among
from population_trainer.engines.logs.curves import Curves, counted_at, in_chunks, quantiles

#: The prefix of a score -> its label, colour and dashes.
PARTS = {
    "": ("whole table", BLUE, "-"),
    "train_": ("training", ORANGE, "--"),
    "val_": ("validation", GREEN, "-."),
    "test_": ("test", PINK, ":"),
}
MOST_SCORES = 12
RUNAWAY = 10  # times the median's size, beyond which a band is cut off if networks diverge
QUANTILES = 0.1, 0.25, 0.5, 0.75, 0.9


def _summarised(
    population: Population, replicas: np.ndarray, name: str, summarise: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """A few steps at a time, since a copy of a huge population's whole curve would double its memory."""
    curves, steps = Curves.of(population, torch.from_numpy(np.sort(replicas)), 0), population.curve_steps
    chunks = in_chunks(steps, len(replicas))
    return np.concatenate([summarise(counted_at(some, [curves])[name]) for some in chunks], -1)


def _band(population: Population, replicas: np.ndarray, name: str) -> np.ndarray:
    """[quantiles, steps]. One that falls among the diverged networks may be infinite."""
    return _summarised(population, replicas, name, lambda values: quantiles(values, QUANTILES))


def _steps_of(population: Population, replicas: np.ndarray) -> np.ndarray:
    """A mark after the last of these networks stopped holds its final scores, and moves to that step."""
    last = int(population.progress["steps"][replicas].max())
    return np.minimum(population.curve_steps, last)


def _frame(panel: Axes, steps: np.ndarray, label: str) -> None:
    panel.set_xscale("symlog", linthresh=1, linscale=0.4)
    decades = 10 ** np.arange(len(str(steps[-1])))
    panel.set(
        xlim=(0, max(1, steps[-1])),
        xticks=[0, *decades[:: 1 + len(decades) // 6]],
        xlabel="updates",
        ylabel=label,
    )
    plain_ticks(panel.xaxis)
    keep_apart(panel.get_xticklabels())
    panel.grid()


def _scale(panel: Axes, score: str, values: np.ndarray) -> None:
    is_error = objective.direction_of(score, [], {}) == "minimize"
    if is_error and spans_decades(values):
        panel.set_yscale("log")
        plain_ticks(panel.yaxis)


def _draw_median(panel: Axes, steps: np.ndarray, band: np.ndarray, **style: Any) -> None:
    marker = "o" if len(steps) == 1 or steps[-1] == 0 else ""
    panel.plot(
        steps, np.where(np.isfinite(band[2]), band[2], np.nan), marker=marker, clip_on=not marker, **style
    )


def _draw_bands(panel: Axes, steps: np.ndarray, band: np.ndarray, colour: str, shown: np.ndarray) -> None:
    """Where a quantile has diverged, a band reaches the edge of all that is `shown`."""
    if not len(finite := shown[np.isfinite(shown)]):
        return
    for low, high in (0, 4), (1, 3):
        edges = band[[low, high]].clip(finite.min(), finite.max())
        panel.fill_between(steps, *edges, color=colour, alpha=0.16, linewidth=0)


def parts_of(network: Network, score: str) -> dict[str, tuple[str, str, str]]:
    """The curves that show a score, by name, each with its label, colour and dashes."""
    data = network.data
    prefixes = [prefix for prefix in PARTS if prefix + score in network.population.history.curves]
    if not data.is_split:
        return {score: PARTS[""]}
    if "val_" in prefixes:  # the table is then only a blend of the two sides
        prefixes.remove("")
    styles = PARTS | {"": ("judged rows" if data.listed else "held out", *PARTS[""][1:])}
    return {prefix + score: styles[prefix] for prefix in prefixes}


def _draw_score(panel: Axes, network: Network, replicas: np.ndarray, score: str) -> None:
    population, steps = network.population, _steps_of(network.population, replicas)
    _frame(panel, steps, score)
    parts = parts_of(network, score)
    bands = {name: _band(population, replicas, name) for name in parts}
    everything = np.stack(list(bands.values()))
    _scale(panel, score, everything)
    for name, band in bands.items():
        label, colour, dashes = parts[name]
        _draw_median(panel, steps, band, color=colour, linestyle=dashes, label=label)
        if len(replicas) > 1:
            _draw_bands(panel, steps, band, colour, everything)
    if len(bands) > 1 and score == "loss":
        panel.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0)


def as_shares(panel: Axes) -> None:
    panel.set(ylim=(-0.03, 1.05), yticks=[0, 0.25, 0.5, 0.75, 1])
    panel.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_share_solved(panel: Axes, population: Population, replicas: np.ndarray) -> None:
    steps = _steps_of(population, replicas)
    shares = _summarised(population, replicas, "solved", lambda solved: solved.mean(1))
    _frame(panel, steps, "networks that are solved")
    panel.plot(steps, shares, color=BLUE, marker="o" if steps[-1] == 0 else "", clip_on=False)
    as_shares(panel)


def _caption_of_many(population: Population, replicas: np.ndarray) -> str:
    loss = population.scores.get(loss_among(population.scores) or "", torch.zeros(len(population)))[replicas]
    if not loss.nan_to_num().diff().any() and not np.ptp(population.fingerprints()[replicas]):
        return f"All {len(replicas):,} seeds give the identical network, so there is no spread to show."
    caption = f"The median of {len(replicas):,} networks, with bands for the middle 50% and 80% of them."
    if diverged := int(population.has_diverged()[replicas].sum()):
        caption += f" {diverged:,} diverged, and count as the worst."
    return caption


def learning_curves(network: Network, replicas: np.ndarray) -> Picture:
    is_one = len(replicas) == 1
    caption = network.caption if is_one else _caption_of_many(network.population, replicas)
    figure, panels = sheet(network.title, caption, (2.7, 2.2), 2 if is_one else 3, left=0.9, gap=(0.85, 0))
    _draw_score(panels[0], network, replicas, "loss")
    _draw_score(panels[1], network, replicas, network.score_name)
    if network.counts_right_rows:
        as_shares(panels[1])
    else:  # an untrained network can lie far below the mean
        panels[1].set(ylim=(-0.25, 1.05), ylabel="R²")
    if not is_one:
        _draw_share_solved(panels[2], network.population, replicas)
    return rendered("curves", figure)


def _without_runaways(band: np.ndarray) -> np.ndarray:
    """Networks on their way to diverging would take up the whole axis."""
    limit = RUNAWAY * np.abs(band[2][np.isfinite(band[2])]).max(initial=0)
    return np.where(np.abs(band) > limit, np.copysign(np.inf, band), band)


def score_curves(population: Population, replicas: np.ndarray) -> Picture:
    """A panel for each score, whatever the module measures."""
    scores, steps = sorted(population.history.curves), _steps_of(population, replicas)
    caption = _caption_of_many(population, replicas) if len(replicas) > 1 else "Of one network."
    if population.has_diverged()[replicas].any():
        caption += " A score ends at the first divergence if its name does not say which way is better."
    if len(scores) > MOST_SCORES:
        caption += f" These are {MOST_SCORES} of {len(scores):,} scores."
    scores = scores[:MOST_SCORES]
    figure, panels = sheet("Scores", caption, (2.7, 2.2), len(scores), 3, left=0.9, gap=(0.85, 0.7))
    for panel, score in zip(panels, scores, strict=True):
        if score == "solved":
            _draw_share_solved(panel, population, replicas)
            continue
        band = _band(population, replicas, score)
        is_measured = np.isfinite(band).any(0)  # a score of a whole epoch has no value before the first ends
        _frame(panel, steps, shortened(score, 32))
        _scale(panel, score, band)
        if panel.get_yscale() == "linear" and np.isinf(band).any():
            band = _without_runaways(band)
        if is_measured.any():
            _draw_median(panel, steps[is_measured], band[:, is_measured], color=BLUE)
            _draw_bands(panel, steps[is_measured], band[:, is_measured], BLUE, band)
    return rendered("curves", figure)
