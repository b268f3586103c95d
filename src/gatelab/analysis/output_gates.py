"""Which gate of its hidden units an output is, if that can be proved from the weights between them.

A formula that merely agrees on the table's rows could name units that the output never reads. So each unit is
switched on and off by itself, in every combination, while all the other units vary over their whole range.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gatelab.analysis.diagnosis.stack import Stack
from gatelab.analysis.unit_functions import all_rows, functions_of_units, packed
from gatelab.objectives import Objective
from gatelab.tasks.task import all_inputs
from population_trainer.core.tensors import Tensors

MOST_OPERANDS = 3  # a gate of more is no easier to read than the weights
NO_GATE = -1


class Gates(NamedTuple):
    """Functions are numbered as in boolean.py. Each array starts with [networks, outputs]."""

    answers: np.ndarray  # the output, as a function of the inputs
    operands: np.ndarray  # [..., MOST_OPERANDS], functions of the inputs; 0 fills the spare places
    tables: np.ndarray  # the output, as a function of the operands, or NO_GATE


def readout_of(stack: Stack, member: Tensors) -> Tensors:
    """For a head with one hidden layer, what each unit computes and what it adds to each output's margin."""
    objective, inside = stack.network.objective, stack.run(member, all_rows(stack.network))
    (values,), (wiring,) = inside.layers, inside.wiring
    terms = _towards_one(objective, values[:, :, None] * wiring.outgoing.T)  # [rows, units, outputs]
    margins = _towards_one(objective, inside.result) - (objective.threshold if objective.units == 1 else 0)
    return {
        "functions": functions_of_units(values),
        "terms": terms.permute(2, 1, 0),
        "bias": (margins - terms.sum(1))[0],
        "answers": packed(objective.decide(inside.result) > 0),
    }


def _towards_one(objective: Objective, z: Tensor) -> Tensor:
    return z[..., 1::2] - z[..., ::2] if objective.units == 2 else z


def gates_of(readout: Tensors) -> Gates:
    """`readout` has what `readout_of` gives, for each of some networks."""
    terms, functions = readout["terms"], readout["functions"][:, None]  # [networks, outputs, units, rows]
    rows = terms.shape[-1]
    # A function and its negation are one operand, which is 0 on the first row. So are units that are twins.
    functions = torch.where(functions % 2 == 1, 2**rows - 1 - functions, functions) * (functions > 0)
    functions = functions.expand(terms.shape[:-1])
    operands = _strongest(functions, terms)
    is_member = (functions[..., None, :] == operands[..., None]) & (operands[..., None] > 0)
    signals = is_member.to(terms.dtype) @ terms  # [networks, outputs, operands, rows]
    others = terms * ~is_member.any(-2)[..., None]
    is_on = (operands[..., None] >> torch.arange(rows)) % 2 == 1
    combinations = torch.from_numpy(all_inputs(MOST_OPERANDS)) == 1

    def highest(sign: int) -> Tensor:
        """The most that the margin times `sign` can be, in each combination of the operands."""
        on, off = ((sign * signals).where(side, -torch.inf).amax(-1) for side in (is_on, ~is_on))
        on = on.where(operands > 0, 0)
        rest = (sign * others).amax(-1).sum(-1) + sign * readout["bias"]
        return torch.where(combinations, on[..., None, :], off[..., None, :]).sum(-1) + rest[..., None]

    is_one, is_zero = highest(-1) < 0, highest(1) < 0
    tables = (is_one * 2 ** torch.arange(len(combinations))).sum(-1)
    is_gate = (is_one | is_zero).all(-1) & (readout["answers"] > 0) & (readout["answers"] < 2**rows - 1)
    return Gates(readout["answers"].numpy(), operands.numpy(), tables.where(is_gate, NO_GATE).numpy())


def _strongest(functions: Tensor, terms: Tensor) -> Tensor:
    """The functions whose units move each margin the most, in descending order of their numbers."""
    twins = (functions[..., None] == functions[..., None, :]).to(terms.dtype)
    joint = twins @ terms
    swings = joint.amax(-1) - joint.amin(-1)
    chosen = []
    for _ in range(MOST_OPERANDS):
        chosen.append(functions.gather(-1, swings.where(functions > 0, -1).argmax(-1, keepdim=True)))
        functions = functions.where(functions != chosen[-1], 0)
    return torch.cat(chosen, -1).sort(descending=True).values
