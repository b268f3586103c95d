"""Prints a trained network: its shape, its answers, its weights and the verdict."""

import pandas as pd
import torch

from gatelab.analysis.network import Network
from gatelab.analysis.remarks import Remarks, remarks_on
from gatelab.heads import MLP, Polynomial
from gatelab.project.gatelab_project import PROJECT
from population_trainer import scoring
from population_trainer.population import Population
from population_trainer.runs.tables import are_identical, describe_rate
from population_trainer.terminal import say, show_table

SHOWN_ROWS = 16
SHOWN_COLUMNS = 10
SHOWN_PARAMETERS = 300


def _numbers(values: torch.Tensor, form: str = ".4f") -> str:
    more = " ..." if len(values) > SHOWN_COLUMNS else ""
    return " ".join(f"{value:{form}}" for value in values[:SHOWN_COLUMNS].tolist()) + more


def _names(names: list[str]) -> str:
    return " ".join(names[:SHOWN_COLUMNS]) + (" ..." if len(names) > SHOWN_COLUMNS else "")


def _show_answers(network: Network) -> None:
    objective, task, count = network.objective, network.task, len(network.population)
    which = f"replica {network.replica} of {count:,}, {network.which}" if count > 1 else network.which
    say(f"Network: {network.shape}, {network.size:,} parameters ({which})")

    x, y, w = network.table
    total, shown = len(x), torch.linspace(0, len(x) - 1, min(len(x), SHOWN_ROWS)).long()
    x, y, w = x[shown], y[shown], w[shown]
    z = network.raw(x)
    is_right = (objective.is_right(z, y) | (w == 0)).all(1)
    form = "g" if task.classes else ".3f"
    rows = [
        (
            _numbers(x[k], form),
            _numbers(y[k].where(w[k] > 0, torch.nan), form).replace("nan", "-"),
            _numbers(output),
            "yes" if is_right[k] else "NO",
        )
        for k, output in enumerate(objective.output(z))
    ]
    show_table([_names(task.input_names), _names(task.output_names), "output", "right"], rows)
    if total > len(x):
        say(f"These are {len(x)} of {total:,} rows.")


def _show_workings(network: Network) -> None:
    """A small network's weights and hidden values, to check by hand."""
    head, x = network.head, network.table.x[:SHOWN_ROWS]
    if network.size > SHOWN_PARAMETERS:
        return say(f"Weights are printed only up to {SHOWN_PARAMETERS} parameters; use gatelab.load(path).")
    for name, parameter in head.named_parameters():
        say(f"{name} {list(parameter.shape)}", "bold")
        for row in torch.atleast_2d(parameter).flatten(0, -2).tolist():
            say("".join(f"{value:10.4f}" for value in row))
    layers = network.hidden(x)[0] if isinstance(head, MLP | Polynomial) else []
    for depth, values in enumerate(layers, 1):
        name = "factors" if isinstance(head, Polynomial) else f"hidden layer {depth}"
        rows = [
            (_numbers(inputs, "g"), " ".join(f"{v:7.4f}" for v in row.tolist()))
            for inputs, row in zip(x, values, strict=True)
        ]
        show_table([_names(network.task.input_names), name], rows, left=[name])


def verdict_lines(population: Population, results: pd.DataFrame) -> list[str]:
    """A headline and its details, for the networks of one setting."""
    data = population.data().sampler
    name = "Every function" if results.get("data.number", pd.Series()).nunique() > 1 else data.task.name
    counts = results["status"].value_counts()
    if len(results) > 1:
        diverged = f"; {counts['diverged']:,} diverged" if "diverged" in counts else ""
        rate = describe_rate(int(counts.get("solved", 0)), len(results), are_identical(results))
        lines = [f"{name}: {rate}{diverged}."]
    else:
        row = next(results.itertuples())
        scores = f"loss {row.loss:.4g}, accuracy {row.accuracy:.1%} after {row.steps:,} updates"
        first = f"; first right at update {row.first_solved_step:,}" if row.status == "solved" else ""
        lines = [f"{name} {row.status}: {scores}{first}."]
    if parts := [part for part in ("train", "val", "test") if f"{part}_accuracy" in results]:
        figures = ", ".join(f"{part} {results[f'{part}_accuracy'].median():.1%}" for part in parts)
        lines.append(f"{'Median accuracy' if len(results) > 1 else 'Accuracy'} by part: {figures}.")
    if not data.listed:
        lines.append(f"The table is too large to list, so this is judged on {data.val_rows:,} held-out rows.")
    elif data.test_rows:
        lines.append(f"The {data.test_rows:,} test rows have no part in the verdict.")
    return lines


def show_verdict(population: Population, results: pd.DataFrame) -> Remarks:
    headline, *details = verdict_lines(population, results)
    colour = "" if len(results) > 1 else " green" if results["status"].iloc[0] == "solved" else " red"
    say(headline, f"bold{colour}")
    for line in details:
        say(line)
    remarks = remarks_on(population, results)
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
    show_verdict(alone, PROJECT.results_of(alone))
    if len(population) > 1 and population.progress["steps"].min() > 0:
        show_verdict(population, PROJECT.results_of(population))


def rescored(population: Population, replica: int) -> Population:
    """One network on its own, with scores computed afresh, since eager may not have reached it."""
    module, data = population.module(replica), population.data(replica)
    scores = scoring.judged(module, data.rows.parts["table"])
    scores |= scoring.part_scores(module, data.rows) if data.sampler.is_split else {}
    network = population.part(torch.tensor([replica]))
    network.scores |= {name: score[None] for name, score in scores.items()}
    return network
