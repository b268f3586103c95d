"""Refuses values that a library would misread or trip over, judged by the signature that they go to."""

import inspect
import math
from functools import reduce
from typing import Any

import torch
from lightning import Trainer

from population_trainer.core.errors import LARGEST_FLOAT, flag, number, refuse, whole_number
from population_trainer.experiment.configs import targets

#: Optimisers multiply their numbers, and Adam divides its rate by 1 - beta, so this stays short of 3e38.
LARGEST_FOR_OPTIMIZER = 1e30
FLAG_TYPES = bool, bool | None, "bool", "bool | None"


def check_values(config: dict[str, Any]) -> None:
    _check_arguments("trainer", config["trainer"], Trainer)
    for key, name in targets.targets_in(config).items():
        *path, _ = key.split(".")
        if isinstance(target := targets.imported(key, name), type):
            _check_arguments(".".join(path), reduce(_child, path, config), target)


def _child(node: Any, name: str) -> Any:
    return node[int(name) if isinstance(node, list) else name]


def _check_arguments(section: str, values: dict[str, Any], target: type) -> None:
    try:
        parameters = inspect.signature(target).parameters
    except ValueError:  # a built-in type, which is refused for its kind when it is built
        return
    for name, value in values.items():
        if (parameter := parameters.get(name)) is None or value == parameter.default:
            continue
        key = f"{section}.{name}"
        if _is_flag(parameter) and isinstance(value, str):  # such as "no", which Python counts as true
            flag(key, value)
        # Other classes check their own arguments, and may take more than their defaults suggest.
        if target.__module__.startswith("torch.optim"):
            _check_optimizer_argument(
                key, value, parameter, is_plain_rate=(target, name) == (torch.optim.SGD, "lr")
            )
        elif target.__module__.startswith("lightning."):
            _check_lightning_argument(key, value, parameter)
        elif section == "optimizer" and isinstance(value, float) and math.isnan(value):
            raise refuse(key, value, "use a number.")


def _is_flag(parameter: inspect.Parameter) -> bool:
    is_untyped = parameter.annotation is parameter.empty
    return isinstance(parameter.default, bool) if is_untyped else parameter.annotation in FLAG_TYPES


def _check_lightning_argument(key: str, value: Any, parameter: inspect.Parameter) -> None:
    if parameter.annotation in (str, str | None) and isinstance(value, int | float):
        raise refuse(key, value, "use a word, or put the value in quotes.")
    if key == "trainer.accumulate_grad_batches":
        whole_number(key, value, 1)


def _check_optimizer_argument(
    key: str, value: Any, parameter: inspect.Parameter, is_plain_rate: bool
) -> None:
    default = parameter.default
    if is_plain_rate:
        number(key, value, 0, LARGEST_FLOAT)
    elif _is_flag(parameter):
        unusable = ["differentiable"] if torch.cuda.is_available() else ["differentiable", "capturable"]
        if flag(key, value) and parameter.name in unusable:
            raise refuse(key, value, "PyTorch cannot train with it here; leave it false.")
    elif isinstance(default, int | float):
        optimizer_number(key, value, -LARGEST_FOR_OPTIMIZER if default < 0 else 0)
    elif isinstance(default, tuple):
        if not isinstance(value, list) or len(value) != len(default):
            example = ",".join(map(str, default)).replace("None", "null")
            raise refuse(key, value, f"use a list of {len(default)} numbers, such as [{example}].")
        for item, usual in zip(value, default, strict=True):
            if item != usual:
                optimizer_number(key, item)


def optimizer_number(key: str, value: Any, low: float = 0) -> float:
    """The optimiser checks its own ranges, but lets NaN, text and numbers past float32 through."""
    return number(key, value, low, LARGEST_FOR_OPTIMIZER)
