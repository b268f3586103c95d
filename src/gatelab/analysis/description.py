"""Prints a trained network: its shape, its answers, its weights and the verdict."""

import pandas as pd
import torch

from gatelab.analysis.causes import commonest_failure, described
from gatelab.analysis.diagnosis import explain, overrides_for
from gatelab.heads import MLP, Polynomial
from gatelab.project.gatelab_project import PROJECT
from population_trainer import scoring
from population_trainer.population import Population
from population_trainer.runs.tables import are_identical, describe_rate
from population_trainer.terminal import say, show_table

SHOWN_ROWS = 16
SHOWN_COLUMNS = 10
SHOWN_PARAMETERS = 300


def hidden_activations(head: MLP, x: torch.Tensor) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    with head.activation.register_forward_hook(lambda _, __, values: found.append(values)):
        head(x)
    return found


def _numbers(values: torch.Tensor, form: str = ".4f") -> str:
    more = " ..." if len(values) > SHOWN_COLUMNS else ""
    return " ".join(f"{value:{form}}" for value in values[:SHOWN_COLUMNS].tolist()) + more


def _names(names: list[str]) -> str:
    return " ".join(names[:SHOWN_COLUMNS]) + (" ..." if len(names) > SHOWN_COLUMNS else "")


@torch.no_grad()
def show_network(population: Population, replica: int) -> None:
    module, data = population.module(replica).eval(), population.data(replica)
    count = sum(parameter.numel() for parameter in module.head.parameters())
    shape = module.head.extra_repr() or type(module.head).__name__
    settings = ", ".join(f"{key} {value}" for key, value in population.settings_of(replica).items())
    which = f"replica {replica} of {len(population):,}, {settings}" if len(population) > 1 else settings
    say(f"Network: {shape}, {count:,} parameters ({which})")

    x, y, w = data.rows.parts["table"]
    total, shown = len(x), torch.linspace(0, len(x) - 1, min(len(x), SHOWN_ROWS)).long()
    x, y, w = x[shown], y[shown], w[shown]
    z = module.head(x)
    is_right = (module.objective.is_right(z, y) | (w == 0)).all(1)
    form = "g" if data.task.classes else ".3f"
    rows = [
        (
            _numbers(x[k], form),
            _numbers(y[k].where(w[k] > 0, torch.nan), form).replace("nan", "-"),
            _numbers(output),
            "yes" if is_right[k] else "NO",
        )
        for k, output in enumerate(module.objective.output(z))
    ]
    show_table([_names(data.task.input_names), _names(data.task.output_names), "output", "right"], rows)
    if total > len(x):
        say(f"These are {len(x)} of {total:,} rows.")


@torch.no_grad()
def show_workings(population: Population, replica: int) -> None:
    """A small network's weights and hidden values, to check by hand."""
    head, data = population.module(replica).eval().head, population.data(replica)
    if sum(parameter.numel() for parameter in head.parameters()) > SHOWN_PARAMETERS:
        return say(f"Weights are printed only up to {SHOWN_PARAMETERS} parameters; use gatelab.load(path).")
    for name, parameter in head.named_parameters():
        say(f"{name} {list(parameter.shape)}", "bold")
        for row in torch.atleast_2d(parameter).flatten(0, -2).tolist():
            say("".join(f"{value:10.4f}" for value in row))
    x = data.rows.parts["table"].x[:SHOWN_ROWS]
    hidden = {}
    if isinstance(head, MLP):
        hidden = {f"hidden layer {k + 1}": values for k, values in enumerate(hidden_activations(head, x))}
    elif isinstance(head, Polynomial):
        hidden = {"factors": head.factors(x).flatten(1)}
    for name, values in hidden.items():
        rows = [
            (_numbers(inputs, "g"), " ".join(f"{v:7.4f}" for v in row.tolist()))
            for inputs, row in zip(x, values, strict=True)
        ]
        show_table([_names(data.task.input_names), name], rows, left=[name])


def show_verdict(population: Population, results: pd.DataFrame) -> None:
    data = population.data().sampler
    name = "Every function" if results.get("data.number", pd.Series()).nunique() > 1 else data.task.name
    counts = results["status"].value_counts()
    if len(results) > 1:
        diverged = f"; {counts['diverged']:,} diverged" if "diverged" in counts else ""
        rate = describe_rate(int(counts.get("solved", 0)), len(results), are_identical(results))
        say(f"{name}: {rate}{diverged}.", "bold")
    else:
        row = next(results.itertuples())
        scores = f"loss {row.loss:.4g}, accuracy {row.accuracy:.1%} after {row.steps:,} updates"
        first = f"; first right at update {row.first_solved_step:,}" if row.status == "solved" else ""
        say(f"{name} {row.status}: {scores}{first}.", "bold green" if row.status == "solved" else "bold red")
    if parts := [part for part in ("train", "val", "test") if f"{part}_accuracy" in results]:
        figures = ", ".join(f"{part} {results[f'{part}_accuracy'].median():.1%}" for part in parts)
        say(f"{'Median accuracy' if len(results) > 1 else 'Accuracy'} by part: {figures}.")
    if not data.listed:
        say(f"The table is too large to list, so this is judged on {data.val_rows:,} held-out rows.")
    elif data.test_rows:
        say(f"The {data.test_rows:,} test rows have no part in the verdict.")
    _show_diagnosis(population, results)


def _show_diagnosis(population: Population, results: pd.DataFrame) -> None:
    if len(results) > 1:
        if causes := described(results):
            say(causes)
    elif cause := results["diagnosis"].iloc[0]:
        say("\n".join(explain(population, 0, cause)))
    if (results["status"] != "solved").any():
        cause, replica = commonest_failure(results)
        lead = f'For "{cause}", try adding' if len(results) > 1 else "Try adding"
        say(f"{lead}: {' '.join(overrides_for(population, replica, cause))}", "bold")


def show_run(population: Population, results: pd.DataFrame, replica: int) -> None:
    show_network(population, replica)
    show_verdict(population, results)


def show_evaluation(population: Population, replica: int) -> None:
    show_network(population, replica)
    show_workings(population, replica)
    network = rescored(population, replica)
    show_verdict(network, PROJECT.results_of(network))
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
