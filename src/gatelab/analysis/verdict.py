"""The verdict on the networks of one setting, in words."""

import numpy as np
import pandas as pd

from gatelab.analysis.network import Network
from gatelab.analysis.standing import standing_of
from gatelab.baselines import CommonestClass
from gatelab.sampling import TaskSampler
from gatelab.tasks.table import Table
from population_trainer.core.statistics import tables
from population_trainer.core.statistics.results import THRESHOLD, THRESHOLD_SCORES
from population_trainer.core.statistics.tables import score_text_of
from population_trainer.core.statistics.worst_case import counted

UNBALANCED = 1.5  # the commonest class has at least so many times the rows of the rarest


def verdict_lines(network: Network, results: pd.DataFrame) -> list[str]:
    """A headline and its details. `results` are those of the setting of `network`."""
    headline, *rate = _outcome(network, results)
    lines = [headline, *_further_scores(network, results)]
    if standing := standing_of(network, results):
        lines.append(standing.baselines_line())
    return [
        *lines,
        *rate,
        *_by_part(network, results),
        *_meaning_of_solved(network, results),
        *_notes_on_data(network.data),
    ]


def _outcome(network: Network, results: pd.DataFrame) -> list[str]:
    name = "Every function" if results.get("data.number", pd.Series()).nunique() > 1 else network.task.name
    score = tables.threshold_score(results)
    if len(results) > 1:
        counts = results["status"].value_counts()
        rate = tables.describe_rate_of(results)
        rate += f"; {counts['diverged']:,} diverged" if "diverged" in counts else ""
        return (
            [f"{name}: {tables.describe_score(results, score)}.", f"{rate}."]
            if score
            else [f"{name}: {rate}."]
        )
    row = results.iloc[0]
    label, event = (tables.score_label(results, score), "solved") if score else ("accuracy", "right")
    value = score_text_of(network.score_name, counted(results, network.score_name).iloc[0])
    scores = f"loss {row['loss']:.4g}, {label} {value} after {row['steps']:,} updates"
    first = f"; first {event} at update {row['first_solved_step']:,}" if row["status"] == "solved" else ""
    return [f"{name} {row['status']}: {scores}{first}."]


def _further_scores(network: Network, results: pd.DataFrame) -> list[str]:
    table, (output, *others) = network.task.table, network.task.output_names
    if "rmse" in results and np.isfinite(error := counted(results, "rmse").mean()):
        text = f"{error:,.0f}" if error >= 100 else f"{error:.3g}"
        units = "as a mean over the outputs, each in its own units" if others else f"in the units of {output}"
        return [f"The root mean square error is {text}, {units}."]
    if table and table.classes and "balanced_accuracy" in results and _is_unbalanced(table):
        accuracy = counted(results, "balanced_accuracy").mean()
        guess = "" if others else f"; always giving one class scores {1 / table.classes:.1%}"
        balanced = f"Balanced accuracy, which weighs them alike, is {accuracy:.1%}"
        return [f"The classes are unbalanced. {balanced}{guess}."]
    return []


def _is_unbalanced(table: Table) -> bool:
    counts = [pd.Series(labels).value_counts() for labels in table.outputs.T]
    return any(sizes.max() >= UNBALANCED * sizes.min() for sizes in counts)


def _by_part(network: Network, results: pd.DataFrame) -> list[str]:
    name = network.score_name
    medians = {
        part: counted(results, f"{part}_{name}").median()
        for part in ("train", "val", "test")
        if f"{part}_{name}" in results
    }
    figures = ", ".join(f"{part} {score_text_of(name, median)}" for part, median in medians.items())
    label = f"Median {THRESHOLD_SCORES[name]}" if len(results) > 1 else THRESHOLD_SCORES[name].capitalize()
    return [f"{label} by part: {figures}."] if medians else []


def _meaning_of_solved(network: Network, results: pd.DataFrame) -> list[str]:
    if not tables.threshold_score(results):
        return []
    baseline, threshold = getattr(network.module, "baseline", None), f"{100 * results[THRESHOLD].iloc[0]:g}%"
    if baseline is None:
        meaning = f"an accuracy of at least {threshold}; solved_accuracy sets another"
    elif isinstance(baseline, CommonestClass) and baseline.solved_accuracy is not None:
        meaning = f"an accuracy of at least {threshold} that also beats {baseline.name}"
    else:
        meaning = f"beating {baseline.name} by more than chance"
    lines = [f"Solved means {meaning}."]
    if not network.data.judges_held_out:
        lines.append("It is judged on its training rows; data.val_size=0.25 holds out others.")
    return lines


def _notes_on_data(data: TaskSampler) -> list[str]:
    if not (table := data.task.table):
        return [f"The table is too large to list, so this is judged on {data.val_rows:,} held-out rows."]
    notes = []
    if data.test_rows:
        count = f"{data.test_rows:,} " * (
            data.split.distinct == data.rows
        )  # with repeats, it differs by seed
        notes.append(f"The {count}test rows have no part in the verdict.")
    if table.classes and data.split.distinct < data.rows and (best := _best_accuracy(table)) < 1:
        notes.append(f"Equal inputs have different labels, so at most {best:.1%} of the table can be right.")
    return notes


def _best_accuracy(table: Table) -> float:
    """That of giving each input its commonest label."""
    group = table.input_groups()
    right = sum(pd.crosstab(group, labels).max(axis=1).sum() for labels in table.outputs.T)
    return right / np.count_nonzero(~np.isnan(table.outputs))
