"""Which Boolean function of the inputs each hidden unit computes."""

import torch
from torch import Tensor

from gatelab.analysis.diagnosis.stack import Stack
from gatelab.analysis.network import Network
from gatelab.tasks.task import all_inputs
from population_trainer.core.tensors import Tensors

MOST_INPUTS = 5  # the values on all rows then fit into one whole number
NOT_BINARY, CONSTANT = -1, -2  # in place of a function
NEAR_AN_END = 0.25  # of a unit's range; a binary unit is this near its lowest or its highest on every row
LEAST_RANGE = 0.05  # of a unit that is not constant


def has_few_bits(network: Network) -> bool:
    """Whether there are few inputs, each of which is 0 or 1, or else -1 or 1."""
    if len(network.task.input_names) > MOST_INPUTS:
        return False
    x = network.rows.x
    low = x.amin(0)
    return bool(((x == low) | (x == 1)).all() and ((low == 0) | (low == -1)).all())


def all_rows(network: Network) -> Tensor:
    """Every combination of its input bits, as the network is given them."""
    low = network.rows.x.amin(0)
    return low.where(torch.from_numpy(all_inputs(len(low))) == 0, 1)


def functions_in(stack: Stack, member: Tensors) -> Tensors:
    """A tensor for each hidden layer, by its number."""
    layers = stack.run(member, all_rows(stack.network)).layers
    return {str(depth): functions_of_units(values) for depth, values in enumerate(layers, 1)}


def functions_of_units(values: Tensor) -> Tensor:
    low, high = values.amin(0), values.amax(0)
    share = (values - low) / (high - low)
    is_binary = ((share <= NEAR_AN_END) | (share >= 1 - NEAR_AN_END)).all(0)
    return packed(share > 0.5).where(is_binary, NOT_BINARY).masked_fill(high - low < LEAST_RANGE, CONSTANT)


def packed(bits: Tensor) -> Tensor:
    return (bits * 2 ** torch.arange(len(bits))[:, None]).sum(0)
