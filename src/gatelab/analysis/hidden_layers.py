"""Finds the hidden layers of any head by watching it run, so a user's head needs no method for this."""

from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor, nn

from population_trainer.tensors import Tensors

ACTIVATIONS = nn.ReLU, nn.ELU, nn.GELU, nn.Sigmoid, nn.Tanh, nn.LeakyReLU, nn.Identity


class Inside(NamedTuple):
    """The tensors of the two lists are [rows, units]. An activation that is no module is not seen."""

    result: Tensor
    activations: list[tuple[type, Tensor]]  # the kind of each, and what it is given
    layers: list[Tensor]  # what each `nn.Linear` after the first is given
    readout: nn.Linear | None  # that turns the last layer into the result


def look_inside(head: nn.Module, x: Tensor, weights: Tensors | None = None) -> Inside:
    """Runs the head once, with its own weights or with these."""
    activations: list[tuple[type, Tensor]] = []
    calls: list[tuple[nn.Linear, Tensor, Tensor]] = []

    def before_activation(activation: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        given = arguments[0].clone() if getattr(activation, "inplace", False) else arguments[0]
        if given.shape[:1] == x.shape[:1]:
            activations.append((type(activation), given.reshape(len(x), -1)))

    def after_linear(linear: nn.Linear, arguments: tuple[Tensor, ...], result: Tensor) -> None:
        calls.append((linear, arguments[0], result))

    with ExitStack() as hooks:
        for part in head.modules():
            if isinstance(part, nn.Linear):
                hooks.enter_context(part.register_forward_hook(after_linear))
            elif type(part) in ACTIVATIONS:
                hooks.enter_context(part.register_forward_pre_hook(before_activation))
        z = torch.func.functional_call(head, weights, x) if weights else head(x)
    calls = [call for call in calls[1:] if call[1].shape[:-1] == x.shape[:1] and call[1] is not x]
    readout = calls[-1][0] if calls and calls[-1][2] is z else None
    return Inside(z, activations, [given for _, given, _ in calls], readout)
