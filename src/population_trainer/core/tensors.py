"""Dictionaries of named tensors, which is how networks, their state and their data are passed around."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from population_trainer.core.errors import InputError

MAX_NETWORKS = 2_000_000
MAX_VALUES = 200_000_000  # networks times parameters, and networks times data cells
#: The methods by which a tensor's values leave PyTorch whole.
ESCAPES = {
    "tolist",
    "numpy",
    "__array__",
    "__dlpack__",
    "data_ptr",
    "__repr__",
    "__format__",
    "__reduce_ex__",
}

Tensors = dict[str, Tensor]


def add_prefix(prefix: str, tensors: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in tensors.items()}


def strip_prefix(prefix: str, tensors: dict[str, Any]) -> dict[str, Any]:
    start = f"{prefix}/"
    return {name.removeprefix(start): value for name, value in tensors.items() if name.startswith(start)}


@dataclass
class Ragged:
    """Stands for the `Tensors` of networks that differ in shape. Those of one shape can be `picked`."""

    which: Tensor  # each network's stack
    stacks: list[Tensors]

    def rows_of(self, networks: Tensor) -> Tensor:
        """Their places in the stack that they all lie in."""
        return ((self.which == self.which[networks].max()).cumsum(0) - 1)[networks]

    def of(self, networks: Tensor) -> Any:
        kept, which = self.which[networks].unique(return_inverse=True)
        if len(kept) == 1:
            return picked(self.stacks[int(kept)], self.rows_of(networks))
        return Ragged(which, [self.of(networks[which == k]) for k in range(len(kept))])

    def _refuse(self, *_: Any) -> NoReturn:
        raise InputError(
            "These networks have different shapes, so their weights cannot be stacked; "
            "choose those of one shape, as with population.where(width=8)."
        )

    __getitem__ = __iter__ = keys = values = items = _refuse


def picked(tensors: Tensors | Ragged, networks: Any) -> Tensors:
    if isinstance(tensors, Ragged):
        return tensors.of(torch.arange(len(tensors.which))[networks])
    return {name: values[networks] for name, values in tensors.items()}


def stacks_of(tensors: Tensors | Ragged) -> list[Tensors]:
    """One for each shape of network."""
    return tensors.stacks if isinstance(tensors, Ragged) else [tensors]


def shapes_of(stack: Tensors) -> frozenset:
    return frozenset((name, values.shape[1:], values.dtype) for name, values in stack.items())


def weights_of(module: nn.Module) -> Tensors:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def set_weights(module: nn.Module, weights: Tensors) -> None:
    targets = weights_of(module)
    if {name: t.shape for name, t in targets.items()} != {name: t.shape for name, t in weights.items()}:
        raise InputError(
            f"The saved weights ({', '.join(weights)}) do not fit the model as its code now builds it; "
            "go back to the code that made the checkpoint."
        )
    for name, target in targets.items():
        target.detach().copy_(weights[name])


def for_each_network(function: Callable[[Tensors], Tensors], settings: Tensors, what: str) -> Tensors:
    """`function` of each network's settings, stacked. A result that all share is expanded, not copied."""
    count = len(settings["seed"])
    pair = torch.vmap(function)(picked(settings, [0, 0]))
    differing = [name for name, values in pair.items() if values.stride(0) != 0]
    size = sum(pair[name][0].numel() for name in differing)
    check_size(count, size, what)
    results = {name: values[0].expand(count, *values.shape[1:]) for name, values in pair.items()}

    def own(row: Tensors) -> Tensors:
        return {name: value for name, value in function(row).items() if name in differing}

    if differing and count > 1:
        chunk_size = max(1, min(50_000, 1_000_000 // size))  # keeps the temporaries small
        results |= torch.vmap(own, chunk_size=chunk_size)(settings)
    return results


def check_size(networks: int, each: int, what: str) -> None:
    if networks > MAX_NETWORKS or networks * each > MAX_VALUES:
        raise InputError(
            f"replicas: {networks:,} networks of {each:,} {what} are over the limits of {MAX_NETWORKS:,} "
            f"networks and {MAX_VALUES:,} values; train at most "
            f"{min(MAX_NETWORKS, MAX_VALUES // max(each, 1)):,} at a time."
        )
