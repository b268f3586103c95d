"""A small picture and the curves of every listed network, as bytes that portraits.js draws.

A value is a byte from 0 to `TOP` along its range, or `BLANK` if it is not finite.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from gatelab.analysis.diagnosis.stack import Stack
from gatelab.analysis.each_network import measured_in_chunks
from gatelab.analysis.network import Network
from gatelab.analysis.plots import curves, fits
from gatelab.analysis.plots.style import BLUE
from gatelab.analysis.plots.surface import Plane
from gatelab.analysis.plots.swept import is_share
from gatelab.project.checks import is_of_gates
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors

TOP, BLANK = 254, 255
PAGE_VALUES = 2_000_000  # for all networks together; the more there are, the coarser each is drawn
LEAST_DETAIL, MOST_DETAIL = 256, 2000
SURFACE_LEVELS = 42  # on each side of the boundary. More would not be seen, and would compress less well.
TABLE_ROWS, TABLE_LINES, MOST_PANELS = 32, 10, 6


def detail_for(networks: int) -> int:
    """About how many values a network gets."""
    return min(MOST_DETAIL, max(LEAST_DETAIL, PAGE_VALUES // networks))


def portraits_of(population: Population, replicas: np.ndarray, detail: int) -> dict[str, Any]:
    """The `replicas` must share a data module. Every array has them along its first axis."""
    picture, steps = None, population.curve_steps
    if is_of_gates(population.module(0), population.factory.data_source.data):
        network = Network(population, int(replicas[0]))
        draw = _plane if network.has_surface else _fit if fits.has_fit(network) else _table
        picture = draw(network, replicas, detail)
        panels = {score: curves.parts_of(network, score) for score in ("loss", network.score_name)}
    else:
        panels = {
            score: {score: ("", BLUE, "-")} for score in sorted(population.history.curves)[:MOST_PANELS]
        }
    kept = np.unique(np.linspace(0, len(steps) - 1, max(32, detail // 20)).round().astype(int))
    return {
        "picture": picture,
        "steps": [steps[k] for k in kept],
        "panels": [
            _panel(population, score, lines, replicas, kept)
            for score, lines in panels.items()
            if lines.keys() <= population.history.curves.keys()
        ],
    }


def _as_bytes(values: np.ndarray, low: Any, high: Any) -> np.ndarray:
    shares = (values - low) / np.where(high > low, high - low, 1)
    return np.where(np.isfinite(shares), (shares.clip(0, 1) * TOP).round(), BLANK).astype(np.uint8)


def _panel(
    population: Population, score: str, lines: dict[str, Any], replicas: np.ndarray, kept: np.ndarray
) -> dict[str, Any]:
    """Each network has its own range, which is logarithmic for a loss that spans decades."""
    values = np.stack([population.curve(name).numpy()[kept][:, replicas].T for name in lines], 1).astype(
        float
    )
    values[~np.isfinite(values)] = np.nan
    lowest, highest = (partial(extreme.reduce, axis=(1, 2), keepdims=True) for extreme in (np.fmin, np.fmax))
    least = lowest(np.where(values > 0, values, np.nan))
    is_logarithmic = score.endswith("loss") & (lowest(values) >= 0) & (highest(values) > 30 * least)
    values = np.where(is_logarithmic, np.log10(np.maximum(values, least)), values)
    is_fixed = is_share(score) or score == "solved"
    ends = [np.full_like(least, end) for end in (0, 1)] if is_fixed else [lowest(values), highest(values)]
    return {
        "score": score,
        "isShare": is_fixed,
        "lines": list(lines.values()),
        "values": _as_bytes(values, *ends),
        "scales": np.concatenate([*ends, is_logarithmic], 1).astype(np.float32),
    }


def _row_count(network: Network) -> int:
    data = network.data
    return data.rows if data.listed else data.val_rows + data.test_rows


def _answers(
    network: Network, replicas: np.ndarray, most_rows: int, points: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Some of each network's own rows, in order, with its answers there and at the `points`."""
    inputs = network.rows.x[:1] if points is None else torch.as_tensor(points).to(network.data.dtype)
    measure = partial(_rows_and_values, most_rows, inputs)
    pieces = list(measured_in_chunks(network, replicas, measure, len(inputs) + _row_count(network)))
    found = {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}
    for name, z in (("", found.pop("z")), ("point_", found.pop("point_z"))):
        outputs, margins = network.answers_from(z.flatten(0, 1))
        for kind, values in (("outputs", outputs), ("margins", margins)):
            found[name + kind] = torch.from_numpy(values).unflatten(0, z.shape[:2])
    arrays = {name: values.numpy() for name, values in found.items()}
    order = np.lexsort(arrays["x"].transpose(2, 0, 1)[::-1])[..., None]  # a split shuffles them
    return {
        name: values if name.startswith("point_") else np.take_along_axis(values, order, 1)
        for name, values in arrays.items()
    }


def _rows_and_values(most: int, points: torch.Tensor, stack: Stack, member: Tensors) -> Tensors:
    """If there are too many rows, wrong ones get up to half of the room, so that a rare mistake is seen."""
    (parts, keys), objective = stack.data.draw(member), stack.network.objective
    held_out = [parts[name] for name in ("table", "test") if name in parts]
    tables = [stack.data.whole_table(keys)] if stack.data.listed else held_out
    x, y, w = map(torch.cat, zip(*tables, strict=True))
    z = stack.run(member, x).result
    is_wrong = ~objective.is_right(z, y) & (w > 0) & stack.network.counts_right_rows
    rows = {
        "x": x,
        "y": y.where(w > 0, torch.nan),
        "z": z,
        "wrong": is_wrong,
        "decisions": objective.decide(z),
    }
    if len(x) > most:
        shuffled = torch.from_numpy(np.random.default_rng(0).permutation(len(x)))
        has_mistake = is_wrong.any(1)[shuffled]
        is_later = ~has_mistake | (has_mistake.cumsum(0) > most // 2)
        chosen = shuffled[is_later.int().argsort(stable=True)[:most]]
        rows = {name: values[chosen] for name, values in rows.items()}
    return rows | {"point_z": stack.run(member, points).result}


def _common(network: Network, kind: str, found: dict[str, np.ndarray]) -> dict[str, Any]:
    task, (_, shown, _) = network.task, found["x"].shape
    total = _row_count(network)
    notes = [f"These are {shown:,} of {total:,} rows, with wrong ones preferred."] * (shown < total)
    for names, what in ((task.input_names, "inputs"), (task.output_names, "outputs")):
        notes += [f"The first {TABLE_LINES} of {len(names):,} {what} are shown."] * (len(names) > TABLE_LINES)
    return {
        "kind": kind,
        "title": network.shape,
        "note": " ".join(notes),
        "inputs": task.input_names[:TABLE_LINES],
        "outputs": task.output_names[:TABLE_LINES],
        "rows": shown,
        "wrong": found["wrong"][..., :TABLE_LINES].astype(np.uint8),
    }


def _plane(network: Network, replicas: np.ndarray, detail: int) -> dict[str, Any]:
    plane, (low, high) = Plane(network, finest=math.isqrt(int(0.8 * detail))), network.output_range
    found = _answers(network, replicas, detail // 5, plane.points)
    # The root spends the levels near the boundary, and the margin's sign keeps every point on its own side.
    sureness = np.abs(2 * (found["point_outputs"] - low) / (high - low) - 1).clip(0, 1)
    levels = np.ceil(SURFACE_LEVELS * np.sqrt(sureness)).clip(1) * np.where(found["point_margins"] > 0, 1, -1)
    return _common(network, "plane", found) | {
        "side": plane.side,
        "surface": _as_bytes(levels, -SURFACE_LEVELS, SURFACE_LEVELS),
        "x": _as_bytes(found["x"], plane.points[0], plane.points[-1]),
        "y": _as_bytes(found["y"], 0, 1),
    }


def _fit(network: Network, replicas: np.ndarray, detail: int) -> dict[str, Any]:
    along = fits.inputs_along(network)
    points = np.linspace(along[0], along[-1], min(len(along), detail // 4))
    found, targets = _answers(network, replicas, detail // 5, points), network.rows.y[:, 0].numpy()
    border = 0.25 * (np.ptp(targets) or 1)
    low, high = float(targets.min() - border), float(targets.max() + border)
    return _common(network, "fit", found) | {
        "across": [float(along[0, 0]), float(along[-1, 0])],
        "up": [low, high],
        "line": _as_bytes(found["point_outputs"][..., 0], low, high),
        "x": _as_bytes(found["x"], along[0], along[-1]),
        "y": _as_bytes(found["y"][..., 0], low, high),
    }


def _table(network: Network, replicas: np.ndarray, _detail: int) -> dict[str, Any]:
    found, classes = _answers(network, replicas, TABLE_ROWS), network.task.classes
    x, y = network.rows.x.numpy(), network.rows.y.numpy()
    targets: Any = (y.min(0), y.max(0)) if classes is None else (0, classes - 1)
    if classes == 2:
        answers = _as_bytes(found["outputs"], *network.output_range)
    else:
        answers = _as_bytes(found["outputs" if classes is None else "decisions"], *targets)
    return _common(network, "table", found) | {
        "classes": classes,
        "x": _as_bytes(found["x"], x.min(0), x.max(0))[..., :TABLE_LINES],
        "y": _as_bytes(found["y"], *targets)[..., :TABLE_LINES],
        "answers": answers[..., :TABLE_LINES],
    }
