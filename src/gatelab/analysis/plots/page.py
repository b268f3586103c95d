"""The report: one HTML file that holds its own images and scripts. page.html is its template."""

import math
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import itables
import jinja2
import pandas as pd
from itables.javascript import generate_init_offline_itables_html
from markupsafe import Markup

from gatelab.analysis import causes
from gatelab.analysis.plots.style import Picture
from gatelab.analysis.plots.swept import ranked_score, setting_name
from population_trainer.runs import tables
from population_trainer.runs.folders import RESULTS, RUN, SUMMARY, SWEEP, Collection, Manifest
from population_trainer.runs.results import scores_in

MOST_ROWS = 2000
STEP_COLUMNS = "^(first_solved|diverged)_step$|^median_steps_to_solve$"


@dataclass
class Section:
    """A close look at one setting."""

    title: str
    manifest: Manifest
    pictures: list[Picture] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    films: list[list[Picture]] = field(default_factory=list)  # each has a frame for every step
    notes: list[str] = field(default_factory=list)


def page(
    sources: list[Path],
    collection: Collection,
    summary: pd.DataFrame,
    pictures: list[Picture],
    sections: list[Section],
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["address"] = _address
    table, file = (summary, SUMMARY) if collection.keys else (collection.results, RESULTS)
    return environment.get_template("page.html").render(
        title=", ".join(source.name for source in sources),
        verdict=_verdict(collection, summary),
        diagnoses=causes.counted_lines(collection.results),
        unfinished=collection.unfinished.to_dict("records"),
        table=_sortable(table.head(MOST_ROWS)) if len(table) else None,
        table_title="Settings, best first" if collection.keys else "Networks",
        table_note=f"The first {MOST_ROWS:,} of {len(table):,} rows; {file} has all."
        * (len(table) > MOST_ROWS),
        has_steps=not table.filter(regex=STEP_COLUMNS).dropna(axis=1, how="all").empty,
        pictures=pictures,
        sections=sections,
        origins=_origins(sources),
    )


def _verdict(collection: Collection, summary: pd.DataFrame) -> list[str]:
    """A headline and its details."""
    if not len(summary):
        return ["Nothing has finished."]
    if "rate" not in summary:
        return _verdict_on_scores(collection, summary)
    best, network = summary.to_dict("records")[0], next(collection.results.itertuples())
    rate = tables.describe_rate(best["solved"], best["networks"], best["identical"])
    if len(summary) > 1:
        total = f"{summary['solved'].sum():,} of {summary['networks'].sum():,}"
        name = setting_name(best, collection.keys)
        return [
            f"Best of {len(summary):,} settings: {name}",
            f"{rate}. Over all settings, {total} are solved.",
        ]
    if best["networks"] > 1:
        return [rate]
    first = f" First right at update {network.first_solved_step:,}." if best["solved"] else ""
    scores = _scores_of(best, collection)
    if "diagnosis" in collection.results:
        scores = (
            f"Loss {network.loss:.4g} and accuracy {network.accuracy:.1%} after {network.steps:,} updates."
        )
    return [str(network.status).capitalize(), scores + first]


def _verdict_on_scores(collection: Collection, summary: pd.DataFrame) -> list[str]:
    best, networks, diverged = (
        summary.to_dict("records")[0],
        len(collection.results),
        summary["diverged"].sum(),
    )
    total = f"{networks:,} network{'s' * (networks > 1)} trained" + f"; {diverged:,} diverged" * bool(
        diverged
    )
    if len(summary) == 1 or not (ranked := ranked_score(collection, summary)):
        return [total, _scores_of(best, collection)]
    name = setting_name(best, collection.keys)
    headline = f"Best of {len(summary):,} settings by {ranked.label}: {name}"
    return [headline, f"{_scores_of(best, collection)} Over all settings, {total}."]


def _scores_of(setting: dict[Any, Any], collection: Collection) -> str:
    names = [name for name in scores_in(collection.results) if name not in collection.keys]
    if not names:
        return "" if "rate" in setting else "The module has no scores; log some in validation_step."
    values = ", ".join(f"{name} {setting[f'median_{name}']:.4g}" for name in names)
    return f"{'Medians' if setting['networks'] > 1 else 'Scores'}: {values}."


def _sortable(table: pd.DataFrame) -> Markup:
    """itables escapes the cells and headings, and ships the DataTables script that is inlined here."""
    table = table.drop(columns=["checkpoint", "folder", "fingerprint"], errors="ignore").dropna(
        axis=1, how="all"
    )
    # A step that never came sorts after all others.
    table = table.assign(**table.filter(regex=STEP_COLUMNS).astype(float).fillna(math.inf))
    table = table.assign(**table.select_dtypes(exclude="number").astype(object).fillna(""))
    with pd.option_context("display.float_format", "{:.6g}".format):
        html = itables.to_html_datatable(
            table,
            connected=False,
            allow_html=False,
            maxBytes=0,
            showIndex=False,
            order=[],
            display_logo_when_loading=False,
        )
    return Markup(generate_init_offline_itables_html(itables.options.dt_bundle) + html)


def _origins(sources: list[Path]) -> list[Manifest]:
    """What was typed: each sweep, and each run that is not a job of one of them."""
    sweeps = sorted({path for source in sources for path in source.rglob(SWEEP)})
    runs = sorted({path for source in sources for path in source.rglob(RUN)})
    alone = [run for run in runs if not any(run.is_relative_to(sweep.parent) for sweep in sweeps)]
    return [Manifest.read(path) for path in sweeps + alone]


def _address(picture: Picture) -> str:
    return f"data:image/{Path(picture.name).suffix[1:]};base64,{b64encode(picture.content).decode()}"
