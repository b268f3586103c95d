"""Proofs that no weights of a model compute a table. They hold only for gatelab's own heads and decisions."""

import math

import torch
from torch import Tensor, nn

from gatelab import objectives
from gatelab.data import Batch
from gatelab.heads import MLP, Polynomial
from gatelab.module import GateModule
from gatelab.results.diagnosis.separability import FREE, INSEPARABLE, NO_OBSTACLE, Bounds, separability

MONOTONE = nn.Sigmoid, nn.Tanh, nn.ReLU, nn.LeakyReLU, nn.ELU  # GELU dips, so one unit of it can do XOR
ZERO_AT_ZERO = nn.Identity, nn.Tanh, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU


def is_linear(head: nn.Module) -> bool:
    if type(head) is MLP:
        return len(head.layers) == 1 or type(head.activation) is nn.Identity
    return type(head) is Polynomial and head.degree == 1


def is_chain(head: nn.Module) -> bool:
    """Its outputs are monotone in one weighted sum of the inputs, so its boundaries are straight too."""
    return type(head) is MLP and set(head.sizes[1:-1]) == {1} and type(head.activation) in MONOTONE


def has_bias(head: nn.Module) -> bool:
    return any(name.endswith("bias") for name, _ in head.named_parameters())


def is_zero_at_origin(head: nn.Module) -> bool:
    if type(head) is MLP:
        return not has_bias(head) and (is_linear(head) or type(head.activation) in ZERO_AT_ZERO)
    return type(head) is Polynomial and head.pinned


def boundary_degree(head: nn.Module) -> int | None:
    """The degree of a polynomial that can draw any boundary that the head can, where that is known."""
    if is_linear(head) or is_chain(head):
        return 1
    return head.degree if type(head) is Polynomial else None


def is_limited(module: GateModule) -> bool:
    """Whether there is anything to prove. A subclass may compute or decide otherwise, so it is left alone."""
    is_ours = type(module.objective).__module__ == objectives.__name__
    is_judged_as_usual = type(module).judge is GateModule.judge
    return (
        is_ours
        and is_judged_as_usual
        and bool(boundary_degree(module.head) or is_zero_at_origin(module.head))
    )


def misses_origin(module: GateModule, tables: Batch) -> Tensor:
    """The head gives 0 where every input is 0, and 0 is wrong there."""
    x, y, w = tables
    is_wrong = ~module.objective.is_right(y.new_zeros(y.shape[-1] * module.objective.units), y) & (w > 0)
    return (is_wrong.any(-1) & (x == 0).all(-1)).any(-1) & is_zero_at_origin(module.head)


def obstacles(module: GateModule, tables: Batch) -> Tensor:
    """A verdict of `separability` for each table. A field that all tables share has a first axis of 1."""
    verdicts = _boundary_obstacles(module, tables, _bias_bounds(module))
    return verdicts.masked_fill(misses_origin(module, tables), INSEPARABLE)


def lacks_only_bias(module: GateModule, table: Batch) -> bool:
    """For a table that the model cannot represent: whether the proof fails once biases are free."""
    return bool(_boundary_obstacles(module, Batch(*(part[None] for part in table)), FREE) != INSEPARABLE)


def _boundary_obstacles(module: GateModule, tables: Batch, bias: Bounds) -> Tensor:
    verdicts = torch.full((max(map(len, tables)),), NO_OBSTACLE)
    if degree := boundary_degree(module.head):
        for sides in _sides(module.objective, tables):
            if (verdicts != INSEPARABLE).any():
                found = separability(tables.x, sides.expand(len(verdicts), -1), degree, bias)
                verdicts = verdicts.maximum(found)
    return verdicts


def _sides(objective: objectives.Objective, tables: Batch) -> list[Tensor]:
    """Two-way splits of the rows, each of which a network that is right on all of them has to make."""
    _, y, w = tables
    if isinstance(objective, objectives.Regression):
        offset = y - (y.amax(1, keepdim=True) + y.amin(1, keepdim=True)) / 2
        splits = [offset.sign() * (offset.abs() > objective.tolerance + 1e-5)]
    else:
        splits = [(y == low + 1).float() - (y == low).float() for low in range(max(1, objective.units - 1))]
    return [column for split in splits for column in (split * (w > 0)).to(torch.int8).unbind(-1)]


def _bias_bounds(module: GateModule) -> Bounds:
    """Without a bias, the constant is minus the threshold, times whatever scale gives a margin of 1."""
    head, objective = module.head, module.objective
    if not is_linear(head) or has_bias(head) or isinstance(objective, objectives.Regression):
        return FREE
    return {0.0: (0, 0), 0.5: (-math.inf, -1)}.get(objective.threshold, FREE)
