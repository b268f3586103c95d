"""A population's arrays, moved and divided without making a copy of shared data for each network."""

import torch
from torch import Tensor

from population_trainer.core.tensors import Tensors

#: No program writes to arrays whose names start so.
READ_ONLY = "data/", "keys/", "numbers/", "rates"
CPU = torch.device("cpu")


def is_shared(name: str, values: Tensor) -> bool:
    return name.startswith(READ_ONLY) and (values.stride(0) == 0 or len(values) == 1)


def count_of(arrays: Tensors) -> int:
    return len(next(iter(arrays.values())))


def rows_of(arrays: Tensors, networks: Tensor) -> Tensors:
    """A copy of some networks' arrays, in which what they share is still a view."""
    return {
        name: values[:1].expand(len(networks), *values.shape[1:])
        if is_shared(name, values)
        else values[networks]
        for name, values in arrays.items()
    }


def moved(arrays: Tensors, device: torch.device) -> Tensors:
    return {
        name: values[:1].to(device).expand_as(values) if is_shared(name, values) else values.to(device)
        for name, values in arrays.items()
    }


def wait_for(device: torch.device) -> None:
    """A GPU works behind the host's back, so a time measured without this would mean nothing."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
