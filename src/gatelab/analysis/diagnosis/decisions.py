"""Finds, in the recorded graph of `judge`, what a network has to do on every row to count as solved.

Each kind of decision gives `sides`: two-way splits of the cells, all of which a solved network has to make.
A cell is 1 above the boundary, -1 on or below it, and 0 if it is free.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from gatelab.analysis.diagnosis.forms import NoProof, call_of, shape_of


@dataclass(frozen=True)
class Threshold:
    """The answer is 1 above the threshold, and otherwise 0."""

    threshold: float

    def is_right_at_zero(self, y: Tensor) -> Tensor:
        return y == float(self.threshold < 0)

    def sides(self, y: Tensor) -> list[Tensor]:
        return [(y == 1).float() - (y == 0).float()]


@dataclass(frozen=True)
class Largest:
    """The answer is the first of the largest units, so a class must beat the one before it."""

    classes: int
    threshold = 0.0  # of the difference between two units

    def is_right_at_zero(self, y: Tensor) -> Tensor:
        return y == 0

    def sides(self, y: Tensor) -> list[Tensor]:
        return [(y == low + 1).float() - (y == low).float() for low in range(self.classes - 1)]


@dataclass(frozen=True)
class Tolerance:
    """The value is right if it is near enough, so it must pass the middle of the targets where they do."""

    tolerance: float
    threshold = None

    def is_right_at_zero(self, y: Tensor) -> Tensor:
        return y.abs() <= self.tolerance

    def sides(self, y: Tensor) -> list[Tensor]:
        offset = y - (y.amax(1, keepdim=True) + y.amin(1, keepdim=True)) / 2
        return [offset.sign() * (offset.abs() > self.tolerance + 1e-5)]


Decision = Threshold | Largest | Tolerance


def decision_behind(solved: fx.Node, y: fx.Node, w: fx.Node) -> tuple[Decision, fx.Node]:
    """A decision that is right on each cell that counts if `solved` is true, and the values that it reads."""
    for condition in _conditions(solved, w):
        match _nested(condition, depth=3):
            case ("eq", answer, target) if target is y:
                match answer:
                    case ("_to_copy", ("gt", z, int() | float() as threshold)) if shape_of(z) == shape_of(y):
                        return Threshold(threshold), z
                    case ("_to_copy", ("argmax", z, -1)) if shape_of(z)[:-1] == shape_of(y):
                        return Largest(shape_of(z)[-1]), z
            case ("le", ("abs", ("sub", z, target)), int() | float() as tolerance) if target is y:
                if shape_of(z) == shape_of(y):
                    return Tolerance(tolerance), z
    raise NoProof


def _nested(node: Any, depth: int) -> Any:
    """A node as a call whose arguments are calls too. One with an option, such as alpha, stays a node."""
    name, *arguments = call_of(node)
    if not (name and depth):
        return node
    is_exact_cast = name == "_to_copy" and node.meta["value"].dtype in (torch.float32, torch.float64)
    if node.kwargs and not is_exact_cast:
        return node
    return name, *(_nested(argument, depth - 1) for argument in arguments)


def _conditions(truth: fx.Node, w: fx.Node, is_by_cell: bool = False) -> list[fx.Node]:
    """Tensors that are true, at least where w is not 0, if `truth` is."""
    match call_of(truth):
        case ("all", cells) if not is_by_cell:
            return _conditions(cells, w)
        case ("bitwise_and" | "logical_and", a, b):
            return _conditions(a, w, is_by_cell) + _conditions(b, w, is_by_cell)
        case ("bitwise_or" | "logical_or", a, b) if ("eq", w, 0) in (call_of(a), call_of(b)):
            return _conditions(a if call_of(b) == ("eq", w, 0) else b, w, is_by_cell=True)
    return [truth]
