"""Prints a trained network: its shape, its answers, its weights and the verdict."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch

from gatelab.analysis.network import Network
from gatelab.analysis.remarks import Remarks, remarks_on
from gatelab.heads import MLP, Polynomial
from gatelab.project.gatelab_project import PROJECT
from gatelab.sampling import TaskSampler
from gatelab.tasks.table import Table
from population_trainer import scoring
from population_trainer.population import Population
from population_trainer.runs.results import THRESHOLD
from population_trainer.runs.tables import (
    accuracy_name,
    are_identical,
    describe_accuracy,
    describe_rate,
    has_threshold,
)
from population_trainer.runs.worst_case import counted
from population_trainer.terminal import say, show_table

SHOWN_ROWS = 16
SHOWN_COLUMNS = 10
SHOWN_PARAMETERS = 300


def _cells(values: Iterable[float | str], form: str = "g") -> str:
    cells = [value if isinstance(value, str) else f"{value:{form}}" for value in values]
    return " ".join(cells[:SHOWN_COLUMNS]) + (" ..." if len(cells) > SHOWN_COLUMNS else "")


def _input_names(network: Network) -> str:
    table = network.task.table
    return _cells(table.raw_columns if table else network.task.input_names)


def _inputs(network: Network, x: torch.Tensor) -> str:
    table = network.task.table
    return _cells(table.decode(x.numpy()) if table else x.tolist(), ".4g" if network.task.classes else ".3f")


def _answers(network: Network, y: torch.Tensor) -> str:
    """Classes by name, or amounts."""
    names = network.task.table.class_names if network.task.table else {}
    answers = [
        "-" if np.isnan(value) else dict(enumerate(names.get(output, []))).get(value, value)
        for output, value in zip(network.task.output_names, y.tolist(), strict=True)
    ]
    return _cells(answers, "g" if network.task.classes else ".3f")


def _show_answers(network: Network) -> None:
    objective, task, count = network.objective, network.task, len(network.population)
    which = f"replica {network.replica} of {count:,}, {network.which}" if count > 1 else network.which
    say(f"Network: {network.shape}, {network.size:,} parameters ({which})")

    x, y, w = network.table
    if task.table and task.table.is_sample:  # where a row of no weight is padding
        x, y, w = x[w.any(1)], y[w.any(1)], w[w.any(1)]
    total, shown = len(x), torch.linspace(0, len(x) - 1, min(len(x), SHOWN_ROWS)).long()
    x, y, w = x[shown], y[shown], w[shown]
    z = network.raw(x)
    is_right = (objective.is_right(z, y) | (w == 0)).all(1)
    # With so many classes, the outputs of the last would not be shown.
    shows_answer = objective.units > SHOWN_COLUMNS
    rows = [
        (
            _inputs(network, x[k]),
            _answers(network, y[k].where(w[k] > 0, torch.nan)),
            _answers(network, objective.decide(z)[k]) if shows_answer else _cells(output.tolist(), ".4f"),
            "yes" if is_right[k] else "NO",
        )
        for k, output in enumerate(objective.output(z))
    ]
    heading = "answer" if shows_answer else "output"
    show_table([_input_names(network), _cells(task.output_names), heading, "right"], rows)
    if total > len(x):
        say(f"These are {len(x)} of {total:,} {'held-out ' * network.data.judges_held_out}rows.")


def _show_workings(network: Network) -> None:
    """A small network's weights and hidden values, to check by hand."""
    head, x = network.head, network.table.x[:SHOWN_ROWS]
    if network.size > SHOWN_PARAMETERS:
        return say(f"Weights are printed only up to {SHOWN_PARAMETERS} parameters; use gatelab.load(path).")
    for name, parameter in (*head.named_parameters(), *head.named_buffers()):
        say(f"{name} {list(parameter.shape)}", "bold")
        for row in torch.atleast_2d(parameter).flatten(0, -2).tolist():
            say("".join(f"{value:10.4f}" for value in row))
    layers = network.hidden(x)[0] if isinstance(head, MLP | Polynomial) else []
    for depth, values in enumerate(layers, 1):
        name = "factors" if isinstance(head, Polynomial) else f"hidden layer {depth}"
        rows = [
            (_inputs(network, inputs), " ".join(f"{v:7.4f}" for v in row.tolist()))
            for inputs, row in zip(x, values, strict=True)
        ]
        show_table([_input_names(network), name], rows, left=[name])


def verdict_lines(population: Population, results: pd.DataFrame) -> list[str]:
    """A headline and its details, for the networks of one setting."""
    data = population.data().sampler
    name = "Every function" if results.get("data.number", pd.Series()).nunique() > 1 else data.task.name
    counts = results["status"].value_counts()
    if len(results) > 1:
        diverged = f"; {counts['diverged']:,} diverged" if "diverged" in counts else ""
        rate = describe_rate(int(counts.get("solved", 0)), len(results), are_identical(results))
        lines = [f"{name}: {rate}{diverged}."]
        if has_threshold(results):
            lines = [f"{name}: {describe_accuracy(results)}.", f"{rate}{diverged}."]
    else:
        row = next(results.itertuples())
        accuracy, event = (
            (accuracy_name(results), "solved") if has_threshold(results) else ("accuracy", "right")
        )
        scores = f"loss {row.loss:.4g}, {accuracy} {row.accuracy:.1%} after {row.steps:,} updates"
        first = f"; first {event} at update {row.first_solved_step:,}" if row.status == "solved" else ""
        lines = [f"{name} {row.status}: {scores}{first}."]
    if parts := [part for part in ("train", "val", "test") if f"{part}_accuracy" in results]:
        figures = ", ".join(f"{part} {counted(results, f'{part}_accuracy').median():.1%}" for part in parts)
        lines.append(f"{'Median accuracy' if len(results) > 1 else 'Accuracy'} by part: {figures}.")
    if has_threshold(results):
        threshold = f"{100 * results[THRESHOLD].iloc[0]:g}%"
        lines.append(f"Solved means an accuracy of at least {threshold}; solved_accuracy sets another.")
        if not data.judges_held_out:
            lines.append("It is judged on its training rows; data.val_size=0.25 holds out others.")
    return lines + _notes_on_data(data)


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
    if table.left_out:
        notes.append(f"Left out as identifiers or notes: {', '.join(table.left_out)}.")
    return notes


def _best_accuracy(table: Table) -> float:
    """That of giving each input its commonest label."""
    group = np.unique(table.inputs, axis=0, return_inverse=True)[1].ravel()
    right = sum(pd.crosstab(group, labels).max(axis=1).sum() for labels in table.outputs.T)
    return right / np.count_nonzero(~np.isnan(table.outputs))


def show_verdict(population: Population, results: pd.DataFrame, with_advice: bool = True) -> Remarks:
    headline, *details = verdict_lines(population, results)
    colour = "" if len(results) > 1 else " green" if results["status"].iloc[0] == "solved" else " red"
    say(headline, f"bold{colour}")
    for line in details:
        say(line)
    remarks = remarks_on(population, results, with_advice)
    for line in remarks.explanation:
        say(line)
    for line in remarks.advice:
        say(line, "bold")
    return remarks


def show_run(population: Population, results: pd.DataFrame, replica: int) -> Remarks:
    _show_answers(Network(population, replica))
    return show_verdict(population, results)


def show_evaluation(population: Population, replica: int) -> None:
    network = Network(population, replica)
    _show_answers(network)
    _show_workings(network)
    alone = rescored(population, replica)
    has_company = len(population) > 1 and bool(population.progress["steps"].min() > 0)
    show_verdict(alone, PROJECT.results_of(alone), with_advice=not has_company)
    if has_company:
        show_verdict(population, PROJECT.results_of(population))


def rescored(population: Population, replica: int) -> Population:
    """One network on its own, with scores computed afresh, since eager may not have reached it."""
    module, data = population.module(replica), population.data(replica)
    scores = scoring.judged(module, data.rows.parts["table"])
    scores |= scoring.part_scores(module, data.rows) if data.sampler.is_split else {}
    network = population.part(torch.tensor([replica]))
    network.scores |= {name: score[None] for name, score in scores.items()}
    return network
