"""Which pictures a run, a sweep and a report get. Each comes as a function that draws it when called."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import pandas as pd

from gatelab.analysis.network import Network
from gatelab.analysis.plots import classes, curves, fits, heat_maps, layers, sweep_curves
from gatelab.analysis.plots.gallery import gallery_of
from gatelab.analysis.plots.hidden_plane import hidden_plane
from gatelab.analysis.plots.selection import ranks_of
from gatelab.analysis.plots.style import Picture
from gatelab.analysis.plots.surface import surface
from gatelab.analysis.plots.swept import (
    ACCURACY,
    HELD_OUT,
    LOSS,
    MOST_TICKS,
    R2,
    RATE,
    STEPS,
    Measure,
    SweptAxis,
    axes_of,
    ranked_score,
    setting_name,
)
from gatelab.analysis.plots.truth_table import truth_table
from gatelab.project.loading import load_population
from population_trainer.core.population import Population
from population_trainer.core.statistics.tables import threshold_score
from population_trainer.experiment.runs.folders import Collection

Drawing = Callable[[], Picture]
MOST_FITS = 9
MOST_ALONG_AXIS = 100  # settings; the bars of more would merge


def of_run(network: Network, replicas: np.ndarray) -> Iterator[Drawing]:
    if network.has_surface:
        yield lambda: surface(network).still()
    elif fits.has_fit(network):
        yield lambda: fits.fit(network, replicas).still()
    elif network.is_regression:
        yield partial(fits.against_targets, network)
    elif classes.has_grid(network):
        yield partial(classes.grid, network)
    elif classes.has_confusion(network):
        yield partial(classes.confusion, network)
    else:
        yield partial(truth_table, network)
    yield partial(curves.learning_curves, network, replicas)


def of_any_module(population: Population, replicas: np.ndarray) -> Iterator[Drawing]:
    """What a report has of a run with no truth table."""
    if population.history.curves:
        yield partial(curves.score_curves, population, replicas)


def in_depth(network: Network, replicas: np.ndarray) -> Iterator[Drawing]:
    """What a report adds to a run's pictures."""
    functions = network.population.settings.get("data.number")
    has_one_task = functions is None or len(functions[replicas].unique()) == 1
    if len(replicas) > 1 and has_one_task and not network.is_regression:
        yield gallery_of(network, replicas)
    hidden, readout = network.hidden(network.rows.x[:2])
    if any(np.isfinite(layer).any() for layer in hidden):
        if network.has_surface and readout:
            yield lambda: hidden_plane(network).still()
        yield partial(layers.unit_tiles if network.has_surface else layers.unit_lines, network)


def through_training(network: Network) -> Iterator[Drawing]:
    """GIFs, if its run kept its earlier weights."""
    if (frames := len(network.steps)) == 1:
        return
    if network.has_surface:
        yield lambda: surface(network, frames).gif()
        if network.hidden(network.rows.x[:2])[1]:
            yield lambda: hidden_plane(network, frames).gif()
    elif fits.has_fit(network):
        yield lambda: fits.fit(network).gif()


def of_sweep(collection: Collection, summary: pd.DataFrame) -> Iterator[Drawing]:
    if not (axes := axes_of(collection)):
        return
    is_regression = _is_regression(collection)
    measures = _measures(collection, summary, is_regression)
    ranking = partial(sweep_curves.ranking, axes, summary, collection.results, ranks_of(collection, summary))
    if len(axes) == 1 and not (axes[0].is_numeric and len(summary) > MOST_ALONG_AXIS):
        yield from (
            partial(sweep_curves.along_axis, m, axes[0], summary, collection.results) for m in measures
        )
    elif len(axes) > 1 and heat_maps.suits_heat_map(axes, summary):
        yield from (partial(heat_maps.heat_map, measure, axes, summary) for measure in measures)
    else:
        is_ranked_by_rate = "rate" in summary and not threshold_score(collection.results)
        if is_ranked_by_rate:
            yield partial(ranking, RATE)
        if not is_ranked_by_rate or len(summary) > MOST_TICKS:  # the ranking says all about a few
            yield from (partial(sweep_curves.by_each_axis, measure, axes, summary) for measure in measures)
    if len(axes) > 1 and "rate" not in summary and summary["networks"].max() > 1:  # a map shows no spread
        yield from (partial(ranking, measure) for measure in measures)
    if is_regression and (collection.results["checkpoint"] != "").all():
        yield partial(_typical_fits, collection, axes)


def _is_regression(collection: Collection) -> bool:
    if "r2" in collection.results and "accuracy" not in collection.results:
        return True
    configs = [run.config for run in collection.runs.values()]
    return bool(configs) and all(
        "objective.tolerance" in config or "data.curve" in config for config in configs
    )


def _measures(collection: Collection, summary: pd.DataFrame, is_regression: bool) -> list[Measure]:
    if "rate" not in summary:
        return [score] if (score := ranked_score(collection, summary)) else []
    # With one network a rate is only yes or no, which the steps show too.
    measures = (
        [LOSS, RATE] if is_regression else [RATE, STEPS] if summary["networks"].max() > 1 else [STEPS, LOSS]
    )
    if name := threshold_score(collection.results):
        measures = [{"accuracy": ACCURACY, "r2": R2}[name], *measures]
    elif not is_regression:
        measures.append(HELD_OUT)
    return [measure for measure in measures if measure.column in summary]


def _typical_fits(collection: Collection, axes: list[SweptAxis]) -> Picture:
    results, keys = collection.results.sort_values("loss"), [axis.key for axis in axes]
    settings = [rows for _, rows in results.groupby([axis.places(results) for axis in axes])]
    read = cache(lambda path: load_population(collection.root / path, classes=collection.classes))
    networks = {}
    for place in np.linspace(0, len(settings) - 1, min(len(settings), MOST_FITS)).round().astype(int):
        row = settings[place].iloc[len(settings[place]) // 2]
        networks[setting_name(row, keys)] = Network(read(row["checkpoint"]), int(row["replica"]))
    return fits.fits_side_by_side(networks, len(settings))
