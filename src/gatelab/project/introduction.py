"""What was made of a table file, in words. A run says so before it trains, so that a misreading is seen."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from gatelab.sampling import TaskSampler
from gatelab.tasks.table import Table
from population_trainer.core.system.terminal import say
from population_trainer.experiment.runs.claiming import is_first_process
from population_trainer.experiment.runs.job import Setup

MOST_NAMED = 8


def introduce(setup: Setup) -> None:
    """Only a command has a folder. The jobs of a sweep share one introduction."""
    job, sampler = setup.job, getattr(setup.factory.data_source.data, "sampler", None)
    if job.output and "table" in job.kept and isinstance(sampler, TaskSampler) and is_first_process():
        _say_once("\n".join(lines_about(sampler)), job.output.parent if job.is_in_sweep else job.output)


@cache
def _say_once(text: str, _folder: Path) -> None:
    say(text)


def lines_about(data: TaskSampler) -> list[str]:
    table = data.task.table
    assert table is not None
    inputs = [
        f"{name} ({len(kinds)} categories)" if kinds else name for name, kinds in table.raw_columns.items()
    ]
    lines = [
        f"Predicting {_targets(table)} from {_listed(inputs, 'columns')}.",
        _rows(table, data) + _left_out(table),
    ]
    if gaps := table.missing_values:
        counts = _listed((f"{count:,} in {name}" for name, count in gaps.items()), "columns")
        fillings = {
            "a number gets the median of each network's training rows": not all(
                table.features[name] for name in gaps
            ),
            "a category becomes one of its own": any(table.features[name] for name in gaps),
        }
        lines.append(
            f"Missing values: {counts}; {', and '.join(text for text, is_so in fillings.items() if is_so)}."
        )
    return lines


def _targets(table: Table) -> str:
    names, is_one = _listed(table.output_names, "outputs"), len(table.output_names) == 1
    if table.classes is None:
        return f"{names} ({'an amount' if is_one else 'amounts'})"
    classes = table.class_names.get(names, ["0", "1"])
    return f"{names} ({_listed(classes, 'classes', 'or')})" if is_one else names


def _rows(table: Table, data: TaskSampler) -> str:
    kind = "dataset" if table.is_sample else "truth table"
    if folds := data.split.folds:
        tested = ", apart from the test rows" if data.test_rows else ""
        return f"It is a {kind} of {data.rows:,} rows, which are dealt to {folds} folds{tested}."
    share = data.split.held_out / data.split.distinct
    return f"It is a {kind} of {data.rows:,} rows, and {f'{share:.0%}' if share else 'none'} are held out."


def _left_out(table: Table) -> str:
    parts = []
    if table.left_out:
        parts.append(_listed(table.left_out, "columns"))
    if count := table.incomplete_rows:
        parts.append(f"{count:,} row{'s' * (count > 1)} with a missing target or missing inputs")
    return f" Left out: {'; '.join(parts)}." if parts else ""


def _listed(things: Iterable[str], plural: str, conjunction: str = "and") -> str:
    *first, last = things
    if len(first) >= MOST_NAMED:
        first, last = first[: MOST_NAMED - 1], f"{len(first) - MOST_NAMED + 2:,} more {plural}"
    return f"{', '.join(first)} {conjunction} {last}" if first else last
