"""Puts the report together. page.html is its template."""

import gzip
import json
from base64 import b64encode
from pathlib import Path
from typing import Any

import itables
import jinja2
import numpy as np
import pandas as pd
from matplotlib.colors import Colormap

from gatelab.analysis import causes
from gatelab.analysis.figures import FIGURES, draw_for_page, drawing
from gatelab.analysis.page import listing, portraits
from gatelab.analysis.page.opening import opening_of
from gatelab.analysis.page.sections import Section, section_of
from gatelab.analysis.playground.panel import playground_of
from gatelab.analysis.plots import catalogue, style
from gatelab.analysis.plots.selection import ChosenSetting
from gatelab.analysis.sketches import TOP
from gatelab.project.loading import load_population
from population_trainer.core.statistics.tables import ranked_column
from population_trainer.core.system import terminal
from population_trainer.core.system.ledger import Ledger
from population_trainer.core.tensors import picked
from population_trainer.experiment.runs import provenance
from population_trainer.experiment.runs.folders import RUN, SWEEP, Collection, Manifest

COLOURS = "BLUE", "ORANGE", "GREEN", "INK", "GREY", "PALE"


def page(
    sources: list[Path],
    collection: Collection,
    summary: pd.DataFrame,
    settings: list[ChosenSetting],
    programs: int | None,
) -> str:
    """The figures are also saved, in the collection's folder. `programs` limits the playground's."""
    folder = collection.root / FIGURES
    Ledger(collection.root).remove(f"{FIGURES}/rank_*/*")  # the ranks may have changed since
    notes: list[str] = []
    pictures = draw_for_page(catalogue.of_sweep(collection, summary), folder, notes) if len(summary) else []
    is_one_run = not collection.keys and len(settings) == 1
    sections = [section_of(each, folder if is_one_run else folder / f"rank_{each.rank}") for each in settings]
    best = next((section for section in sections if section.setting.rank == 1), None)
    opening = opening_of(collection, summary, best)
    playground, playground_notes = playground_of(collection, summary, programs)
    for note in playground_notes:
        terminal.say(note)
    data = (
        _data(sources, collection, summary, sections) | {"playground": playground} if len(summary) else None
    )

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"address": _address, "packed": _packed}
    library = Path(itables.options.dt_bundle)
    return environment.get_template("page.html").render(
        title=", ".join(source.name for source in sources),
        opening=opening,
        unfinished=collection.unfinished.to_dict("records"),
        has_playground=bool(playground),
        playground_notes=playground_notes,
        pictures=pictures,
        notes=notes,
        data=data and _as_json_and_bytes(data),
        library=[library.read_bytes(), library.with_suffix(".css").read_bytes()],
        settings=len(summary) if collection.keys else 0,
        networks=len(collection.results),
        most_rows=listing.MOST_ROWS,
        sections=sections,
        origins=_origins(sources),
    )


def _data(
    sources: list[Path], collection: Collection, summary: pd.DataFrame, sections: list[Section]
) -> dict[str, Any]:
    """All that the scripts need. `ranks`, `groups` and `places` have an entry for each listed network."""
    results = listing.ranked(collection, summary)
    listed, settings = listing.listed_among(results), listing.settings_of(collection, results)
    ranks, replicas = (listed.index.get_level_values(level).tolist() for level in (0, 1))
    shown = summary.head(len(settings)).assign(rank=range(1, len(settings) + 1))
    if any(setting["causes"] for setting in settings):
        shown["commonest_cause"] = [next((cause for cause, _ in each["causes"]), None) for each in settings]
    arguments = [*map(terminal.short, sources), *(f"--class={k}={v}" for k, v in collection.classes.items())]
    if sources != [collection.root]:
        arguments += ["--out", terminal.short(collection.root)]
    return {
        "settingsTable": listing.table_of(shown, collection.keys) if collection.keys else None,
        "settings": settings,
        "networksTable": listing.table_of(listed.assign(replica=replicas), collection.keys),
        "ranks": ranks,
        "rankingScore": score
        if (score := ranked_column(collection.results, collection.config)) != "status"
        else None,
        **_portraits(collection, listed, sections),
        "report": provenance.command(arguments, "report"),
        "meanings": causes.MEANINGS,
        "colours": {name.lower(): getattr(style, name) for name in COLOURS},
        "shades": _shades_of(style.OUTPUT_COLOURS),
        "unitShades": _shades_of(style.UNIT_COLOURS),
    }


def _shades_of(colours: Colormap) -> list[list[int]]:
    return colours(np.linspace(0, 1, TOP + 1), bytes=True)[:, :3].tolist()


def _portraits(collection: Collection, listed: pd.DataFrame, sections: list[Section]) -> dict[str, Any]:
    """They come in groups that share a model and a data module. A row has a group, and a place in it."""
    opened = {each.setting.home: each.network.population for each in sections if each.network}
    detail = portraits.detail_for(len(listed))
    found: list[dict[str, Any]] = []
    groups, places = np.zeros((2, len(listed)), int)

    def add(rows: np.ndarray, group: dict[str, Any]) -> None:
        groups[rows], places[rows] = len(found), np.arange(len(rows))
        found.append(group)

    for folder, rows in listed.groupby("folder").indices.items():
        replicas = listed["replica"].to_numpy()[rows]
        problems: list[str] = []
        if (listed["checkpoint"].iloc[rows] == "").any():
            add(rows, {"problem": "Its run kept no checkpoint, so there is nothing to draw."})
            continue
        with drawing(problems):
            population = opened.get(str(folder)) or load_population(
                collection.root / str(folder), classes=collection.classes
            )
            for members in population.factory.data_source.groups_in(picked(population.settings, replicas)):
                own = members.numpy()
                add(rows[own], portraits.portraits_of(population, replicas[own], detail))
        if problems:
            add(rows, {"problem": problems[0]})
    return {"portraits": found, "groups": groups.tolist(), "places": places.tolist()}


def _as_json_and_bytes(data: dict[str, Any]) -> list[bytes]:
    """Arrays and bytes go into one block, which has equal ones once. The JSON says where each lies."""
    block, starts = bytearray(), {}

    def placed(array: np.ndarray | bytes) -> dict[str, Any]:
        if (content := array if isinstance(array, bytes) else array.tobytes()) not in starts:
            block.extend(bytes(-len(block) % 8))  # so that any type of number is aligned
            starts[content] = len(block)
            block.extend(content)
        if isinstance(array, bytes):
            return {"bytes": len(content), "start": starts[content]}
        return {"array": array.dtype.name, "start": starts[content], "each": array[0].size}

    return [json.dumps(data, default=placed, separators=(",", ":"), allow_nan=False).encode(), bytes(block)]


def _origins(sources: list[Path]) -> list[Manifest]:
    """What was typed: each sweep, and each run that is not a job of one of them."""
    sweeps = sorted({path for source in sources for path in source.rglob(SWEEP)})
    runs = sorted({path for source in sources for path in source.rglob(RUN)})
    alone = [run for run in runs if not any(run.is_relative_to(sweep.parent) for sweep in sweeps)]
    return [Manifest.read(path) for path in sweeps + alone]


def _packed(content: bytes) -> str:
    """As base64, users' text cannot end the element that holds it."""
    return b64encode(gzip.compress(content, 6, mtime=0)).decode()


def _address(picture: style.Picture) -> str:
    return f"data:image/{Path(picture.name).suffix[1:]};base64,{b64encode(picture.content).decode()}"
