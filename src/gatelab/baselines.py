"""Scores on measured data, where nobody knows how many rows could be right.

A network is solved if it beats the best constant answer on the judged rows by more than chance would.
"""

from typing import Any

import torch
from torch import Tensor

from gatelab.objectives import Objective

STANDARD_ERRORS = 2  # a smaller lead may be chance
#: A few rows can prove nothing, so it is always enough to remove this share of the baseline's error.
ENOUGH = 0.9


class CommonestClass:
    name, score_name = "the commonest class", "accuracy"
    noticeable = 0.02  # a smaller difference between two models hardly matters

    def __init__(self, classes: int, solved_accuracy: float | None = None) -> None:
        self.classes, self.solved_accuracy = classes, solved_accuracy

    def score(self, y: Tensor, w: Tensor) -> Tensor:
        return self._by_class(w, y).amax(-1).sum() / w.sum()

    def standard_error(self, accuracy: Any, rows: Any) -> Any:
        return (accuracy * (1 - accuracy) / rows) ** 0.5

    def beyond_chance(self, y: Tensor, w: Tensor) -> Tensor:
        """The least accuracy that is clearly better than the baseline's."""
        accuracy = self.score(y, w)
        chance = STANDARD_ERRORS * self.standard_error(accuracy, w.sum())
        return accuracy + torch.minimum(chance, ENOUGH * (1 - accuracy))

    def judge(self, objective: Objective, z: Tensor, y: Tensor, w: Tensor) -> dict[str, Tensor]:
        right, sizes = w * objective.is_right(z, y), self._by_class(w, y)
        accuracy, recalls = right.sum() / w.sum(), self._by_class(right, y) / sizes.clamp(min=1)
        needed = self.beyond_chance(y, w) if self.solved_accuracy is None else self.solved_accuracy
        return {
            "accuracy": accuracy,
            "balanced_accuracy": recalls.sum() / (sizes > 0).sum(),
            "solved": (accuracy >= needed) & (accuracy > self.score(y, w)),
        }

    def _by_class(self, values: Tensor, y: Tensor) -> Tensor:
        """Sums over the rows of each class, as [outputs, classes]."""
        is_of_class = y.unsqueeze(-1) == torch.arange(self.classes, device=y.device)
        return (values.unsqueeze(-1) * is_of_class).sum(0)


class Mean:
    name, score_name = "the mean", "r2"
    noticeable = 0.05

    def score(self, y: Tensor, w: Tensor) -> Tensor:
        return w.new_zeros(())  # which is how R² is defined

    def standard_error(self, r2: float, rows: float) -> float:
        return 2 * (1 - r2) * (max(r2, 0) / rows) ** 0.5

    def beyond_chance(self, y: Tensor, w: Tensor) -> Tensor:
        """R² is at most a squared correlation, whose standard error on noise is 1 / √rows."""
        return (STANDARD_ERRORS**2 / w.sum(0).amin()).clamp(max=ENOUGH)

    def judge(self, objective: Objective, z: Tensor, y: Tensor, w: Tensor) -> dict[str, Tensor]:
        """With several outputs, each score is the mean of theirs."""
        squared_error, variance = _mean((objective.decide(z) - y) ** 2, w), _mean((y - _mean(y, w)) ** 2, w)
        r2 = (1 - squared_error / variance).where(variance > 0, 0).mean()
        return {"r2": r2, "rmse": squared_error.sqrt().mean(), "solved": r2 >= self.beyond_chance(y, w)}


Baseline = CommonestClass | Mean


def baseline_for(classes: int | None, solved_accuracy: float | None) -> Baseline | None:
    """None for amounts that the user wants within a tolerance."""
    if classes:
        return CommonestClass(classes, solved_accuracy)
    return Mean() if solved_accuracy is None else None


def _mean(values: Tensor, w: Tensor) -> Tensor:
    return (w * values).sum(0) / w.sum(0)
