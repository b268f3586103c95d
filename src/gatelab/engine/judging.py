"""From `GateModule.judge` to a network's scores and progress. Eager calls this; the fast engines trace it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from gatelab.data import Draw, GateDataModule
from gatelab.errors import InputError
from gatelab.history import History, marks_up_to
from gatelab.module import GateModule
from gatelab.population import NEVER, Population, Tensors
from gatelab.recipe import Recipe

USUAL_INTERVAL = 10


def judging_interval(recipe: Recipe, data: GateDataModule) -> int:
    """By default, rare enough that judging reads a tenth as many rows as training does."""
    judged = data.rows - data.test_rows if data.listed else data.val_rows
    batch = min(filter(None, [data.batch_size, None if data.online else data.samples or data.train_rows]))
    return recipe.judge_every or USUAL_INTERVAL * math.ceil(judged / batch)


def _is_due(step: Tensor, recipe: Recipe, interval: int) -> Tensor:
    """A long default interval could outlast the run, so the history's marks count too while they are closer.

    Neither depends on the length of the run, so a resumed run is judged where an unbroken one is.
    """
    is_regular = step % interval == 0
    if recipe.judge_every or interval == USUAL_INTERVAL:
        return is_regular
    marks = torch.tensor(marks_up_to(USUAL_INTERVAL * interval), device=step.device)
    return is_regular | (step == marks).any()


@contextmanager
def evaluating(module: GateModule) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, training in modes:
            part.training = training


def part_scores(module: GateModule, draw: Draw) -> Tensors:
    """The loss and accuracy on each side of a split."""
    with evaluating(module):
        judged = {part: module.judge(batch) for part, batch in draw.parts.items() if part != "table"}
    return {
        f"{part}_{name}": scores[name] for part, scores in judged.items() for name in ("loss", "accuracy")
    }


def judge(
    module: GateModule, draw: Draw, progress: Tensors, step: Tensor, recipe: Recipe, interval: int
) -> tuple[Tensors, Tensors]:
    """The scores now, and the progress, which events enter only when a verdict is due."""
    with evaluating(module):
        scores = module.judge(draw.parts["table"])
    if odd := [name for name, score in scores.items() if score.dim()]:
        raise InputError(
            f"judge gives {odd[0]!r} the shape {list(scores[odd[0]].shape)}; make each score one number."
        )
    running = ~progress["stopped"]
    is_due = running & _is_due(step, recipe, interval)

    def first_step(name: str, happened: Tensor) -> Tensor:
        return torch.where(is_due & happened & (progress[name] == NEVER), step, progress[name])

    should_stop = scores["solved"] & recipe.stop["when_solved"]
    if recipe.stop["loss"] is not None:
        should_stop = should_stop | (scores["loss"] <= recipe.stop["loss"])
    return scores, {
        "steps": torch.where(running, step, progress["steps"]),
        "first_solved_step": first_step("first_solved_step", scores["solved"]),
        "diverged_step": first_step("diverged_step", ~scores["loss"].isfinite()),
        "stopped": progress["stopped"] | (is_due & should_stop),
    }


def rescored(population: Population, replica: int) -> Population:
    """One network on its own, with scores computed afresh from its weights."""
    module, data = population.module(replica), population.data(replica)
    with evaluating(module):
        scores = module.judge(data.served.parts["table"]) | (
            part_scores(module, data.served) if data.is_split else {}
        )
    settings, weights, progress = (
        {name: values[replica : replica + 1] for name, values in tensors.items()}
        for tensors in (population.settings, population.weights, population.progress)
    )
    scores = {name: score[None] for name, score in scores.items()}
    curves = {name: curve[:, replica : replica + 1] for name, curve in population.history.curves.items()}
    history = History(population.history.marks, curves)
    return replace(
        population,
        settings=settings,
        weights=weights,
        progress=progress,
        scores=scores,
        history=history,
        optimizer={},
        extras={},
    )
