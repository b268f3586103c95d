"""Calls a function of a module: on one network, or with `torch.vmap` once for many."""

from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import nn

from population_trainer.core.errors import InputError
from population_trainer.core.metrics import metrics_of
from population_trainer.core.seeding import seed_all
from population_trainer.core.tensors import Tensors
from population_trainer.core.torch_internals import tree_map

NETWORKS_AT_ONCE = 256


def on_one_network(function: Callable[[Any], Any], module: nn.Module, seed: int) -> Any:
    """As a stack of one. What it draws, such as the start of a power iteration, follows the seed."""
    with isolate_rng(include_cuda=False):
        seed_all(seed)
        return tree_map(_as_row, function(module))


def _as_row(value: Any) -> torch.Tensor:
    try:
        return torch.as_tensor(value).detach()[None]
    except (TypeError, RuntimeError):
        raise InputError(f"map: the function gives {value!r:.80}; return numbers or tensors.") from None


def on_stacked_weights(
    function: Callable[[Any], Any], module: nn.Module, weights: Tensors, first: Any
) -> Any:
    """It raises wherever the function needs one network's value, draws, or reads a metric.

    It also raises unless it repeats `first`, since stacked weights are no Parameters and need no gradient.
    """
    for metric in metrics_of(module).values():
        vars(metric).update(dict.fromkeys(metric.metric_state))  # they are the first network's
    caller = _Caller(module, function)
    named = {f"module.{name}": values.clone() for name, values in weights.items()}  # it may write to them
    for_all = torch.vmap(lambda own: torch.func.functional_call(caller, own, ()), chunk_size=NETWORKS_AT_ONCE)
    found = tree_map(torch.Tensor.detach, for_all(named))
    torch.testing.assert_close(tree_map(lambda t: t[:1], found), first, rtol=1e-3, atol=1e-5, equal_nan=True)
    return found


class _Caller(nn.Module):
    """`functional_call` lends weights to a module only for a call of its `forward`."""

    def __init__(self, module: nn.Module, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.module, self.function = module, function

    def forward(self) -> Any:
        return self.function(self.module)
