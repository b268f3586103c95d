"""Draws the default figures of a run or a sweep, into its folder and for TensorBoard."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from gatelab.analysis.network import Network
from gatelab.analysis.plots import board, catalogue
from gatelab.analysis.plots.selection import chosen_settings
from gatelab.analysis.plots.style import Picture, for_phone, styled
from gatelab.analysis.replay import recover_training
from population_trainer.core.errors import message_of
from population_trainer.core.population import Population
from population_trainer.core.system import pool, terminal
from population_trainer.core.system.threads import using_threads
from population_trainer.experiment.configs import targets
from population_trainer.experiment.runs.folders import Collection

FIGURES = "figures"


def drawings_of_run(
    population: Population, results: pd.DataFrame, replica: int, folder: Path, events: Path | None
) -> list[Callable[[], None]]:
    network = Network(population, replica)

    def draw_one(make: catalogue.Drawing) -> None:
        for picture in draw([make], folder / FIGURES):
            if events:
                board.write_pictures(events, [picture], network.last_step)
            if events and picture.name == "surface.png":
                with drawing():
                    _write_slider(events, network)

    replicas = results["replica"].to_numpy(copy=True)
    return [partial(draw_one, make) for make in catalogue.of_run(network, replicas)]


def draw_sweep(collection: Collection, summary: pd.DataFrame, events: Path | None) -> None:
    folder, has_checkpoints = collection.root / FIGURES, (collection.results["checkpoint"] != "").all()

    def write_slider() -> None:
        with drawing():
            if events and has_checkpoints and (network := _best_of(collection, summary)[0]).has_surface:
                _write_slider(events, network)

    with pool.in_background([write_slider] if events else []):
        pictures = draw(catalogue.of_sweep(collection, summary), folder)
        if len(summary) == 1 and has_checkpoints:  # it sweeps only seeds, so it is a run
            with drawing():
                pictures = draw(catalogue.of_run(*_best_of(collection, summary)), folder)
    if events and pictures:
        board.write_pictures(events, pictures)


def _best_of(collection: Collection, summary: pd.DataFrame) -> tuple[Network, np.ndarray]:
    (best,) = chosen_settings(collection, summary, 1)
    # This process was given the classes itself, and has trained with them, so it need not be wary.
    best.classes = targets.targets_in(best.manifest.config)
    population, replicas = best.load(checked=0)
    return Network(population, best.shown_among(replicas)), replicas


def _write_slider(events: Path, network: Network) -> None:
    if problem := recover_training(network):
        terminal.say(problem)
    board.write_surfaces(events, network)


def draw(
    drawings: Iterable[catalogue.Drawing], folder: Path, notes: list[str] | None = None
) -> list[Picture]:
    pictures = []
    for make in drawings:
        with drawing(notes):
            pictures.append(make())
            pictures[-1].save(folder)
    return pictures


def draw_for_page(drawings: Iterable[catalogue.Drawing], folder: Path, notes: list[str]) -> list[Picture]:
    """A picture that is too wide for a phone is drawn a second time, with its panels stacked."""
    pictures = []
    for make in drawings:
        for picture in draw([make], folder, notes):
            pictures.append(picture)
            if not picture.fits_phone:
                with drawing(notes), for_phone():
                    pictures[-1] = replace(picture, for_phone=make())
    return pictures


@contextmanager
def drawing(notes: list[str] | None = None) -> Iterator[None]:
    """A user's head may refuse inputs between 0 and 1, say. That costs a figure, but not the verdict."""
    try:
        with styled(), using_threads(1):  # on arrays this small, threads only wait for each other
            yield
    except Exception as error:
        if isinstance(error, OSError) or os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        terminal.say(note := f"A figure was left out: {message_of(error)}", "red")
        if notes is not None:
            notes.append(note)
