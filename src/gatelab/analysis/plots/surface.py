"""The decision surface of a network with two inputs and one yes-or-no output."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from gatelab.analysis.network import Answers, Network, sample_of
from gatelab.analysis.plots.scenes import Scene
from gatelab.analysis.plots.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    OUTPUT_COLOURS,
    colour_bar,
    scatter,
    sheet,
    short_number,
    shortened,
)

COARSEST, FINEST = 16, 96
LABELLED_ROWS, MOST_SAMPLES = 16, 1000


class Plane:
    """A square grid of inputs around a network's data, as fine as the network's size allows."""

    def __init__(self, network: Network, frames: int = 1, finest: int = FINEST) -> None:
        self.network = network
        self.side = min(finest, max(COARSEST, math.isqrt(network.affordable_rows // frames)))
        x = network.rows.x.double().numpy()
        self.low, self.high = x.min(0), x.max(0)
        border = np.maximum(
            (0.3 if len(x) <= LABELLED_ROWS else 0.08)
            * np.where(self.high > self.low, self.high - self.low, 1),
            2 * network.data.noise,
        )
        self.xs, self.ys = np.linspace(self.low - border, self.high + border, self.side).T
        self.extent = self.xs[0], self.xs[-1], self.ys[0], self.ys[-1]
        self.points = np.stack(np.meshgrid(self.xs, self.ys), axis=-1).reshape(-1, 2)

    def answers(self) -> Answers:
        """Each is [side, side]."""
        return Answers(*(values.reshape(self.side, -1) for values in self.network.answers(self.points)))

    def cells_of(self, x: np.ndarray) -> np.ndarray:
        """Where inputs lie on the grid, from 0 to `side` - 1."""
        return (x - self.points[0]) / (self.points[-1] - self.points[0]) * (self.side - 1)

    def frame(self, panel: Axes) -> None:
        panel.set(xlim=self.extent[:2], ylim=self.extent[2:], xticks=[], yticks=[], frame_on=False)

    def paint(self, panel: Axes, size: float = 230) -> None:
        outputs, margins = self.answers()
        norm = Normalize(*self.network.output_range)
        panel.imshow(
            outputs, OUTPUT_COLOURS, norm, extent=self.extent, aspect="auto", interpolation="bilinear"
        )
        if (margins > 0).any() and (margins <= 0).any():
            # Matplotlib overflows on the margins of a network that is about to diverge.
            panel.contour(self.xs, self.ys, margins.clip(-1e30, 1e30), [0], colors=INK, linewidths=1.3)
        if np.isnan(outputs).all():
            panel.text(0.5, 0.5, "no finite output", ha="center", va="center", transform=panel.transAxes)
        paint_rows(panel, self.network, self.network.rows.x.numpy(), size)


def paint_rows(panel: Axes, network: Network, places: np.ndarray, size: float = 230) -> None:
    """The table's rows at `places`: a square for 0, a disc for 1, and a cross behind a wrong one."""
    y, w = network.rows.y[:, 0].numpy(), network.rows.w[:, 0].numpy()
    is_labelled = len(y) <= LABELLED_ROWS
    size = size if is_labelled else size / 10
    scatter(panel, places[network.is_wrong()[:, 0]], 2.8 * size, INK, marker="x", linewidths=2, zorder=3)
    kinds = [("0", BLUE, "s", (y == 0) & (w > 0)), ("1", ORANGE, "o", y == 1), ("-", GREY, "D", w == 0)]
    for label, colour, marker, chosen in kinds:
        if chosen.any():
            scatter(panel, places[chosen], size, colour, marker=marker, edgecolors="white", zorder=4)
        for x, y_place in places[chosen & np.isfinite(places).all(1) & is_labelled]:
            font = {
                "size": 0.6 * math.sqrt(size),
                "color": INK if label == "1" else "white",
                "weight": "bold",
            }
            panel.text(x, y_place, label, font, ha="center", va="center_baseline", zorder=5, clip_on=True)


def surface(network: Network, frames: int = 1) -> Scene:
    plane = Plane(network, frames)
    legend = "The line is the boundary; a cross marks a wrong row"
    legend += ", a ring a held-out one." if network.is_held_out.any() else "."
    if table := network.task.table:
        legend += "".join(f" Squares are {a}, and discs {b}." for a, b in table.class_names.values())
    figure, (panel,) = sheet(network.title, f"{network.caption} {legend}", (3, 3), left=0.75, right=0.95)
    plane.frame(panel)
    across, up = map(shortened, network.task.input_names)
    panel.set(xlabel=across, ylabel=up)
    for axis, ends in zip((panel.xaxis, panel.yaxis), zip(plane.low, plane.high, strict=True), strict=True):
        axis.set_ticks(ends, [*map(short_number, ends)])
    colours = ScalarMappable(Normalize(*network.output_range), OUTPUT_COLOURS)
    colour_bar(panel, colours, "output", ticks=np.linspace(*network.output_range, 3))

    def paint() -> None:
        plane.paint(panel)
        held = network.rows.x.numpy()[network.is_held_out]
        ring = 800 if len(network.rows.x) <= LABELLED_ROWS else 80
        scatter(panel, held, ring, "none", edgecolors=INK, linestyles=":", zorder=3)
        if network.data.noise and "train" in network.parts:
            x, y, w = (values.numpy() for values in network.parts["train"])
            shown = [row for row in sample_of(len(x), MOST_SAMPLES) if w[row, 0]]
            shades = np.where(y[shown, 0] == 1, ORANGE, BLUE)
            scatter(panel, x[shown], 12, shades, edgecolors="white", linewidths=0.4, zorder=2)

    return Scene("surface", network, figure, paint)
