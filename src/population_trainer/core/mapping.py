"""Calls a function of a module once for many networks, with `torch.vmap`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from population_trainer.core.metrics import metrics_of
from population_trainer.core.tensors import Tensors

NETWORKS_AT_ONCE = 256


def on_stacked_weights(function: Callable[[Any], Any], module: nn.Module, weights: Tensors) -> Any:
    """It raises wherever the function needs one network's value, draws, or reads a metric."""
    for metric in metrics_of(module).values():
        vars(metric).update(dict.fromkeys(metric.metric_state))  # they are the first network's
    caller = _Caller(module, function)
    named = {f"module.{name}": values.clone() for name, values in weights.items()}  # it may write to them
    return torch.vmap(lambda own: torch.func.functional_call(caller, own, ()), chunk_size=NETWORKS_AT_ONCE)(
        named
    )


class _Caller(nn.Module):
    """`functional_call` lends weights to a module only for a call of its `forward`."""

    def __init__(self, module: nn.Module, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.module, self.function = module, function

    def forward(self) -> Any:
        return self.function(self.module)
