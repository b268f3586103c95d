"""`report.py`: the tables, the figures and one HTML page for any runs and sweeps.

Imports are inside the functions, so that `--help` is quick and `--tables` does without torch.
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from gatelab.cli.app import friendly_errors, import_lightning
from gatelab.cli.streams import forgiving_streams
from population_trainer.errors import refuse, whole_number
from population_trainer.runs.atomic import replacing
from population_trainer.runs.ledger import Ledger
from population_trainer.runs.names import run_name

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from gatelab.analysis.network import Network
    from gatelab.analysis.plots.page import Section
    from gatelab.analysis.plots.selection import ChosenSetting
    from population_trainer.runs.folders import Collection

PAGE = "report.html"


def main() -> None:
    parser = argparse.ArgumentParser(description="Report on runs and sweeps, finished or not.")
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="FOLDER", help="a run, a sweep, or a folder of them"
    )
    parser.add_argument(
        "--out", type=Path, help="where to write; by default the folder itself, if there is just one"
    )
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--tables", action="store_true", help="rebuild only the tables, which is quick")
    extent.add_argument(
        "--best",
        type=int,
        metavar="N",
        help="look closely at the N best settings; by default 1, or all of up to 3",
    )
    parser.add_argument(
        "--class",
        dest="classes",
        action="append",
        default=[],
        metavar="KEY=NAME",
        help="a class that was renamed or that you trust; KEY is its old name, or such as model._target_",
    )
    arguments = parser.parse_args()
    with forgiving_streams(), friendly_errors():
        classes = dict(line.partition("=")[::2] for line in arguments.classes)
        for key in (key for key, name in classes.items() if not name):
            raise refuse("--class", key, "give a key and a name, as in model._target_=my_parts.Head.")
        best = None if arguments.best is None else whole_number("--best", arguments.best, 0)
        sources = [folder.resolve() for folder in arguments.folders]
        report(sources, arguments.out, arguments.tables, best, classes)


def report(
    sources: list[Path], out: Path | None, only_tables: bool, best: int | None, classes: dict[str, str]
) -> None:
    from gatelab.analysis import causes
    from population_trainer import terminal
    from population_trainer.runs import folders, ranking

    root = (out or (sources[0] if len(sources) == 1 else Path("outputs") / run_name([], "report"))).resolve()
    collection = folders.collect(sources, root)
    collection.classes = classes
    if (root / folders.SWEEP).exists() and not any(map(root.is_relative_to, sources)):
        raise refuse("--out", out, "it is another sweep's folder; choose a new one.")
    if not only_tables:
        Ledger(root).check_replaceable(root / PAGE)
    summary = collection.write()
    ranking.show(collection, summary, causes.described(collection.results))
    terminal.say(f"Results: {terminal.short(root)}")
    if not only_tables:
        _write_page(sources, collection, summary, best)
        terminal.say(f"Report: {terminal.short(root / PAGE)}")


def _write_page(
    sources: list[Path], collection: "Collection", summary: "pd.DataFrame", best: int | None
) -> None:
    import_lightning()
    from gatelab.analysis.figures import FIGURES, draw
    from gatelab.analysis.plots import catalogue
    from gatelab.analysis.plots.page import page
    from gatelab.analysis.plots.selection import chosen_settings

    folder = collection.root / FIGURES
    Ledger(collection.root).remove(f"{FIGURES}/rank_*/*")  # the ranks may have changed since
    pictures = draw(catalogue.of_sweep(collection, summary), folder) if len(summary) else []
    settings = chosen_settings(collection, summary, best)
    is_one_run = not collection.keys and len(settings) == 1
    sections = [
        _section(setting, folder if is_one_run else folder / f"rank_{rank}")
        for rank, setting in enumerate(settings, 1)
    ]
    with replacing(collection.root / PAGE) as file:
        file.write(page(sources, collection, summary, pictures, sections).encode())


def _section(setting: "ChosenSetting", folder: Path) -> "Section":
    from gatelab.analysis.figures import FIGURES, draw, drawing
    from gatelab.analysis.network import Network
    from gatelab.analysis.plots import catalogue
    from gatelab.analysis.plots.page import Section
    from gatelab.analysis.plots.style import Picture
    from gatelab.project.checks import is_of_gates

    section = Section(setting.name, setting.manifest)
    with drawing(section.notes):
        population, replicas = setting.load()
        if is_of_gates(population.module(0), population.blueprint.feed.data):
            _add_network(section, Network(population, setting.shown_among(replicas)), replicas, folder)
        else:
            section.pictures += draw(catalogue.of_any_module(population, replicas), folder, section.notes)
    if not section.pictures:  # the network cannot be rebuilt, but its run may have drawn it
        for path in sorted((setting.folder / FIGURES).glob("*.png")):
            section.pictures.append(Picture(path.name, path.stem, path.read_bytes()))
    return section


def _add_network(section: "Section", network: "Network", replicas: "np.ndarray", folder: Path) -> None:
    from gatelab.analysis.figures import draw
    from gatelab.analysis.plots import catalogue

    section.pictures += draw(catalogue.of_run(network, replicas), folder, section.notes)
    section.pictures += draw(catalogue.in_depth(network, replicas), folder, section.notes)
    if len(network.steps) == 1 and network.last_step:
        section.notes.append(
            "There is no slider, as only the first few small networks of a job keep earlier weights."
        )
    section.steps = network.steps
    for scene in catalogue.through_training(network):
        film = scene.film()
        section.films.append(film.pictures())
        if scene.name in catalogue.ANIMATED:
            section.pictures += draw([film.gif], folder)
