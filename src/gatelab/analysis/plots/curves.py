"""Learning curves: of one network, or the quantiles of many."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from gatelab.analysis.network import Network
from gatelab.analysis.plots.scenes import Scene
from gatelab.analysis.plots.style import (
    BLUE,
    GREEN,
    INK,
    ORANGE,
    PINK,
    Picture,
    plain_ticks,
    rendered,
    sheet,
    spans_decades,
)

#: The prefix of a score -> its label, colour and dashes.
PARTS = {
    "": ("whole table", BLUE, "-"),
    "train_": ("training", ORANGE, "--"),
    "val_": ("validation", GREEN, "-."),
    "test_": ("test", PINK, ":"),
}
QUANTILES = np.array([0.1, 0.25, 0.5, 0.75, 0.9])


def _quantiles(curve: np.ndarray) -> np.ndarray:
    """[quantiles, steps]. NaN sorts last, so a diverged network has the highest loss."""
    curve.sort(axis=1)  # in place: it is a copy already, and may be large
    values = curve[:, np.round(QUANTILES * (curve.shape[1] - 1)).astype(int)].T.astype(float)
    return np.where(np.isfinite(values), values, np.nan)


def _steps_of(network: Network, replicas: np.ndarray) -> np.ndarray:
    """A mark after the last of these networks stopped holds its final scores, and moves to that step."""
    last = int(network.population.progress["steps"][replicas].max())
    return np.minimum(network.population.curve_steps, last)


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
    panel.grid()


def _draw_score(panel: Axes, network: Network, replicas: np.ndarray, score: str) -> None:
    population, data, steps = network.population, network.data, _steps_of(network, replicas)
    _frame(panel, steps, score)
    prefixes = [prefix for prefix in PARTS if prefix + score in population.history.curves]
    if not data.is_split:
        prefixes = [""]
    elif "val_" in prefixes:  # the table is then only a blend of the two sides
        prefixes.remove("")
    bands = {
        prefix: _quantiles(population.curve(prefix + score).numpy().take(replicas, 1)) for prefix in prefixes
    }
    everything = np.stack(list(bands.values()))
    if score == "loss" and spans_decades(everything):
        panel.set_yscale("log")
        plain_ticks(panel.yaxis)
    for prefix, band in bands.items():
        label, colour, dashes = PARTS[prefix]
        if not prefix and data.is_split:
            label = "judged rows" if data.listed else "held out"
        marker = "o" if steps[-1] == 0 else ""
        panel.plot(steps, band[2], dashes, color=colour, label=label, marker=marker, clip_on=not marker)
        for low, high in ((0, 4), (1, 3)) if len(replicas) > 1 else ():
            # Where the upper quantile has diverged, the band reaches the top.
            top = np.nan_to_num(band[high], nan=everything[np.isfinite(everything)].max(initial=0))
            panel.fill_between(steps, band[low], top, color=colour, alpha=0.16, linewidth=0)
    if len(bands) > 1 and score == "loss":
        panel.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0)


def as_shares(panel: Axes) -> None:
    panel.set(ylim=(-0.03, 1.05), yticks=[0, 0.25, 0.5, 0.75, 1])
    panel.yaxis.set_major_formatter(PercentFormatter(1))


def learning_curves(network: Network, replicas: np.ndarray) -> Picture:
    population, is_one = network.population, len(replicas) == 1
    caption, results = network.caption, population.results().iloc[replicas]
    if not is_one and results["fingerprint"].nunique() == 1:
        caption = f"All {len(replicas):,} seeds give the identical network, so there is no spread to show."
    elif not is_one:
        caption = f"The median of {len(replicas):,} networks, with bands for the middle 50% and 80% of them."
        if diverged := (results["status"] == "diverged").sum():
            caption += f" {diverged:,} diverged, and count as the highest losses."
    figure, panels = sheet(network.title, caption, (2.7, 2.2), 2 if is_one else 3, left=0.9, gap=(0.85, 0))
    _draw_score(panels[0], network, replicas, "loss")
    _draw_score(panels[1], network, replicas, "accuracy")
    as_shares(panels[1])
    if not is_one:
        steps, solved = _steps_of(network, replicas), population.curve("solved").numpy().take(replicas, 1)
        _frame(panels[2], steps, "networks that are solved")
        panels[2].plot(steps, solved.mean(1), color=BLUE, marker="o" if steps[-1] == 0 else "", clip_on=False)
        as_shares(panels[2])
    return rendered("curves", figure)


def loss_so_far(network: Network) -> Scene:
    figure, (panel,) = sheet("Loss", "Of this one network.", (3.3, 3), left=0.85)
    _draw_score(panel, network, np.array([network.replica]), "loss")

    def paint() -> None:
        panel.axvline(network.step, color=INK, linewidth=1.2, clip_on=False)

    return Scene("loss", network, figure, paint)
