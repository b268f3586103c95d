"""What tells the networks of a population apart: a seed, and a value for each key of a grid."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from population_trainer.core.errors import refuse, whole_number
from population_trainer.core.grid import varying
from population_trainer.core.randomness import MAX_SEED
from population_trainer.core.tensors import MAX_NETWORKS, Tensors, check_size, picked

#: For each key whose values are not all numbers of one type, the values. Its tensor then holds positions.
Choices = dict[str, list[Any]]


def seeds_of(seed: int | Sequence[int], replicas: int) -> Tensor:
    whole_number("replicas", replicas, 1, MAX_NETWORKS)
    listed = seed if isinstance(seed, Sequence) and not isinstance(seed, str) else [seed]
    firsts = sorted(whole_number("seed", first, 0, MAX_SEED + 1 - replicas) for first in listed)
    check_size(len(firsts) * replicas, 1, "value")
    seeds = (torch.tensor(firsts, dtype=torch.int64)[:, None] + torch.arange(replicas)).flatten()
    if not len(seeds) or (seeds.diff() <= 0).any():
        raise refuse("seed", seed, f"give one seed, or a list of seeds that are at least {replicas} apart.")
    return seeds


def combined(
    seeds: Tensor, grid: Mapping[str, Sequence[Any]], drawn: Collection[str] = ()
) -> tuple[Tensors, Choices]:
    """Every combination, in which the seed changes fastest. The `drawn` keys change together."""
    axes: dict[str | None, Tensors] = {}
    choices = {}
    for key, given in grid.items():
        is_list = isinstance(given, Sequence | np.ndarray | Tensor) and not isinstance(given, str)
        values = [v.item() if isinstance(v, np.generic | Tensor) else v for v in given] if is_list else []
        has_repeats = key not in drawn and len(set(map(repr, values))) < len(values)
        if key == "seed" or not values or has_repeats:
            raise refuse(f"grid.{key}", given, "give a list of different values, for a key other than seed.")
        axis, kinds = axes.setdefault(None if key in drawn else key, {}), set(map(type, values))
        if kinds <= {int, float}:
            axis[key] = torch.tensor(values, dtype=torch.float64 if float in kinds else torch.int64)
        else:
            axis[key], choices[key] = torch.arange(len(values)), values
    axes["seed"] = {"seed": seeds}
    lengths = [len(next(iter(axis.values()))) for axis in axes.values()]
    check_size(math.prod(lengths), 1, "value")
    places = torch.meshgrid(list(map(torch.arange, lengths)), indexing="ij")
    columns: Tensors = {}
    for axis, place in zip(axes.values(), places, strict=True):
        columns |= picked(axis, place.flatten())
    return {"seed": columns.pop("seed")} | columns, choices


def values_of(key: str, column: Tensor, choices: Choices) -> list[Any]:
    return [choices[key][k] for k in column.tolist()] if key in choices else column.tolist()


def settings_of(settings: Tensors, choices: Choices, network: int) -> dict[str, Any]:
    return {
        key: values_of(key, column[network : network + 1], choices)[0] for key, column in settings.items()
    }


class GroupSettings:
    """The settings of a group of networks as one value for each key, which is `Varying` where they differ.

    The keys that are `unread` by the module need not agree, so they keep the first network's value.
    """

    def __init__(
        self, settings: Tensors, choices: Choices, keys: Sequence[str], unread: Collection[str] = ()
    ) -> None:
        self.settings, self.choices, self.keys, self.unread = settings, choices, keys, unread
        self.which = torch.zeros_like(settings["seed"])  # each network's place in a `Varying`
        for key in keys:
            distinct, places = settings[key].unique(return_inverse=True)
            self.which = (self.which * len(distinct) + places).unique(return_inverse=True)[1]
        # The first network must have the first place, since it is the one that is traced.
        firsts = torch.from_numpy(np.unique(self.which, return_index=True)[1]) if keys else self.which[:1]
        self.firsts, order = firsts.sort()
        self.which = order.argsort()[self.which]

    def __len__(self) -> int:
        return len(self.firsts)

    def values(self) -> dict[str, Any]:
        return settings_of(self.settings, self.choices, 0) | {
            key: varying.of(values_of(key, self.settings[key][self.firsts], self.choices))
            for key in self.keys
            if key not in self.unread
        }

    def for_each_network(self, value: Any) -> Tensor:
        values = varying.as_tensor(value, len(self))
        return values[self.which] if varying.is_varying(value) else values[0].expand(len(self.which))

    def sides_of(self, split: varying.Split) -> list[Tensor]:
        """The places of the networks that may stay together."""
        numbers = {side: number for number, side in enumerate(dict.fromkeys(split.sides))}
        sides = torch.tensor([numbers[side] for side in split.sides])
        return groups_of(sides if len(sides) == len(self.which) else sides[self.which])

    def by_one_key(self) -> varying.Split:
        """For code that fails on a `Varying`, without saying which."""
        columns = (self.settings[key][self.firsts] for key in self.keys)
        return varying.Split(
            min((c for c in columns if len(c.unique()) > 1), key=lambda c: len(c.unique())).tolist()
        )


def labels_of(settings: Tensors, keys: Sequence[str]) -> Tensor:
    """A number for each network, which it shares with those that have the same values of `keys`."""
    return GroupSettings(settings, {}, keys).which


def groups_of(labels: Tensor) -> list[Tensor]:
    """The places of equal labels, in the order of their first places."""
    groups = labels.argsort(stable=True).split(labels.unique(return_counts=True)[1].tolist())
    return sorted(groups, key=lambda places: int(places[0]))
