"""Measures networks side by side, even if they differ in more than their weights."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from gatelab.analysis.diagnosis.stack import CHUNK_VALUES, Stack
from gatelab.analysis.network import Network
from gatelab.project.checks import is_of_gates
from population_trainer.core.errors import InputError
from population_trainer.core.grid.settings import GroupSettings, groups_of
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors, picked

#: Networks that differ only in these settings can share one module and one data module.
SHARED = "seed", "data.number", "data.fold", "model.init_scale", "optimizer.", "schedule.", "trainer."
Measurement = Callable[[Stack, Tensors], Tensors]


def first_network(population: Population) -> Network:
    if not is_of_gates(population.module(0), population.factory.data_source.data):
        raise InputError("population: its hidden units cannot be found; train a head in a GateModule.")
    return Network(population, 0)


def measured(first: Network, measure: Measurement, replicas: Tensor) -> Tensors:
    """Like `Stack.each`, with the results in the order of `replicas`."""
    population = first.population
    settings = picked(population.settings, replicas)
    spread = GroupSettings(
        settings, population.factory.choices, [k for k in settings if not k.startswith(SHARED)]
    )
    # Only on the eager engine can seeds differ in Python state.
    groups = groups_of(torch.arange(len(replicas)) if "eager" in population.engine else spread.which)
    pieces = []
    for group in groups:
        replica = int(replicas[group[0]])
        stack = Stack(first if replica == first.replica else Network(population, replica))
        pieces.append(stack.each(measure, replicas[group]))
    order = torch.cat(groups).argsort()
    return {name: torch.cat([piece[name] for piece in pieces])[order] for name in pieces[0]}


def measured_in_chunks(
    network: Network, replicas: np.ndarray, measure: Measurement, inputs: int
) -> Iterator[Tensors]:
    """For as many of `replicas` at a time as memory allows, if each tries `inputs` rows."""
    units = sum(len(parameter) for parameter in network.head.parameters() if parameter.dim())
    for chunk in torch.tensor(replicas).split(max(1, CHUNK_VALUES // (inputs * max(1, units)))):
        yield measured(network, measure, chunk)
