"""Standardises a head's real inputs and outputs.

The means and deviations are buffers of the head, so they are saved with its weights, and a loaded network
takes raw rows. Hooks apply them, so any head keeps its class and the names of its parameters.
"""

from typing import Any

import torch
from torch import Tensor, nn


def standardise_inputs(head: nn.Module, x: Tensor, is_real: Tensor) -> None:
    """From now on, the head sees the real columns of these rows with mean 0 and deviation 1."""
    mean, deviation = _moments(x)
    head.register_buffer("input_mean", mean.where(is_real, 0))
    head.register_buffer("input_deviation", deviation.where(is_real, 1))
    head.register_forward_pre_hook(_before_head)


def standardise_outputs(head: nn.Module, y: Tensor) -> None:
    """From now on, the head's values are deviations from the mean of these targets."""
    mean, deviation = _moments(y)
    head.register_buffer("output_mean", mean)
    head.register_buffer("output_deviation", deviation)
    head.register_forward_hook(_after_head)


def scaled(head: nn.Module, x: Tensor) -> Tensor:
    """What the head's own `forward` is given."""
    return _before_head(head, (x,))[0] if hasattr(head, "input_mean") else x


def _moments(values: Tensor) -> tuple[Tensor, Tensor]:
    deviation, mean = torch.std_mean(values.double(), 0, correction=0)
    return mean.float(), deviation.float().where(deviation > 0, 1)


def _before_head(head: Any, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return ((inputs[0] - head.input_mean) / head.input_deviation,)


def _after_head(head: Any, inputs: tuple[Tensor], z: Tensor) -> Tensor:
    return z * head.output_deviation + head.output_mean
