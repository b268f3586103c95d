"""The page's two tables, of settings and of networks, as data for tables.js."""

from typing import Any

import numpy as np
import pandas as pd

from gatelab.analysis import causes, commands
from gatelab.analysis.plots.selection import manifests_of, ranks_of
from gatelab.analysis.plots.swept import is_share, setting_name
from population_trainer.experiment.runs.folders import Collection

MOST_ROWS = 20_000
LEADING = "rank", "seed", "status", "diagnosis"  # a phone shows only the first few columns
UNSHOWN = "checkpoint", "folder", "fingerprint"
#: What a blank means in these columns. It sorts after every number.
BLANKS = {
    "loss": "not finite",
    "first_solved_step": "never",
    "diverged_step": "never",
    "median_steps_to_solve": "under half solved",
}


def ranked(collection: Collection, summary: pd.DataFrame) -> pd.DataFrame:
    """The results, best setting first, indexed by the rank and by the replica within the setting."""
    ranks = ranks_of(collection, summary)
    replicas = pd.Series(ranks).groupby(ranks).cumcount()
    return collection.results.set_axis(pd.MultiIndex.from_arrays([ranks, replicas])).sort_index()


def listed_among(results: pd.DataFrame) -> pd.DataFrame:
    """If they are too many, each setting gets an equal share, with a place for its rarest outcome."""
    if len(results) <= MOST_ROWS:
        return results
    ranks = results.index.get_level_values(0).to_numpy()
    outcomes = [results[name].fillna("").to_numpy() for name in ("status", "diagnosis") if name in results]
    order = results.groupby([ranks, *outcomes]).cumcount().to_numpy().argsort(kind="stable")
    turns = pd.Series(order).groupby(ranks[order]).cumcount().to_numpy()
    return results.iloc[np.sort(order[np.lexsort([ranks[order], turns])[:MOST_ROWS]])]


def table_of(rows: pd.DataFrame, keys: list[str]) -> dict[str, Any]:
    """Whatever columns the rows have. A word on its own is looked for only in those that name something."""
    columns, leading = [], rows.columns.intersection(LEADING)
    rows = rows[[*leading, *rows.columns.drop(leading)]]
    for name, cells in rows.drop(columns=list(UNSHOWN), errors="ignore").items():
        if cells.isna().all() and (name not in BLANKS or name == "diverged_step"):
            continue
        is_key = name in (*keys, "seed", "data.number")
        if pd.api.types.is_bool_dtype(cells):
            cells = cells.map({True: "yes", False: "no"})
        is_number = pd.api.types.is_numeric_dtype(cells)
        columns.append(
            {
                "name": name,
                "kind": "text"
                if not is_number
                else "share"
                if is_share(str(name)) and not is_key
                else "number",
                "isName": is_key or name in ("status", "diagnosis", "commonest_cause", "engine"),
                "blank": BLANKS.get(str(name), ""),
                "cells": [_plain(cell, 6 if is_key else 4) for cell in cells.astype(object).tolist()],
            }
        )
    return {"columns": columns, "length": len(rows)}


def _plain(cell: Any, digits: int) -> Any:
    """JSON has no infinity, and JavaScript rounds whole numbers past 2**53."""
    if pd.isna(cell):
        return None
    if isinstance(cell, float) and not cell.is_integer():
        return float(f"{cell:.{digits}g}") if np.isfinite(cell) else str(cell).replace("inf", "Infinity")
    return str(cell) if isinstance(cell, int) and abs(cell) > 2**53 else cell


def settings_of(collection: Collection, results: pd.DataFrame) -> list[dict[str, Any]]:
    """What opens with each setting: its causes, counted over all its networks, and its commands."""
    results = results.loc[:MOST_ROWS]
    runs, settings = manifests_of(collection), []
    seeds, folders = results["seed"].to_numpy(), results["folder"].to_numpy()
    firsts, groups = results.xs(0, level=1).to_dict("records"), results.groupby(level=0).indices
    for row, places in zip(firsts, groups.values(), strict=True):
        run = runs[row["folder"]]
        alone = commands.without_seeds(run, row)
        settings.append(
            {
                "name": setting_name(row, collection.keys),
                "networks": len(places),
                "alone": alone,
                "command": commands.with_seeds(alone, seeds[places].tolist(), folders[places]),
                "causes": [],
            }
        )
    if "diagnosis" in results:
        diagnoses = results["diagnosis"][results["diagnosis"].isin(causes.MEANINGS)]
        counts: Any = diagnoses.groupby(level=0).value_counts()
        for (rank, cause), count in counts.items():
            settings[rank - 1]["causes"].append([cause, count])
    return settings
