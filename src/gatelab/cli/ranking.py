"""Prints the table of settings, best first. This module does not import torch."""

from typing import Any

import pandas as pd

from gatelab.cli.terminal import say, show_table
from gatelab.results.causes import counted_lines
from gatelab.results.folders import SUMMARY, Collection

SHOWN_BEST, SHOWN_WORST = 60, 4


def show_causes(results: pd.DataFrame) -> None:
    if lines := counted_lines(results):
        say("\n  ".join(["Diagnosis, in networks:", *lines]))


def show(collection: Collection, summary: pd.DataFrame) -> None:
    def cells(row: dict[Any, Any]) -> list[Any]:
        steps = "-" if pd.isna(row["median_steps_to_solve"]) else f"{row['median_steps_to_solve']:,}"
        interval = f"{100 * row['rate_low']:.1f}-{100 * row['rate_high']:.1f}%"
        counts = f"{row['solved']:,}/{row['networks']:,}"
        return [
            *(row[key] for key in collection.keys),
            counts,
            f"{row['rate']:.1%}",
            "identical" if row["identical"] else interval,
            steps,
            f"{row['median_loss']:.3g}",
        ]

    if len(summary):
        headings = [*collection.keys, "solved", "rate", "95% interval", "steps", "loss"]
        is_cut = len(summary) > SHOWN_BEST + SHOWN_WORST
        rows = [cells(row) for row in summary.head(SHOWN_BEST if is_cut else len(summary)).to_dict("records")]
        if is_cut:
            rows += [["..."] * len(headings), *map(cells, summary.tail(SHOWN_WORST).to_dict("records"))]
        show_table(headings, rows)
        rest = f" All {len(summary):,} settings are in {SUMMARY}." if is_cut else ""
        say(f"Steps to solve and loss are medians; - means that fewer than half were solved.{rest}")
        if summary["identical"].any():
            say("Where it says identical, every seed gives the identical network, so there is no interval.")
        show_causes(collection.results)
    for run in collection.unfinished.itertuples():
        say(f"Missing from the tables: {run.folder} ({run.overrides}): {run.reason}", "red")
