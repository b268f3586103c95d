"""Finds the hidden layers of any head by watching it run, so a user's head needs no method for this."""

from contextlib import ExitStack
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gatelab.heads import Polynomial
from gatelab.heads.scaling import scaled
from population_trainer.core.tensors import Tensors

ACTIVATIONS = nn.ReLU, nn.ELU, nn.GELU, nn.Sigmoid, nn.Tanh, nn.LeakyReLU, nn.Identity


class Wiring(NamedTuple):
    """What lies on either side of a hidden layer. A part that does not match it unit for unit is None."""

    incoming: Tensor | None  # [units, inputs], the weight of the `nn.Linear` that ran before
    activation: tuple[type, Tensor] | None  # the last that ran since then, and what it was given
    outgoing: Tensor  # [outputs, units]


class Inside(NamedTuple):
    """The tensors of the two lists are [rows, units]. An activation that is no module is not seen."""

    result: Tensor
    activations: list[tuple[type, Tensor]]  # the kind of each, and what it is given
    layers: list[Tensor]  # what each `nn.Linear` after the first is given
    readout: nn.Linear | None  # that turns the last layer into the result
    wiring: list[Wiring]  # of each of `layers`


class _Call(NamedTuple):
    linear: nn.Linear
    weight: Tensor  # as it was during the call, which may have lent it another
    given: Tensor
    result: Tensor
    activations: int  # how many had run by then


def look_inside(head: nn.Module, x: Tensor, weights: Tensors | None = None) -> Inside:
    """Runs the head once, with its own weights or with these."""
    activations: list[tuple[type, Tensor]] = []
    calls: list[_Call] = []

    def before_activation(activation: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        given = arguments[0].clone() if getattr(activation, "inplace", False) else arguments[0]
        if given.shape[:1] == x.shape[:1]:
            activations.append((type(activation), given.reshape(len(x), -1)))

    def after_linear(linear: nn.Linear, arguments: tuple[Tensor, ...], result: Tensor) -> None:
        calls.append(_Call(linear, linear.weight, arguments[0], result, len(activations)))

    with ExitStack() as hooks:
        for part in head.modules():
            if isinstance(part, nn.Linear):
                hooks.enter_context(part.register_forward_hook(after_linear))
            elif type(part) in ACTIVATIONS:
                hooks.enter_context(part.register_forward_pre_hook(before_activation))
        z = torch.func.functional_call(head, weights, x) if weights else head(x)
    layers, wiring, readout = [], [], None
    for before, call in pairwise(calls):
        if call.given.shape[:-1] == x.shape[:1] and call.given is not x:
            between = activations[before.activations : call.activations]
            activation = between[-1] if between and between[-1][1].shape == call.given.shape else None
            incoming = before.weight if before.result.shape == call.given.shape else None
            layers.append(call.given)
            wiring.append(Wiring(incoming, activation, call.weight))
            readout = call.linear if call.result is z else None
    return Inside(z, activations, layers, readout, wiring)


def look_inside_any(head: nn.Module, x: Tensor) -> Inside:
    """For pictures, in which a polynomial's factors stand for a hidden layer."""
    if isinstance(head, Polynomial):
        return Inside(head(x), [], [head.factors(scaled(head, x)).flatten(1)], None, [])
    return look_inside(head, x)
