"""What Lightning would log for the first network of each setting of a sweep, from a traced program.

A replay in Lightning would cost each of them milliseconds at every logged step. Instead their states are put
aside, and all those steps are worked out in one call.
"""

import itertools
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from population_trainer.capture import sharing
from population_trainer.capture.graphs import Program
from population_trainer.capture.trace import Trace
from population_trainer.core.fit import Fit
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors, picked, strip_prefix
from population_trainer.core.torch_internals import silence_vmap_fallbacks
from population_trainer.engines.fast import vmap

aten = torch.ops.aten


def _with_clones(program: Program) -> Program:
    """Autograd stores a gradient by copying it into an empty tensor, which vmap can only do in a loop."""
    program = program.to(sharing.CPU)  # a copy
    copies: Any = program.graph.find_nodes(op="call_function", target=aten.copy_.default)
    for node in copies:
        empty, source = node.args[:2]
        stored, given = node.meta["value"], source.meta["value"]
        is_alike = stored.is_contiguous() and (stored.shape, stored.dtype) == (given.shape, given.dtype)
        if empty.target is aten.new_empty_strided.default and len(empty.users) == 1 and is_alike:
            node.target, node.args = aten.clone.default, (source,)
            node.kwargs = {"memory_format": torch.contiguous_format}
    return program


class FirstNetworks:
    def __init__(self, trace: Trace, fit: Fit, networks: Tensor) -> None:
        assert trace.gradient_paths is not None
        self.networks = networks
        self.paths, self.data = trace.gradient_paths, trace.unmerged_data_of(networks)
        self.updates, self.report = list(map(_with_clones, self.paths.results)), trace.unmerged["report"]
        inputs = {name for program in (*self.updates, self.report) for name in program.inputs}
        self.needed = tuple(inputs & (trace.arrays.keys() - self.data.keys()))
        self.changing = tuple(name for name in self.needed if not name.startswith(sharing.READ_ONLY))
        self.size = sum(trace.arrays[name][0].numel() for name in self.needed) * len(networks)  # of a state
        self.states: dict[int, Tensors] = {}
        self.interval = fit.recording_interval or fit.logging_interval()

    def note(self, step: int, given: Tensors, changing: Tensors) -> None:
        """`given` has the arrays of all the networks, and `changing` those of these alone."""
        fixed = {name: given[name] for name in self.needed if name not in changing}
        self.states[step] = picked(fixed, self.networks) | sharing.moved(changing, sharing.CPU)

    @property
    def is_full(self) -> bool:
        return self.size * len(self.states) > vmap.BLOCK_VALUES

    def store(self, population: Population) -> None:
        steps_on: dict[int, list[int]] = defaultdict(list)
        for step in self.states:
            place = self.paths.between(step, step + 1)
            steps_on[0 if place is None else int(place)].append(step)
        for path, steps in steps_on.items():
            logged = self._logged([self.updates[path], self.report], steps)
            values = torch.stack([t.double() for t in logged.values()], -1).tolist() if logged else []
            for network, rows in zip(self.networks.tolist(), values, strict=False):
                reached = int(population.progress["steps"][network])
                new = {s: dict(zip(logged, row, strict=True)) for s, row in zip(steps, rows, strict=True)}
                known = population.logs.get(network, {}) | {s: new[s] for s in steps if s <= reached}
                population.logs[network] = dict(sorted(known.items()))
        self.states = {}

    def _logged(self, programs: list[Program], steps: list[int]) -> Tensors:
        """Each value as [networks, steps]."""
        states = {name: torch.stack([self.states[step][name] for step in steps], 1) for name in self.needed}
        moments = torch.tensor(steps)

        def at_step(data: Tensors, state: Tensors, step: Tensor) -> Tensors:
            results = [program.run_once(data | state | {"step": step}) for program in programs]
            return {
                name: value for result in results for name, value in strip_prefix("logged", result).items()
            }

        affordable = max(1, vmap.ONCE_VALUES[0] // max(1, *(program.values_made for program in programs)))
        at_steps = torch.vmap(torch.func.functionalize(at_step), (None, 0, 0), chunk_size=affordable)
        of_networks = torch.vmap(at_steps, (0, 0, None), chunk_size=max(1, affordable // len(steps)))
        silence_vmap_fallbacks()
        try:
            return of_networks(self.data, states, moments)
        except RuntimeError:  # an op that vmap lacks
            places = itertools.product(range(len(self.networks)), range(len(steps)))
            each = [at_step(picked(self.data, n), picked(states, (n, k)), moments[k]) for n, k in places]
            return {name: torch.stack([one[name] for one in each]).view(-1, len(steps)) for name in each[0]}
