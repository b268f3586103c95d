"""Standardises a head's real inputs and outputs.

The means and deviations are buffers of the head, so they are saved with its weights, and a loaded network
takes raw rows. Hooks apply them, so any head keeps its class and the names of its parameters.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from population_trainer.core.building.seeded import fill


def standardise(
    head: nn.Module, rows_of: Callable[[Tensor], Any], seed: int, is_real: Tensor, targets: int
) -> None:
    """From now on, the head sees the real columns of its seed's rows with mean 0 and deviation 1.

    If there are real `targets`, its values are deviations from their mean.
    """

    def moments(seed: Tensor, _scale: Any) -> dict[str, Tensor]:
        x, y, w = rows_of(seed)
        mean, deviation = _moments(x, w.any(1, keepdim=True))
        found = {"input_mean": mean.where(is_real, 0), "input_deviation": deviation.where(is_real, 1)}
        if targets:
            found["output_mean"], found["output_deviation"] = _moments(y, w > 0)
        return found

    for side, columns in {"input": len(is_real), "output": targets}.items():
        for name in (f"{side}_mean", f"{side}_deviation") if columns else ():
            head.register_buffer(name, torch.ones(columns))
    fill(head, moments, seed)
    head.register_forward_pre_hook(_before_head)
    if targets:
        head.register_forward_hook(_after_head)


def scaled(head: nn.Module, x: Tensor) -> Tensor:
    """What the head's own `forward` is given."""
    return _before_head(head, (x,))[0] if hasattr(head, "input_mean") else x


def _moments(values: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    mean = (values.double() * counts).sum(0) / counts.sum(0)
    deviation = (((values - mean) * counts).square().sum(0) / counts.sum(0)).sqrt()
    return mean.float(), deviation.float().where(deviation > 0, 1)


def _before_head(head: Any, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return ((inputs[0] - head.input_mean) / head.input_deviation,)


def _after_head(head: Any, inputs: tuple[Tensor], z: Tensor) -> Tensor:
    return z * head.output_deviation + head.output_mean
