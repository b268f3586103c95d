"""Runs every network of a population on the same rows."""

import torch
from torch import Tensor

from population_trainer.errors import Unsupported
from population_trainer.population import Population
from population_trainer.settings import groups_of
from population_trainer.tensors import picked
from population_trainer.tracing import sameness

NETWORKS_AT_ONCE = 256


def predict(population: Population, x: Tensor) -> Tensor:
    x = x.to(population.blueprint.feed.dtype) if x.is_floating_point() else x
    groups = groups_of(population.blueprint.spread_of(population.settings).which)
    outputs = torch.cat([_outputs(population.part(members), x) for members in groups])
    return outputs[torch.cat(groups).argsort()]


def _outputs(group: Population, x: Tensor) -> Tensor:
    """All at once, unless the networks differ in more than their weights, or `forward` cannot be mapped."""
    module = group.module(0)
    try:
        sameness.check_networks(group, group.settings_of(0))
        chunks = torch.arange(len(group)).split(NETWORKS_AT_ONCE)
        forward = torch.vmap(lambda weights: torch.func.functional_call(module, weights, (x,)))
        return torch.cat([forward(picked(group.weights, chunk)) for chunk in chunks])
    except (Unsupported, RuntimeError):
        return torch.stack([group.module(replica)(x) for replica in range(len(group))])
