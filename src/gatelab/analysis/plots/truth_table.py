"""A network's outputs against the truth table, for the tasks that have no surface to draw."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from gatelab.analysis.network import Network, sample_of
from gatelab.analysis.plots.style import (
    BLUE,
    INK,
    ORANGE,
    OUTPUT_COLOURS,
    Picture,
    colour_bar,
    rendered,
    sheet,
    shortened,
)

SHOWN_ROWS, SHOWN_LINES = 64, 10


def shown_rows(network: Network) -> np.ndarray:
    return sample_of(len(network.rows.x), SHOWN_ROWS)


def class_labels(network: Network, output: str) -> list[str]:
    names = network.task.table.class_names.get(output, []) if network.task.table else []
    return names + [str(number) for number in range(len(names), network.task.classes or 2)]


def targets_of(network: Network) -> tuple[list[str], np.ndarray]:
    """Names and values [rows, lines] to match `Answers.outputs`. A don't-care is NaN."""
    _, y, w = (values.numpy() for values in network.rows)
    names, classes = network.task.output_names, network.task.classes or 2
    if classes == 2:
        return names, np.where(w > 0, y, np.nan)
    one_hot = np.where(w[..., None] > 0, y[..., None] == np.arange(classes), np.nan)
    return [f"{name} = {value}" for name in names for value in class_labels(network, name)], one_hot.reshape(
        len(y), -1
    )


def paint_inputs(panel: Axes, network: Network) -> None:
    cells = network.rows.x.double().numpy()[shown_rows(network), :SHOWN_LINES]
    # One input of a table may write false as 0, and another as -1.
    darkness = cells == 1 if np.isin(cells, (-1, 0, 1)).all() else Normalize()(cells).data
    _paint_cells(panel, colormaps["Greys"](0.12 + 0.6 * darkness), 0)


def label_lines(panel: Axes, network: Network, labels: list[str], **font: Any) -> None:
    panel.set(xlim=(0, len(shown_rows(network))), ylim=(len(labels), 0), xticks=[], frame_on=False)
    panel.set_yticks(np.arange(len(labels)) + 0.5, labels, **font)
    panel.tick_params(length=0)


def paint_outputs(panel: Axes, network: Network, top: int = 0) -> None:
    """A column for each shown row and a line for each output, downwards from `top`."""
    rows = shown_rows(network)
    outputs = network.answers(network.rows.x[rows]).outputs
    is_wrong = network.is_wrong()[rows]
    if (classes := outputs.shape[1] // is_wrong.shape[1]) > 1:  # mark the class that was chosen in error
        chosen = np.nan_to_num(outputs).reshape(len(rows), -1, classes).argmax(-1, keepdims=True)
        is_wrong = (is_wrong[..., None] & (chosen == np.arange(classes))).reshape(len(rows), -1)
    _paint_cells(panel, OUTPUT_COLOURS(Normalize(*network.output_range)(outputs[:, :SHOWN_LINES])), top)
    columns, lines = np.nonzero(is_wrong[:, :SHOWN_LINES])
    panel.scatter(columns + 0.5, top + lines + 0.5, 16, INK, marker="x", linewidths=1.2)


def _paint_cells(panel: Axes, colours: np.ndarray, top: int) -> None:
    columns, lines = np.arange(len(colours) + 1), top + np.arange(colours.shape[1] + 1)
    panel.pcolormesh(columns, lines, colours.transpose(1, 0, 2), edgecolors="white", linewidth=0.4)


def truth_table(network: Network) -> Picture:
    rows, x = shown_rows(network), network.rows.x.double().numpy()
    names, targets = targets_of(network)
    inputs, outputs = network.task.input_names[:SHOWN_LINES], names[:SHOWN_LINES]
    labels = [
        *inputs,
        "",
        *(f"target {name}" for name in outputs),
        "",
        *(f"output {name}" for name in outputs),
    ]
    is_marked = network.data.listed and network.is_held_out.any()
    labels += ["held out"] * bool(is_marked)
    size = 4.4, max(1.6, 0.19 * len(labels))
    caption = f"{network.caption} {_legend(network, len(rows), len(names))}"
    figure, (table, spread) = sheet(network.title, caption, size, 2, left=1.5, gap=(1.5, 0))

    paint_inputs(table, network)
    _paint_cells(table, OUTPUT_COLOURS(targets[rows, :SHOWN_LINES].astype(float)), len(inputs) + 1)
    paint_outputs(table, network, len(inputs) + len(outputs) + 2)
    if is_marked:
        held = np.flatnonzero(network.is_held_out[rows])
        table.scatter(held + 0.5, np.full(len(held), len(labels) - 0.5), 10, INK, marker="^")
    label_lines(table, network, [shortened(label, 20) for label in labels])
    table.set_xlabel("a column is a row of the table")
    low, high = network.output_range
    colour_bar(table, ScalarMappable(Normalize(low, high), OUTPUT_COLOURS), "", ticks=[low, high])

    values = network.answers(x).outputs.clip(2 * low - high, 2 * high - low)
    finite = values[np.isfinite(values)]
    bins = np.linspace(finite.min(initial=low), finite.max(initial=high), 41)
    for target, colour, direction in ((1, ORANGE, 1), (0, BLUE, -1)):
        counts, _ = np.histogram(values[(targets == target) & np.isfinite(values)], bins)
        spread.stairs(direction * counts, bins, fill=True, color=colour, label=f"target {target}")
    spread.set(xlabel=f"output, on {len(x):,} rows", ylabel="count")
    spread.axhline(0, color=INK, linewidth=0.6)
    spread.yaxis.set_major_formatter(lambda count, _: f"{abs(count):,.0f}")
    spread.locator_params(axis="y", integer=True, nbins=4)
    spread.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    return rendered("truth_table", figure)


def _legend(network: Network, rows: int, lines: int) -> str:
    data, inputs = network.data, len(network.task.input_names)
    notes = ["Dark inputs are 1, and a cross marks a wrong output."]
    if (network.rows.w == 0).any():
        notes.append("A grey target is a don't-care.")
    if not data.listed:
        notes.append(f"The table is too large to list; these are {rows} held-out rows.")
    elif rows < data.rows:
        notes.append(f"These are {rows} of {data.rows:,} rows, taken at random.")
    for count, what in ((inputs, "inputs"), (lines, "outputs")):
        if count > SHOWN_LINES:
            notes.append(f"The first {SHOWN_LINES} of {count:,} {what} are shown.")
    return " ".join(notes)
