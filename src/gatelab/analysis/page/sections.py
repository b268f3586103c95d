"""A close look at one setting: its figures, its config and its command."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gatelab.analysis import commands
from gatelab.analysis.figures import FIGURES, draw, draw_for_page, drawing
from gatelab.analysis.network import Network
from gatelab.analysis.plots import catalogue
from gatelab.analysis.plots.selection import ChosenSetting
from gatelab.analysis.plots.style import Picture
from gatelab.project.checks import is_of_gates

MOST_FRAMES = 24


@dataclass
class Section:
    setting: ChosenSetting
    config: dict[str, Any]
    command: str
    network: Network | None = None  # if it has a truth table, and could be rebuilt
    pictures: list[Picture] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def section_of(setting: ChosenSetting, folder: Path) -> Section:
    """Its figures are also saved in `folder`."""
    run = setting.manifest
    section = Section(setting, run.config, run.command)
    if len(setting.results):
        (row,), seeds = setting.results.head(1).to_dict("records"), setting.results["seed"].tolist()
        section.config = commands.config_of(run, row, seeds)
        alone = commands.without_seeds(run, row)
        section.command = commands.with_seeds(alone, seeds, setting.results["folder"])
    with drawing(section.notes):
        population, replicas = setting.load()
        if is_of_gates(population.module(0), population.factory.data_source.data):
            section.network = Network(population, setting.shown_among(replicas))
            _add_network(section, section.network, replicas, folder)
        else:
            drawings = catalogue.of_any_module(population, replicas)
            section.pictures = draw_for_page(drawings, folder, section.notes)
    if not section.pictures:  # the network cannot be rebuilt, but its run may have drawn it
        for path in sorted((setting.folder / FIGURES).glob("*.png")):
            section.pictures.append(Picture(path.name, path.stem, path.read_bytes()))
    return section


def _thinned(steps: list[int]) -> list[int]:
    """Frames are slow to draw. The first few updates change least, and lose the most."""
    if len(steps) <= MOST_FRAMES:
        return steps
    places = (np.linspace(0, 1, MOST_FRAMES) ** 0.6 * (len(steps) - 1)).round().astype(int)
    return [steps[place] for place in np.unique(places)]


def _add_network(section: Section, network: Network, replicas: np.ndarray, folder: Path) -> None:
    for drawings in (catalogue.of_run, catalogue.in_depth):
        section.pictures += draw_for_page(drawings(network, replicas), folder, section.notes)
    network.earlier_weights = {step: network.earlier_weights[step] for step in _thinned(network.steps)[:-1]}
    draw(catalogue.through_training(network), folder, section.notes)
