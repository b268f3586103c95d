"""Measures thousands of networks for a figure, without building a module for each."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from gatelab.analysis.diagnosis.stack import CHUNK_VALUES, Stack
from gatelab.analysis.network import Network
from population_trainer.core.tensors import Tensors

Measurement = Callable[[Stack, Tensors], Tensors]


def measured(network: Network, replicas: np.ndarray, measure: Measurement, inputs: int) -> Iterator[Tensors]:
    """Stacked results, for as many of `replicas` at a time as memory allows if each tries `inputs` rows.

    `network` lends its module to the others. One that does not get its stored scores that way differs in more
    than its weights, and is measured again with a module of its own.
    """
    population, stack = network.population, Stack(network)
    units = sum(len(parameter) for parameter in network.head.parameters() if parameter.dim())
    for chunk in torch.tensor(replicas).split(max(1, CHUNK_VALUES // (inputs * max(1, units)))):
        found = {name: values.clone() for name, values in stack.each(measure, chunk).items()}
        is_alike = torch.ones(len(chunk), dtype=torch.bool)
        for name, scores in stack.each(_scores, chunk).items():
            stored = population.scores.get(name, scores.new_zeros(len(population)))[chunk].to(scores.dtype)
            is_alike &= scores.isclose(stored, 1e-3, 1e-5) | ~(scores.isfinite() | stored.isfinite())
        for place in (~is_alike).nonzero()[:, 0].tolist():
            own = Stack(Network(population, int(chunk[place])))
            for name, values in measure(own, own.member(own.network.replica)).items():
                found[name][place] = values
        yield found


def _scores(stack: Stack, member: Tensors) -> Tensors:
    (x, y, w), objective = stack.table(member), stack.network.objective
    z = stack.run(member, x).result
    scores = {"loss": objective.loss(z, y, w)}
    if stack.network.counts_right_rows:
        scores["accuracy"] = (w * objective.is_right(z, y)).sum() / w.sum()
    return scores
