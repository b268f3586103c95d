"""The figure of each hidden unit's response."""

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from gatelab.analysis.network import Network, sample_of
from gatelab.analysis.plots.fits import has_fit, inputs_along
from gatelab.analysis.plots.style import UNIT_COLOURS, Picture, colour_bar, rendered, scatter, sheet
from gatelab.analysis.plots.surface import LABELLED_ROWS, Plane
from gatelab.analysis.plots.truth_table import shown_rows
from gatelab.heads import Polynomial

SHOWN_LAYERS, SHOWN_UNITS = 4, 10
SHOWN_LINES, MOST_DOTS = 32, 400
TILE, GUTTER = 40, 3


def _colours(layers: list[np.ndarray]) -> ScalarMappable:
    values = np.concatenate([layer[np.isfinite(layer)] for layer in layers]).clip(-1e30, 1e30)
    return ScalarMappable(Normalize(values.min(initial=0), values.max(initial=1)), UNIT_COLOURS)


def _left_out(layers: list[np.ndarray], most: int) -> str:
    if len(layers) > SHOWN_LAYERS or any(layer.shape[1] > most for layer in layers):
        return f" Only the first {most} units of the first {SHOWN_LAYERS} layers are drawn."
    return ""


def _layer_names(network: Network, count: int) -> list[str]:
    return ["factors"] if isinstance(network.head, Polynomial) else [f"layer {k + 1}" for k in range(count)]


def unit_tiles(network: Network) -> Picture:
    """Every unit over the input plane. The tiles are one image, as a panel for each would be slow."""
    plane = Plane(network, finest=TILE)
    final = network.hidden(plane.points)[0]
    rows, columns = min(len(final), SHOWN_LAYERS), min(max(layer.shape[1] for layer in final), SHOWN_UNITS)
    inches, pitch = min(1.5, 7.5 / columns, 4 / rows), plane.side + GUTTER
    x = network.rows.x.numpy()
    dotted = x[sample_of(len(x), MOST_DOTS)]
    which = "the rows" if len(dotted) == len(x) else f"{len(dotted)} of the {len(x):,} rows, taken at random"
    caption = f"Over the same plane as the surface; dots are {which}.{_left_out(final, SHOWN_UNITS)}"
    figure, (panel,) = sheet(
        "Each hidden unit's response", caption, (inches * columns, inches * rows), right=0.85
    )
    colours = _colours(final)
    colour_bar(panel, colours, "")
    panel.set(xlim=(0, columns), ylim=(rows, 0), frame_on=False, xlabel="unit")
    panel.set_xticks(np.arange(columns) + 0.5, [str(unit + 1) for unit in range(columns)])
    panel.set_yticks(np.arange(rows) + 0.5, _layer_names(network, rows))
    panel.tick_params(length=0)
    across, up = (plane.cells_of(dotted).T + 0.5) / pitch
    mosaic, dots = np.full((rows, pitch, columns, pitch), np.nan), []
    for row, layer in enumerate(final[:rows]):
        for column, unit in enumerate(layer.T[:columns]):
            mosaic[row, GUTTER:, column, :-GUTTER] = unit.reshape(plane.side, -1)[::-1]
            dots.append([column + across, row + 1 - up])
    image = colours.to_rgba(mosaic.reshape(rows * pitch, -1).clip(*colours.get_clim()))
    panel.imshow(image, extent=(0, columns, rows, 0), origin="upper", aspect="auto")
    area, rim = (12, 0.6) if len(x) <= LABELLED_ROWS else (1.5, 0.1)
    scatter(panel, np.hstack(dots).T, area, "white", edgecolors="black", linewidths=rim)
    return rendered("hidden_units", figure)


def unit_lines(network: Network) -> Picture:
    """Every unit as a line of cells: along the input of a regression, or else across the table's rows."""
    x = inputs_along(network) if has_fit(network) else network.rows.x[shown_rows(network)].numpy()
    final = network.hidden(x)[0]
    shown = [layer[:, :SHOWN_LINES] for layer in final[:SHOWN_LAYERS]]
    caption = f"A line is a unit.{_left_out(final, SHOWN_LINES)}"
    figure, panels = sheet("Each hidden unit's response", caption, (4.6, 1.8), len(shown), 1, right=0.85)
    colours = _colours(shown)
    colour_bar(panels[0], colours, "")
    start, end = (x[0, 0], x[-1, 0]) if has_fit(network) else (0.5, len(x) + 0.5)
    for panel, layer, name in zip(panels, shown, _layer_names(network, len(shown)), strict=True):
        panel.imshow(
            colours.to_rgba(layer.T),
            extent=(start, end, layer.shape[1] + 0.5, 0.5),
            origin="upper",
            aspect="auto",
        )
        panel.set(ylabel=name, xlabel="input" if has_fit(network) else "rows, as in the truth table's figure")
        panel.locator_params(integer=True, min_n_ticks=1)
    return rendered("hidden_units", figure)
