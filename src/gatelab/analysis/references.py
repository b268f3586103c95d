"""What simple models score on a dataset, trained and judged on the same rows as the networks."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from gatelab.analysis.network import Network
from gatelab.objectives import Objective, Regression, SoftmaxCrossEntropy, for_classes
from gatelab.sampling import Batch
from population_trainer.core.statistics.folds import FOLD

LINEAR, NEIGHBOURS = "a linear model", "a nearest-neighbour model"
MOST_SPLITS, MOST_CELLS = 128, 4_000_000  # the cells are those of all splits together
MOST_FITTED_ROWS, MOST_NEIGHBOURS = 20_000, 2_000
FITTING_STEPS = 200


class References(NamedTuple):
    """Each has a row for each split."""

    baseline: pd.Series
    beyond_chance: pd.Series  # the least score that clearly beats the baseline
    models: pd.DataFrame  # a column for each
    judged_rows: float  # of a split, on average


def references_on(network: Network, seeds: Tensor, folds: Tensor | None = None) -> References:
    """On the splits of as many of the first `seeds` as the size of the table allows."""
    data, baseline = network.data, network.baseline
    assert baseline is not None
    cells = sum(data.part_rows().values()) * (len(data.task.input_names) + (data.task.classes or 1))
    seeds = seeds[: max(1, min(MOST_SPLITS, MOST_CELLS // cells))]
    settings = {"seed": seeds} | ({} if folds is None else {FOLD: folds[: len(seeds)]})
    parts = torch.vmap(lambda own: data.draw(own).parts)(settings)
    trained, judged = _standardised(
        _first(parts["train"], MOST_FITTED_ROWS), parts["table"], data.task.classes
    )

    def for_each_split(score: Callable[..., Tensor], *values: Tensor) -> pd.Series:
        return pd.Series(torch.vmap(score)(*values, judged.y, judged.w).double().numpy())

    def scored(objective: Objective, z: Tensor) -> pd.Series:
        return for_each_split(lambda z, y, w: baseline.judge(objective, z, y, w)[baseline.score_name], z)

    models = {
        LINEAR: scored(*_linear_model(trained, judged.x, data.task.classes)),
        NEIGHBOURS: scored(
            *_nearest_neighbours(_first(trained, MOST_NEIGHBOURS), judged.x, data.task.classes)
        ),
    }
    rows = float(judged.w.sum(1).mean())
    return References(
        for_each_split(baseline.score), for_each_split(baseline.beyond_chance), pd.DataFrame(models), rows
    )


def _first(splits: Batch, rows: int) -> Batch:
    return Batch(*(part[:, :rows] for part in splits))


def _standardised(trained: Batch, judged: Batch, classes: int | None) -> tuple[Batch, Batch]:
    """By the training rows of each split. Every tensor is [splits, rows, columns]."""

    def scaling(values: Tensor, w: Tensor) -> Callable[[Tensor], Tensor]:
        mean = (w * values.double()).sum(1, keepdim=True) / w.sum(1, keepdim=True)
        deviation = ((w * (values - mean) ** 2).sum(1, keepdim=True) / w.sum(1, keepdim=True)).sqrt()
        return lambda others: (others - mean) / deviation.where(deviation > 0, 1)

    inputs = scaling(trained.x, trained.w.amax(-1, keepdim=True))
    targets = Tensor.double if classes else scaling(trained.y, trained.w)
    first, second = (Batch(inputs(x), targets(y), w.double()) for x, y, w in (trained, judged))
    return first, second


@torch.enable_grad()
def _linear_model(trained: Batch, x: Tensor, classes: int | None) -> tuple[Objective, Tensor]:
    """Logistic or ridge regression, with the usual penalty of half the squared weights."""
    objective = for_classes(classes, reduction="sum")
    (splits, rows, inputs), units = trained.x.shape, trained.y.shape[-1] * objective.units
    weight, bias = (x.new_zeros(splits, size, units, requires_grad=True) for size in (inputs, 1))
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=FITTING_STEPS, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss_and_gradient() -> Tensor:
        optimizer.zero_grad()
        loss = (
            objective.loss(trained.x @ weight + bias, trained.y, trained.w) + weight.square().sum() / 2
        ) / rows
        loss.backward()
        return loss.detach()

    optimizer.step(loss_and_gradient)
    return objective, (x @ weight + bias).detach()


def _nearest_neighbours(trained: Batch, x: Tensor, classes: int | None) -> tuple[Objective, Tensor]:
    """The votes of the nearest training rows, or the mean of their targets."""
    objective = SoftmaxCrossEntropy(classes) if classes else Regression()
    count = max(1, round(trained.x.shape[1] ** 0.4))  # more rows can outvote more noise
    answers = []
    for known, y, w, unknown in zip(*trained, x, strict=True):
        known, y, w = (part[w.any(1)] for part in (known, y, w))
        distances = (torch.cdist(some, known) for some in unknown.split(MOST_NEIGHBOURS))
        nearest = torch.cat([d.topk(min(count, len(known)), largest=False).indices for d in distances])
        if isinstance(objective, SoftmaxCrossEntropy):
            y = (objective.one_hot(y) * w.unsqueeze(-1)).flatten(1)
        answers.append(y[nearest].mean(1))
    return objective, torch.stack(answers)
