"""How the last hidden layer bends the input plane until one flat cut separates the classes."""

import itertools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from gatelab.analysis.network import Network, as_array
from gatelab.analysis.plots.scenes import Scene
from gatelab.analysis.plots.style import BLUE, GREY, INK, ORANGE, PALE, keep_apart, sheet
from gatelab.analysis.plots.surface import LABELLED_ROWS, paint_rows

LINES, POINTS = 11, 41
FAR = 1e6  # a network that is diverging is off the picture long before this
FAR_OUTSIDE = 100  # widths of the picture
ROW_DOTS = 40  # the room that a row's marker and its cross take


def _mesh(network: Network) -> np.ndarray:
    """Grid lines across the box that holds the rows, as [lines * points, 2]."""
    low, high = network.rows.x.amin(0).numpy(), network.rows.x.amax(0).numpy()
    lines = np.stack(np.meshgrid(np.linspace(0, 1, POINTS), np.linspace(0, 1, LINES)), axis=-1)
    return low + (high - low) * np.concatenate([lines, lines[..., ::-1]]).reshape(-1, 2)


def _last_layer(network: Network, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The units' values h, and the weights and bias for which h @ weights + bias is the margin."""
    layers, readout = network.hidden(x)
    assert readout is not None
    weights = as_array(readout.weight.detach())
    bias = np.zeros(len(weights)) if readout.bias is None else as_array(readout.bias.detach())
    signs, threshold = ([1], network.objective.threshold) if len(weights) == 1 else ([-1, 1], 0)
    return (
        layers[-1].clip(-FAR, FAR),
        (signs @ weights).clip(-FAR, FAR),
        signs @ bias.clip(-FAR, FAR) - threshold,
    )


def _edges(box: np.ndarray) -> np.ndarray:
    """Of a box given as [low and high, units]; the result is [edges, ends, units]."""
    corners = np.array(list(itertools.product(*box.T)))
    return np.array([pair for pair in itertools.combinations(corners, 2) if (pair[0] != pair[1]).sum() == 1])


def _cut(box: np.ndarray, weights: np.ndarray, bias: float) -> np.ndarray:
    """The points at which the boundary crosses the box's edges."""
    edges = _edges(box)
    margins = edges @ weights + bias
    crossed = margins[:, 0] * margins[:, 1] < 0
    (start, end), (before, after) = edges[crossed].transpose(1, 0, 2), margins[crossed].T
    return start + (end - start) * (before / (before - after))[:, None]


def _camera(box: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A view [3, 2] of the box from above one of its sides, chosen to see the boundary nearly edge-on."""
    size, tilt = np.ptp(box, axis=0), 0.35
    turns = np.radians([quarter + part for quarter in range(0, 360, 90) for part in range(15, 76, 5)])
    across = np.stack([-np.sin(turns), np.cos(turns), 0 * turns], axis=1)
    up = np.stack(
        [-np.cos(turns) * np.sin(tilt), -np.sin(turns) * np.sin(tilt), np.cos(tilt) + 0 * turns], axis=1
    )
    normal = np.nan_to_num(weights * size)
    best = np.abs(np.abs(np.cross(across, up) @ normal) - 0.12 * np.linalg.norm(normal)).argmin()
    return np.stack([across[best], up[best]], axis=1) / size[:, None]


def _widest_direction(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The first principal component of what the output does not read."""
    values, weights = np.nan_to_num(values), np.nan_to_num(weights)
    unread = values - np.outer(values @ weights, weights) / (weights @ weights or 1)
    return np.linalg.svd(unread - unread.mean(0), full_matrices=False)[2][0] * (len(weights) > 1)


def _box_around(points: np.ndarray, border: float) -> np.ndarray:
    points = points[(np.abs(points) < FAR).all(1)]
    low, high = (points.min(0), points.max(0)) if len(points) else np.zeros((2, points.shape[1]))
    room = border * np.where(high - low > 1e-6, high - low, 1)
    return np.stack([low - room, high + room])


def _draw_cube(panel: Axes, box: np.ndarray, camera: np.ndarray) -> None:
    edges = _edges(box)
    panel.add_collection(LineCollection(list(edges @ camera), colors=PALE, linewidths=1, zorder=0))
    for unit in range(3):
        along = edges[edges[:, 0, unit] != edges[:, 1, unit]] @ camera
        start, end = along[along.mean(1)[:, 0 if unit == 2 else 1].argmin()]  # the leftmost, or the lowest
        panel.annotate(
            "", end, start, arrowprops={"arrowstyle": "->", "color": GREY, "shrinkA": 0, "shrinkB": 0}
        )
        label, offset = f"unit {unit + 1}", (-20, 0) if unit == 2 else (0, -14)
        panel.annotate(label, (start + end) / 2, offset, textcoords="offset points", ha="center", color=GREY)
    panel.set_axis_off()


def _set_apart(panel: Axes, places: np.ndarray, boundary: np.ndarray) -> np.ndarray:
    """Rows that would hide each other move apart, each with a line to a dot where it really lies.

    They move parallel to the boundary, and so stay on their own side of it.
    """
    dots, corners = panel.transData.transform(places), panel.transData.transform(boundary)
    direction = np.linalg.svd(corners - corners.mean(0))[2][0] if len(corners) > 1 else np.array([1.0, 0])
    moved, room = dots.copy(), panel.bbox.padded(-ROW_DOTS / 3)
    touches = np.linalg.norm(dots[:, None] - dots, axis=2) < 0.6 * ROW_DOTS
    crowds = np.linalg.matrix_power(touches, len(dots))  # each row's neighbours, and theirs in turn
    for members in map(np.flatnonzero, np.unique(crowds, axis=0)):
        if len(members) < 2:
            continue
        along = dots[members] @ direction
        slots = (along.argsort().argsort() - (len(members) - 1) / 2) * min(
            ROW_DOTS, room.width / len(members)
        )
        # Of the ways to slide the whole line, this takes the shortest that keeps it in the picture.
        slides = np.linspace(-1, 1, 41)[:, None] * (np.ptp(slots) + ROW_DOTS)
        lines = dots[members] + (slots + along.mean() - along + slides)[..., None] * direction
        outside = np.abs(lines - lines.clip(room.min, room.max)).sum((1, 2))
        moved[members] = lines[(100 * outside + np.abs(slides[:, 0])).argmin()]
    is_moved, shown = (np.abs(moved - dots) > 0).any(1), panel.transData.inverted().transform(moved)
    if is_moved.any():
        lines = np.stack([places, shown, np.full_like(shown, np.nan)], axis=1)[is_moved].reshape(-1, 2)
        panel.plot(*lines.T, ".-", color=INK, linewidth=0.8, markersize=5, markevery=3, zorder=2.8)
    return np.where(is_moved[:, None], shown, places)


def hidden_plane(network: Network, frames: int = 1) -> Scene:
    mesh = _mesh(network)
    x = np.concatenate([mesh, network.rows.x.numpy()])
    final, final_weights, _ = _last_layer(network, x)
    units, widest = final.shape[1], _widest_direction(final, final_weights)
    is_direct = units in (2, 3)

    def coordinates() -> np.ndarray:
        values, weights, bias = _last_layer(network, x)
        return values if is_direct else np.stack([values @ weights + bias, values @ widest], axis=1)

    seen = np.concatenate([coordinates() for _ in (network.replay() if frames > 1 else [0])])
    box = _box_around(seen if is_direct else np.vstack([seen, seen * [0, 1]]), 0.03 if units == 3 else 0.1)
    camera = _camera(box, final_weights) if units == 3 else np.eye(2)
    view = (
        "in the last hidden layer"
        if is_direct
        else f"in the last hidden layer, projected from {units:,} units"
    )
    caption = f"{network.caption} A grid over the inputs as it lies {view}, with the output's flat boundary."
    if len(network.rows.x) <= LABELLED_ROWS:
        caption += " A row that would be hidden is moved, with a line to its place."
    figure, (panel,) = sheet(f"{network.title}, hidden layer", caption, (3.3, 3), left=0.85)
    if units == 3:
        _draw_cube(panel, box, camera)
    limits = _box_around((_edges(box) @ camera).reshape(-1, 2), 0.04 * (units == 3))
    labels = ("unit 1", "unit 2") if is_direct else ("what the output reads", "widest other direction")
    panel.set(xlim=limits[:, 0], ylim=limits[:, 1], xlabel=labels[0], ylabel=labels[1])
    panel.locator_params(nbins=5)
    panel.ticklabel_format(scilimits=(-3, 4))
    keep_apart(panel.get_xticklabels())

    def paint() -> None:
        places = coordinates() @ camera
        # Matplotlib fails on text that lies very far outside the picture.
        places[~(np.abs(places - limits.mean(0)) < FAR_OUTSIDE * np.ptp(limits, axis=0)).all(1)] = np.nan
        if np.isnan(places).all():
            panel.text(0.5, 0.5, "the hidden values are too large", ha="center", transform=panel.transAxes)
            return
        lines = places[: len(mesh)].reshape(-1, POINTS, 2)
        is_one = network.answers(mesh).margins.reshape(-1, POINTS)[:, 1:] > 0
        # One broken line for each colour is much quicker than a collection of pieces.
        pieces = np.stack([lines[:, :-1], lines[:, 1:], np.full_like(lines[:, 1:], np.nan)], axis=2)
        for colour, chosen in ((ORANGE, is_one), (BLUE, ~is_one)):
            panel.plot(*pieces[chosen].reshape(-1, 2).T, color=colour, linewidth=0.9, solid_capstyle="butt")
        weights, bias = _last_layer(network, x[:1])[1:] if is_direct else (np.array([1, 0]), 0.0)
        if len(cut := _cut(box, weights, bias) @ camera):
            around = np.arctan2(*(cut - cut.mean(0)).T).argsort()
            panel.fill(*cut[around].T, facecolor=(INK, 0.08), edgecolor=INK, linewidth=1.3, zorder=2.5)
        rows = places[len(mesh) :]
        paint_rows(panel, network, _set_apart(panel, rows, cut) if len(rows) <= LABELLED_ROWS else rows, 170)

    return Scene("hidden_plane", network, figure, paint)
