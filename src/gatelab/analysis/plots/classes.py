"""Which classes a network gives the rows of a dataset: as a confusion matrix, or over two categories."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import Patch

from gatelab.analysis.network import Network
from gatelab.analysis.plots.style import BLUE, INK, PALE, RED, Picture, colour_bar, rendered, sheet, shortened
from gatelab.analysis.plots.truth_table import class_labels

MOST_TICKS = 12
OUTCOMES = {"training, right": PALE, "training, wrong": INK, "held out, right": BLUE, "held out, wrong": RED}


def has_grid(network: Network) -> bool:
    """Whether it has one output, and one row for each of some pairs of categories."""
    table = network.task.table
    is_of_pairs = bool(table and len(table.features) == 2 and all(table.features.values()))
    return (
        is_of_pairs
        and len(network.task.output_names) == 1
        and network.data.split.distinct == network.data.rows
    )


def has_confusion(network: Network) -> bool:
    return bool((table := network.task.table) and table.is_sample and len(table.output_names) == 1)


def _decisions(network: Network) -> np.ndarray:
    return network.objective.decide(network.raw(network.rows.x))[:, 0].long().numpy()


def _mark(axis: Axis, labels: list[str], name: str) -> None:
    places = range(0, len(labels), -(-len(labels) // MOST_TICKS))
    shown = [shortened(labels[place], 16) for place in places]
    is_crowded = axis.axis_name == "x" and len(shown) * max(map(len, shown)) > 30  # type: ignore[attr-defined]
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_crowded else {}
    axis.set_ticks(places, shown, **slant)
    axis.set_label_text(shortened(name))


def _caption(network: Network, legend: str) -> str:
    shown, rows = len(network.rows.x), network.data.rows
    return f"{network.caption} {legend}" + f" These are {shown:,} of {rows:,} rows." * (shown < rows)


def confusion(network: Network) -> Picture:
    labels = class_labels(network, network.task.output_names[0])
    targets, answers, held = network.rows.y[:, 0].long().numpy(), _decisions(network), network.is_held_out
    counts = network.rows.w[:, 0].numpy() > 0
    sides = {name: rows for name, rows in {"Training": ~held, "Held-out": held}.items() if rows.any()}
    caption = _caption(network, "Each cell counts rows, and those on the diagonal are right.")
    figure, panels = sheet(
        network.title, caption, (2.4, 2.4), len(sides), left=1.4, bottom=0.95, gap=(1.4, 0)
    )
    for panel, (side, rows) in zip(panels, sides.items(), strict=True):
        matrix = np.zeros((len(labels), len(labels)), int)
        np.add.at(matrix, (targets[rows], answers[rows]), counts[rows])
        panel.imshow(matrix, "Blues", vmin=0, vmax=1.8 * matrix.max(), origin="upper")
        for (target, answer), count in np.ndenumerate(matrix if len(labels) <= MOST_TICKS else []):
            panel.text(answer, target, f"{count:,}", ha="center", va="center", color=INK)
        panel.set_title(f"{side} rows: {matrix.trace():,} of {matrix.sum():,} right")
        _mark(panel.xaxis, labels, "answer")
        _mark(panel.yaxis, labels, "target")
    return rendered("confusion", figure)


def grid(network: Network) -> Picture:
    table = network.task.table
    assert table
    (down, rows), (across, columns) = table.features.items()
    pairs = map(table.decode, network.rows.x.numpy())
    cells = tuple(np.array([(rows.index(str(a)), columns.index(str(b))) for a, b in pairs]).T)
    labels = class_labels(network, table.output_names[0])
    answers, outcomes = np.full((2, len(rows), len(columns)), np.nan)
    answers[cells], outcomes[cells] = _decisions(network), 2 * network.is_held_out + network.is_wrong()[:, 0]

    caption = _caption(network, "Each cell is a row of the table.")
    figure, panels = sheet(network.title, caption, (2.8, 2.8), 2, right=1.5, bottom=0.75, gap=(1.5, 0))
    norm = Normalize(-0.5, len(labels) - 0.5)
    colours = ScalarMappable(norm, colormaps["viridis"].resampled(len(labels)))
    panels[0].imshow(answers, colours.cmap, norm, aspect="auto", origin="upper")
    _mark(colour_bar(panels[0], colours, "").ax.yaxis, labels, "")
    shades = ListedColormap([*OUTCOMES.values()])
    panels[1].imshow(outcomes, shades, vmin=-0.5, vmax=3.5, aspect="auto", origin="upper")
    patches = [Patch(color=colour, label=outcome) for outcome, colour in OUTCOMES.items()]
    panels[1].legend(handles=patches, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)
    for panel, title in zip(panels, ("The network's answer", "Right and wrong"), strict=True):
        panel.set_title(title)
        _mark(panel.xaxis, columns, across)
        _mark(panel.yaxis, rows, down)
    return rendered("grid", figure)
