"""A small picture and the curves of every listed network, as bytes that portraits.js draws."""

from functools import partial
from typing import Any

import numpy as np
import torch

from gatelab.analysis.diagnosis.stack import Stack
from gatelab.analysis.each_network import measured_in_chunks
from gatelab.analysis.network import Network
from gatelab.analysis.plots import curves
from gatelab.analysis.plots.style import BLUE
from gatelab.analysis.plots.swept import is_share
from gatelab.analysis.sketches import Sketch, as_levels, sketch_of
from gatelab.project.checks import is_of_gates
from gatelab.sampling import Batch
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors

PAGE_VALUES = 2_000_000  # for all networks together; the more there are, the coarser each is drawn
LEAST_DETAIL, MOST_DETAIL = 256, 2000
MOST_PANELS = 6


def detail_for(networks: int) -> int:
    """About how many values a network gets."""
    return min(MOST_DETAIL, max(LEAST_DETAIL, PAGE_VALUES // networks))


def portraits_of(population: Population, replicas: np.ndarray, detail: int) -> dict[str, Any]:
    """The `replicas` must share a data module. Every array has them along its first axis."""
    picture, steps = None, population.curve_steps
    if is_of_gates(population.module(0), population.factory.data_source.data):
        network = Network(population, int(replicas[0]))
        picture = _picture(network, replicas, detail)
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
        "values": as_levels(torch.from_numpy(values), *ends).byte().numpy(),
        "scales": np.concatenate([*ends, is_logarithmic], 1).astype(np.float32),
    }


def _picture(network: Network, replicas: np.ndarray, detail: int) -> dict[str, Any]:
    """Some of each network's own rows, in order, with its answers there and at the sketch's points."""
    sketch, data = sketch_of(network), network.data
    points, total = sketch.points(detail), data.rows if data.listed else data.val_rows + data.test_rows
    measure = partial(_levels, sketch, sketch.most_rows(detail), points)
    pieces = list(measured_in_chunks(network, replicas, measure, len(points) + total))
    found = {name: torch.cat([piece[name] for piece in pieces]).numpy() for name in pieces[0]}
    order = np.lexsort(found.pop("inputs").transpose(2, 0, 1)[::-1])[..., None]  # a split shuffles them
    arrays = {
        name: (levels if name == "field" else np.take_along_axis(levels, order, 1)).astype(np.uint8)
        for name, levels in found.items()
    }
    shown = order.shape[1]
    notes = [f"These are {shown:,} of {total:,} rows, with wrong ones preferred."] * (shown < total)
    return sketch.description(notes) | {"levels": arrays}


def _levels(sketch: Sketch, most: int, points: torch.Tensor, stack: Stack, member: Tensors) -> Tensors:
    """If there are too many rows, wrong ones get up to half of the room, so that a rare mistake is seen."""
    (parts, keys), objective = stack.data.draw(member), stack.network.objective
    held_out = [parts[name] for name in ("table", "test") if name in parts]
    tables = [stack.data.whole_table(keys)] if stack.data.listed else held_out
    rows = Batch(*map(torch.cat, zip(*tables, strict=True)))
    levels = sketch.of_rows(objective, rows, stack.run(member, rows.x).result) | {"inputs": rows.x}
    if len(rows.x) > most:
        shuffled = torch.from_numpy(np.random.default_rng(0).permutation(len(rows.x)))
        has_mistake = levels["wrong"].any(1)[shuffled]
        is_later = ~has_mistake | (has_mistake.cumsum(0) > most // 2)
        chosen = shuffled[is_later.int().argsort(stable=True)[:most]]
        levels = {name: values[chosen] for name, values in levels.items()}
    return levels | (
        {"field": sketch.field(objective, stack.run(member, points).result)} if len(points) else {}
    )
