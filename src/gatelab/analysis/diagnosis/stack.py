"""Runs many networks of a population, each on its own data, within a fixed budget of memory."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from gatelab.analysis.hidden_layers import Inside, look_inside
from gatelab.analysis.network import Network
from gatelab.sampling import Batch
from population_trainer.core.tensors import Tensors

CHUNK_VALUES = 4_000_000


class Stack:
    """All the networks of a population, for `torch.vmap`. One of them lends its module to the others.

    A `member` is one network's settings and weights in one dictionary.
    """

    def __init__(self, network: Network) -> None:
        self.network, self.population = network, network.population
        self.data = copy.copy(network.data)
        self.data.noise = self.data.label_noise = 0.0  # the question is which rows were drawn
        self.data.merge_repeats = self.data.listed and (self.data.samples or 0) > self.data.train_rows
        # The table does not depend on the sample, which would be slow to draw for nothing.
        self._unsampled = copy.copy(self.data)
        self._unsampled.samples, self._unsampled.merge_repeats = 1, False

    def member(self, replicas: Tensor | int) -> Tensors:
        return {name: t[replicas] for name, t in (self.population.settings | self.population.weights).items()}

    def table(self, member: Tensors) -> Batch:
        return self._unsampled.draw(member).parts["table"]

    def run(self, member: Tensors, x: Tensor) -> Inside:
        weights = {name.removeprefix("head."): t for name, t in member.items() if name.startswith("head.")}
        return look_inside(self.network.head, x, weights)

    def chunks(self, replicas: Tensor) -> tuple[Tensor, ...]:
        """As many networks as fit the budget. One at a time needs no more memory than judging did."""
        data, weights = self.data, [values[0] for values in self.population.weights.values()]
        table = data.rows if data.listed else data.val_rows + data.test_rows
        sample = data.samples or 0
        width = len(data.task.input_names) + sum(len(t) for t in weights if t.dim())
        each = sum(map(torch.numel, weights)) + table * width + sample * (4 if data.merge_repeats else width)
        return replicas.split(max(1, CHUNK_VALUES // each))

    @torch.no_grad()
    def each(self, measure: Callable[["Stack", Tensors], Tensors], replicas: Tensor) -> Tensors:
        """`measure` of these networks, stacked."""

        def one(member: Tensors) -> Tensors:
            return measure(self, member)

        try:
            many = torch.vmap(one, randomness="different")
            pieces = [many(self.member(chunk)) for chunk in self.chunks(replicas)]
        except RuntimeError:  # a user's head may branch on its values, or use its own autograd function
            found = (one(self.member(replica)) for replica in replicas.tolist())
            pieces = [{name: value[None] for name, value in values.items()} for values in found]
        return {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}
