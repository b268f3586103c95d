"""Starting weights that are written in the config."""

from typing import Any

import torch
from omegaconf import OmegaConf
from torch import nn

from population_trainer.core.errors import InputError, refuse


def set_given_weights(head: nn.Module, given: Any) -> None:
    """`given` names some of the head's parameters, or lists them all in order."""
    weights: Any = OmegaConf.to_container(given) if OmegaConf.is_config(given) else given
    parameters = dict(head.named_parameters())
    shapes = ", ".join(f"{name} {list(p.shape)}" for name, p in parameters.items())
    if isinstance(weights, list) and len(weights) == len(parameters):
        weights = dict(zip(parameters, weights, strict=True))
    if not isinstance(weights, dict) or not set(weights) <= set(parameters):
        raise refuse("weights", weights, f"this model's parameters are {shapes}.")
    for name, values in weights.items():
        try:
            given = torch.tensor(values, dtype=torch.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"weights.{name}={values}: use nested lists of numbers ({error}).") from error
        if given.shape != parameters[name].shape:
            raise refuse(
                f"weights.{name}", values, f"that is {list(given.shape)}, but the model has {shapes}."
            )
        parameters[name].detach().copy_(given)
