"""Each network's data as named arrays. Networks whose data modules differ share a trace if it fits both."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from population_trainer.capture import graphs, guards
from population_trainer.core import torch_internals
from population_trainer.core.data.sampler import NetworkData, Sampler
from population_trainer.core.data.source import DataSource
from population_trainer.core.grid import varying
from population_trainer.core.grid.settings import GroupSettings
from population_trainer.core.tensors import Tensors, for_each_network, picked

Samplers = list[tuple[Tensor, Sampler]]  # each with the networks that it serves


def _name_of(path: tuple) -> str:
    steps = [str(step).strip(".[']") for step in path]
    return "/".join(["data" if steps[0] == "parts" else "keys", *steps[1:]])


def flattened(draw: NetworkData) -> Tensors:
    """By names such as "data/train/x" and "keys/order"."""
    return {_name_of(path): value for path, value in torch_internals.tree_flatten_with_path(draw)[0]}


def replaced(draw: NetworkData, arrays: Tensors) -> NetworkData:
    leaves, structure = torch_internals.tree_flatten_with_path(draw)
    return structure.unflatten([arrays.get(_name_of(path), value) for path, value in leaves])


def samplers_of(data_source: DataSource, group_settings: GroupSettings) -> Samplers:
    """Splits the group unless all of them turn their draws into batches alike. The first is left chosen."""
    samplers: Samplers = []
    hooked = torch.zeros_like(group_settings.which)  # a recording has the hooks of only one data module
    for members in reversed(data_source.groups_in(group_settings.settings)):
        data_source.choose(picked(group_settings.settings, int(members[0])))
        samplers.insert(0, (members, data_source.sampler))
        hooked[members] = len(samplers) * guards.has_batch_hooks(data_source.data)
    if len(samplers) > 1:
        kinds: dict[Hashable, int] = {}
        sides = torch.zeros_like(group_settings.which)
        for members, sampler in samplers:
            first, merged = picked(group_settings.settings, int(members[0])), sampler.merged()
            kind = _outline(sampler, first), merged and _outline(merged, first), int(hooked[members[0]])
            sides[members] = kinds.setdefault(kind, len(kinds))
        if len(kinds) > 1:
            raise varying.Split(sides.tolist())
    return samplers


def _outline(sampler: Sampler, settings: Tensors) -> Hashable:
    """All that a trace takes from a sampler, apart from the values in its draws."""
    if sampler.used_in_batch is not None:
        return id(sampler)
    draw, step = torch_internals.tree_map(torch.clone, sampler.draw(settings)), torch.tensor(0)
    structures = []

    def batches() -> Tensors:
        kinds: list[Any] = [
            sampler.batch(draw, step, is_short) for is_short in {False, sampler.has_short_batch}
        ]
        sizes = enumerate(sampler.validation_sizes)
        validation = [sampler.validation_batch(draw, loader, k) for loader, n in sizes for k in {0, n - 1}]
        leaves, structure = torch_internals.tree_flatten_with_path([kinds, validation])
        structures.append(str(structure))
        return {str(place): value for place, (_, value) in enumerate(leaves)}

    try:
        program = graphs.record(batches, flattened(draw) | {"step": step})
    except Exception:  # then it is traced on its own, which gives the reason
        return id(sampler)
    shapes = [(name, t.shape, t.dtype) for name, t in flattened(draw).items()]
    return program.text, *structures, *shapes, sampler.is_split, sampler.validation_sizes


def drawn(samplers: Samplers, settings: Tensors) -> Tensors:
    """What all networks have in common is expanded, not copied."""

    def of_one(members: Tensor, sampler: Sampler) -> Tensors:
        return for_each_network(
            lambda row: flattened(sampler.draw(row)), picked(settings, members), "data cells"
        )

    pieces = [of_one(*pair) for pair in samplers]
    if len(pieces) == 1:
        return pieces[0]
    order, arrays = torch.cat([members for members, _ in samplers]).argsort(), {}
    for name, first in pieces[0].items():
        parts = [piece[name] for piece in pieces]
        is_shared = all((t.stride(0) == 0 or len(t) == 1) and t[0].equal(first[0]) for t in parts)
        arrays[name] = first[0].expand(len(order), *first.shape[1:]) if is_shared else torch.cat(parts)[order]
    return arrays
