"""Prints a trained network: its shape, its answers, its weights and the verdict."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd
import torch

from gatelab.analysis.diagnosed_results import diagnosed_results
from gatelab.analysis.network import Network
from gatelab.analysis.remarks import Remarks, remarks_on
from gatelab.analysis.standing import standing_of
from gatelab.analysis.verdict import verdict_lines
from gatelab.heads import MLP, Polynomial
from gatelab.project.gatelab_project import PROJECT
from gatelab.project.introduction import lines_about
from population_trainer.core import scoring
from population_trainer.core.errors import InputError
from population_trainer.core.population import Population
from population_trainer.core.system.terminal import say, show_table
from population_trainer.experiment.runs.folders import Collection
from population_trainer.experiment.runs.opening import open_checkpoint

SHOWN_ROWS = 16
SHOWN_COLUMNS = 10
SHOWN_PARAMETERS = 300


def _each_cell(values: Iterable[float | str], form: str = "g") -> list[str]:
    cells = [value if isinstance(value, str) else f"{value:{form}}" for value in values]
    return cells[:SHOWN_COLUMNS] + ["..."] * (len(cells) > SHOWN_COLUMNS)


def _cells(values: Iterable[float | str], form: str = "g") -> str:
    return " ".join(_each_cell(values, form))


def _is_of_curve(network: Network) -> bool:
    """Its numbers lie near 1, so a fixed number of decimals lines them up."""
    return network.is_regression and network.counts_right_rows


def _inputs(network: Network, x: torch.Tensor) -> list[str]:
    """Their names, and then a line for each row, with the values lined up under the names."""
    table, form = network.task.table, ".3f" if _is_of_curve(network) else ".4g"
    lines = [_each_cell(table.raw_columns if table else network.task.input_names)]
    lines += [_each_cell(table.decode(row.numpy()) if table else row.tolist(), form) for row in x]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [" ".join(map(str.rjust, line, widths)) for line in lines]


def _answers(network: Network, y: torch.Tensor) -> str:
    """Classes by name, or amounts."""
    names = network.task.table.class_names if network.task.table else {}
    answers = [
        "-" if np.isnan(value) else dict(enumerate(names.get(output, []))).get(value, value)
        for output, value in zip(network.task.output_names, y.tolist(), strict=True)
    ]
    return _cells(answers, ".3f" if _is_of_curve(network) else "g")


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
    if network.counts_right_rows:
        is_right = (objective.is_right(z, y) | (w == 0)).all(1)
        last, marks = "right", ["yes" if is_so else "NO" for is_so in is_right]
    else:
        last, marks = "error", [_cells(errors, "+.4g") for errors in (objective.decide(z) - y).tolist()]
    # With so many classes, the outputs of the last would not be shown.
    shows_answer = objective.units > SHOWN_COLUMNS
    names, *inputs = _inputs(network, x)
    rows = [
        (
            inputs[k],
            _answers(network, y[k].where(w[k] > 0, torch.nan)),
            _answers(network, objective.decide(z)[k])
            if shows_answer
            else _cells(output.tolist(), ".4f" if network.counts_right_rows else "g"),
            marks[k],
        )
        for k, output in enumerate(objective.output(z))
    ]
    heading = "answer" if shows_answer else "output"
    show_table([names, _cells(task.output_names), heading, last], rows)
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
        names, *inputs = _inputs(network, x)
        outputs = [" ".join(f"{value:7.4f}" for value in row) for row in values.tolist()]
        show_table([names, name], list(zip(inputs, outputs, strict=True)), left=[name])


def show_verdict(population: Population, results: pd.DataFrame, with_advice: bool = True) -> Remarks:
    headline, *details = verdict_lines(Network(population, 0), results)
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


def show_baselines_of_best(collection: Collection, summary: pd.DataFrame) -> None:
    """Below a sweep's table. The best setting's data is rebuilt from its checkpoint, if that opens."""
    results = collection.results
    if collection.keys:
        results = results.merge(summary[collection.keys].head(1))
    path, replica = results["checkpoint"].iloc[0], int(results["replica"].iloc[0])
    with suppress(InputError):
        population = open_checkpoint(PROJECT, collection.root / path, only=replica) if path else None
        if population and (standing := standing_of(Network(population, replica), results)):
            say(standing.baselines_line("the best setting's rows"))


def show_evaluation(population: Population, replica: int) -> None:
    network = Network(population, replica)
    if "table" in population.notes.get("kept", {}):
        say("\n".join(lines_about(network.data)))
    _show_answers(network)
    _show_workings(network)
    alone = rescored(population, replica)
    has_company = len(population) > 1 and bool(population.progress["steps"].min() > 0)
    show_verdict(alone, diagnosed_results(alone), with_advice=not has_company)
    if has_company:
        show_verdict(population, diagnosed_results(population))


def rescored(population: Population, replica: int) -> Population:
    """One network on its own, with scores computed afresh, since eager may not have reached it."""
    module, data = population.module(replica), population.data(replica)
    scores = scoring.judged(module, data.rows.parts["table"])
    scores |= scoring.part_scores(module, data.rows) if data.sampler.is_split else {}
    network = population.part(torch.tensor([replica]))
    network.scores |= {name: score[None] for name, score in scores.items()}
    return network
