"""A regression network's fit to its targets."""

import numpy as np
from matplotlib.axes import Axes

from gatelab.analysis.network import Network, sample_of
from gatelab.analysis.plots.scenes import Scene
from gatelab.analysis.plots.style import BLUE, INK, ORANGE, PALE, Picture, rendered, sheet, shortened

POINTS, MOST_OTHERS, MOST_OUTPUTS = 400, 30, 4


def has_fit(network: Network) -> bool:
    return network.is_regression and len(network.task.input_names) == 1


def _tolerance(network: Network) -> float:
    return getattr(network.objective, "tolerance", 0) if network.counts_right_rows else 0


def inputs_along(network: Network) -> np.ndarray:
    """Finer than the data, to show what the network does between the points."""
    return np.linspace(float(network.rows.x.min()), float(network.rows.x.max()), POINTS)[:, None]


def _draw_target(panel: Axes, network: Network) -> None:
    order = network.rows.x[:, 0].argsort().numpy()  # a file's rows come in any order
    x, y = network.rows.x[order, 0].numpy(), network.rows.y[order, 0].numpy()
    tolerance, held = _tolerance(network), network.is_held_out[order]
    if tolerance:
        panel.fill_between(x, y - tolerance, y + tolerance, color=PALE, linewidth=0, label="tolerance")
    panel.plot(x[~held], y[~held], ".", color=INK, markersize=2.5, label="target")
    if held.any():
        panel.plot(x[held], y[held], "^", color=BLUE, markersize=3, label="held out")
    border = 0.25 * (np.ptp(y) or 1) + tolerance
    panel.set(xlim=panel.get_xlim(), ylim=(y.min() - border, y.max() + border))
    panel.locator_params(nbins=4)


def _paint_fit(panel: Axes, network: Network, **style: float | str) -> None:
    x = inputs_along(network)
    far = 1e6 * max(1, float(network.rows.y.abs().max()))
    panel.plot(x, network.answers(x).outputs[:, 0].clip(-far, far), color=ORANGE, **style)  # type: ignore[arg-type]


def fit(network: Network, others: np.ndarray | None = None) -> Scene:
    others = np.array([], int) if others is None else others[others != network.replica]
    others = others[sample_of(len(others), min(MOST_OTHERS, network.affordable_rows // 100_000))]
    legend = "The line is the network" + (
        f", and the faint ones are {len(others)} other seeds." if len(others) else "."
    )
    figure, (panel,) = sheet(network.title, f"{network.caption} {legend}", (4.6, 2.8))
    _draw_target(panel, network)
    for _ in network.as_each(others):
        _paint_fit(panel, network, linewidth=0.6, alpha=0.3)
    panel.set(xlabel=shortened(network.task.input_names[0]), ylabel=shortened(network.task.output_names[0]))
    panel.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
    return Scene("fit", network, figure, lambda: _paint_fit(panel, network, linewidth=1.8))


def _draw_against_targets(panel: Axes, network: Network, output: int = 0) -> None:
    targets, held = network.rows.y[:, output].numpy(), network.is_held_out
    outputs = network.answers(network.rows.x).outputs[:, output]
    ends, tolerance = np.array([targets.min(), targets.max()]), _tolerance(network)
    panel.fill_between(ends, ends - tolerance, ends + tolerance, color=PALE, linewidth=1)
    panel.plot(targets[~held], outputs[~held], ".", color=INK, markersize=3)
    panel.plot(targets[held], outputs[held], "^", color=BLUE, markersize=3)
    panel.locator_params(nbins=4)


def against_targets(network: Network) -> Picture:
    """For several inputs, where there is no curve to draw."""
    names = network.task.output_names[:MOST_OUTPUTS]
    grey = "band is the tolerance" if _tolerance(network) else "line is a perfect fit"
    legend = f"A point is a row, and the grey {grey}."
    legend += " Triangles are held out." if network.is_held_out.any() else ""
    figure, panels = sheet(network.title, f"{network.caption} {legend}", (3, 3), len(names), left=0.95)
    for output, (panel, name) in enumerate(zip(panels, names, strict=True)):
        _draw_against_targets(panel, network, output)
        panel.set(xlabel=shortened(name), ylabel="output")
    return rendered("fit", figure)


def fits_side_by_side(networks: dict[str, Network], settings: int) -> Picture:
    caption = "Each line is the network with its setting's median loss, and dots are the target."
    if not all(map(has_fit, networks.values())):
        caption = "Each panel is the network with its setting's median loss."
    if any(map(_tolerance, networks.values())):
        caption += " Grey is the tolerance."
    if len(networks) < settings:
        caption += f" These are {len(networks)} of {settings:,} settings."
    figure, panels = sheet(
        "The fit of each setting", caption, (2.3, 1.6), len(networks), 3, 0.55, gap=(0.55, 0.65)
    )
    for panel, (label, network) in zip(panels, networks.items(), strict=True):
        if has_fit(network):
            _draw_target(panel, network)
            _paint_fit(panel, network, linewidth=1.6)
        else:
            _draw_against_targets(panel, network)
            panel.set(xlabel="target", ylabel="output")
        panel.set_title(shortened(label, 40))
    return rendered("fits", figure)
