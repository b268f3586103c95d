"""A measure over two axes of a sweep, with a panel for each combination of the other axes."""

import itertools
import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize, to_rgba
from matplotlib.ticker import PercentFormatter

from gatelab.analysis.plots.style import (
    INK,
    PALE,
    RED,
    Picture,
    colour_bar,
    rendered,
    sheet,
    short_number,
    shortened,
    spans_decades,
)
from gatelab.analysis.plots.swept import RATE, STEPS, Measure, SweptAxis, label_of, networks_in_each

MOST_PANELS, MOST_NUMBERED_CELLS, MOST_NUMBERED_SIDE = 12, 240, 12


def _arranged(axes: list[SweptAxis]) -> tuple[SweptAxis, SweptAxis, list[SweptAxis]]:
    """Across, up and the rest. The two longest axes make the map."""
    *rest, up, across = sorted(axes, key=len)
    return across, up, rest


def suits_heat_map(axes: list[SweptAxis], summary: pd.DataFrame) -> bool:
    """Unrelated runs leave most of a grid empty."""
    is_dense = 2 * len(summary) > math.prod(map(len, axes))
    return is_dense and math.prod(map(len, _arranged(axes)[2])) <= MOST_PANELS


def _colours(measure: Measure, values: np.ndarray) -> ScalarMappable:
    """Yellow is good in every map."""
    finite = values[np.isfinite(values)]
    if measure is RATE or not len(finite):
        return ScalarMappable(Normalize(0, 1), "viridis")
    # A few networks on their way to diverging would take up the whole scale.
    is_error = measure.is_lower_better and measure is not STEPS
    high = np.quantile(finite, 0.98, method="higher") if is_error else finite.max()
    is_logarithmic = spans_decades(finite[finite <= high])
    norm = LogNorm(finite[finite > 0].min(), high) if is_logarithmic else Normalize(finite.min(), high)
    return ScalarMappable(norm, "viridis_r" if measure.is_lower_better else "viridis")


def heat_map(measure: Measure, axes: list[SweptAxis], summary: pd.DataFrame) -> Picture:
    across, up, rest = _arranged(axes)
    values = summary[measure.column].astype(float).to_numpy()
    colours = _colours(measure, values)
    shades = np.array(colours.to_rgba(values.clip(*colours.get_clim())))
    is_blank = ~np.isfinite(values)
    has_diverged = is_blank & (2 * summary["diverged"] >= summary["networks"]).to_numpy()
    shades[is_blank], shades[has_diverged] = to_rgba(PALE), to_rgba(RED)

    is_single = summary["networks"].max() == 1
    facets = list(itertools.product(*(range(len(axis)) for axis in rest)))
    missing = "unsolved" if is_single else "fewer than half were solved"
    notes = {
        networks_in_each(summary): True,
        "Cells are medians.": measure is not RATE and not is_single,
        f"Grey: {missing if 'rate' in summary else 'no value'}.": (is_blank & ~has_diverged).any(),
        "Red: diverged." if is_single else "Red: at least half diverged.": has_diverged.any(),
        "White: no results.": len(summary) < len(facets) * len(across) * len(up),
    }
    is_numbered = len(summary) <= MOST_NUMBERED_CELLS and len(across) <= MOST_NUMBERED_SIDE
    side = 4.2 if len(facets) == 1 else 2.6
    size = (max(2.2, 0.52 * len(across)), max(1.5, 0.4 * len(up))) if is_numbered else (side, side)
    margin = 0.5 + 0.075 * min(18, max(len(label_of(value)) for value in up.values) if is_numbered else 5)
    below = 0.6 if across.is_numeric and is_numbered else 0.6 + 0.45 * (not across.is_numeric)
    caption = " ".join(note for note, applies in notes.items() if applies)
    gap, columns = (0.3, below + 0.2 * len(rest) + 0.1), 2 if len(facets) == 4 else 3
    figure, panels = sheet(
        measure.title,
        caption,
        size,
        len(facets),
        columns,
        margin,
        1.1,
        below + 0.1,
        gap,
        len(rest) or 1,
        narrowest=0.42 * len(across) if is_numbered else 2.2,
    )
    columns = len({panel.get_position().x0 for panel in panels})  # fewer on a phone

    xs, ys = across.places(summary), up.places(summary)
    facet_of = np.array([axis.places(summary) for axis in rest], int).reshape(len(rest), len(summary)).T
    for number, (panel, facet) in enumerate(zip(panels, facets, strict=True)):
        chosen = (facet_of == facet).all(1)
        image = np.ones((len(up), len(across), 4))
        image[ys[chosen], xs[chosen]] = shades[chosen]
        panel.imshow(image, aspect="auto")
        names = [f"{axis.key}={label_of(axis.values[k])}" for axis, k in zip(rest, facet, strict=True)]
        panel.set(title="\n".join(shortened(name, 36) for name in names), frame_on=False, yticks=[])
        across.mark(panel.xaxis)
        if number % columns == 0:
            up.mark(panel.yaxis)
        if is_numbered:
            _number_cells(panel, measure, xs[chosen], ys[chosen], values[chosen], shades[chosen])
    if not is_blank.all():
        is_clipped = (values[~is_blank] > colours.get_clim()[1]).any()
        bar = colour_bar(
            panels[:columns][-1], colours, measure.label, extend="max" if is_clipped else "neither"
        )
        if measure.is_share:
            bar.ax.yaxis.set_major_formatter(PercentFormatter(1))
    return rendered(measure.name, figure)


def _number_cells(panel: Axes, measure: Measure, *columns: np.ndarray) -> None:
    for x, y, value, shade in zip(*columns, strict=True):
        blank = "div." if tuple(shade) == to_rgba(RED) else "-"  # not everyone can tell the red from green
        text = (share_text if measure.is_share else short_number)(value) if np.isfinite(value) else blank
        is_light = shade[:3] @ [0.3, 0.59, 0.11] > 0.5
        panel.text(x, y, text, ha="center", va="center", size=7.5, color=INK if is_light else "white")


def share_text(share: float) -> str:
    """Rounding never makes it none or all."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"
