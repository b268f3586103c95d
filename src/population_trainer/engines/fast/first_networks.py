"""What Lightning would log for the first network of each setting of a sweep, from a traced program.

A replay in Lightning would cost each of them milliseconds at every logged step. Instead their states are put
aside, and all those steps are worked out in one call.
"""

import itertools
from collections import defaultdict

import torch
from torch import Tensor

from population_trainer.capture import sharing
from population_trainer.capture.graphs import Program
from population_trainer.capture.trace import Trace
from population_trainer.core.fit import Fit
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors, picked
from population_trainer.core.torch_internals import silence_vmap_fallbacks
from population_trainer.engines.fast import vmap


class FirstNetworks:
    def __init__(self, trace: Trace, fit: Fit, networks: Tensor) -> None:
        self.trace, self.networks, self.data = trace, networks, trace.unmerged_data_of(networks)
        self.data = {
            name: t for name, t in self.data.items() if not (trace.feed and name in trace.feed.names)
        }
        logged = {turn.update: "measured" for turn in trace.turns}
        logged |= {"report": "validated"} if "report/1" not in trace.unmerged else {}
        self.programs = {name: trace.logs_of(trace.unmerged[name], kind) for name, kind in logged.items()}
        inputs = {name for program in self.programs.values() for name in program.inputs}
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
        steps_on: dict[str, list[int]] = defaultdict(list)
        for step in self.states:
            steps_on[self.trace.turn_at(step).update].append(step)
        for update, steps in steps_on.items():
            logged = self._logged(
                [p for name, p in self.programs.items() if name in (update, "report")], steps
            )
            steps = list(map(self.trace.schedule.updates_after, steps))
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
            return {name: value for result in results for name, value in result.items()}

        affordable = max(1, vmap.ONCE_VALUES[0] // max(1, *(program.values_made for program in programs)))
        at_steps = torch.vmap(at_step, (None, 0, 0), chunk_size=affordable)
        of_networks = torch.vmap(at_steps, (0, 0, None), chunk_size=max(1, affordable // len(steps)))
        silence_vmap_fallbacks()
        try:
            return of_networks(self.data, states, moments)
        except RuntimeError:  # an op that vmap lacks
            places = itertools.product(range(len(self.networks)), range(len(steps)))
            each = [at_step(picked(self.data, n), picked(states, (n, k)), moments[k]) for n, k in places]
            return {name: torch.stack([one[name] for one in each]).view(-1, len(steps)) for name in each[0]}
