"""What a fast engine is given: a group of networks as named arrays, and the programs that train one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch import Tensor

from population_trainer.capture import graphs
from population_trainer.capture.branches import Paths
from population_trainer.capture.graphs import Decomposer, Program
from population_trainer.capture.run_ahead import RunAhead
from population_trainer.core.data.sampler import NetworkData, Sampler
from population_trainer.core.errors import Unsupported
from population_trainer.core.grid.varying import Varying
from population_trainer.core.tensors import Tensors, strip_prefix

#: From a program's outputs and its inputs to the outputs that are wanted.
Selection = Callable[[Tensors, Tensors], Tensors]


@dataclass(frozen=True)
class Trace:
    """A program reads arrays and "step", and its outputs replace the arrays of the same names.

    | program | runs |
    | "update" and "update/..." | one of them at each step, as `update_paths` says |
    | "first_update" | in their place at step 0, if zeroed optimiser state would not give that update |
    | "judge" | at each multiple of `interval` |
    | "report" | when the other scores are wanted |
    """

    arrays: Mapping[str, Tensor]  # at the start, with the networks along the first axis
    recorded: Mapping[str, Program]  # with repeated samples merged, as in `arrays`, where that is exact
    unmerged: Mapping[str, Program]
    update_paths: Paths[Program]
    interval: int
    can_stop: bool  # whether a network may stop before the others
    carried: frozenset[str]  # the metrics' arrays that some score or weight depends on
    validation_has_state: bool
    step_counts: Tensors  # the optimiser's slots that only count updates, and so have no array
    lifted: tuple[Varying, ...]  # the swept numbers that are inputs
    run_ahead: RunAhead | None  # gives the schedulers' tables, window by window
    plateau: LRSchedulerConfig | None
    sampler: Sampler  # of the first network, as is its data
    first_data: NetworkData
    #: For a sweep's logs: programs that stop before the optimiser's step, and some networks' unmerged data.
    gradient_paths: Paths[Program] | None
    unmerged_data_of: Callable[[Tensor], Tensors]

    @property
    def networks(self) -> int:
        return len(self.arrays["progress/steps"])

    @property
    def is_merged(self) -> bool:
        return self.recorded["update"] is not self.unmerged["update"]

    @property
    def draws(self) -> bool:
        return draws_in(self.unmerged)

    def update_at(self, step: int) -> str:
        if step == 0 and "first_update" in self.recorded:
            return "first_update"
        variants = self.update_paths.between(step, step + 1)
        return graphs.updates_among(self.recorded)[0 if variants is None else int(variants)]

    def programs(self, decomposer: Decomposer) -> dict[str, Program]:
        """The recorded programs without writes, in the ops that `decomposer` leaves."""

        def state_after(name: str, new: Tensors, old: Tensors) -> Tensors:
            new = without_logs(new, self.carried)
            if self.can_stop and "update" in name:
                return {key: old[key].where(old["progress/stopped"], value) for key, value in new.items()}
            return new

        return {
            name: simplified(program, self.arrays, partial(state_after, name), decomposer)
            for name, program in self.recorded.items()
        }

    def logging_program(self, decomposer: Decomposer, name: str) -> Program | None:
        """Gives the tensors that an update logs for its own step, if there are any."""
        if not strip_prefix("logged", self.recorded[name].results):
            return None
        return simplified(
            self.recorded[name], self.arrays, lambda new, _: strip_prefix("logged", new), decomposer
        )


def first_inputs(arrays: Mapping[str, Tensor], step: int = 0) -> Tensors:
    """Copies of the first network's arrays."""
    return {name: values[0].clone() for name, values in arrays.items()} | {"step": torch.tensor(step)}


def draws_in(programs: Mapping[str, Program]) -> bool:
    return any("keys/draws" in program.inputs for program in programs.values())


def without_logs(outputs: Tensors, carried: frozenset[str]) -> Tensors:
    """Of the metrics, too, only those that are `carried` stay."""
    return {
        key: t for key, t in outputs.items() if key in carried or not key.startswith(("logged/", "metrics/"))
    }


def simplified(
    program: Program, arrays: Mapping[str, Tensor], select: Selection, decomposer: Decomposer = lambda _: None
) -> Program:
    try:
        return graphs.simplify(program, first_inputs(arrays), decomposer, select)
    except RuntimeError as error:
        raise Unsupported(f"the step's writes cannot be untangled: {error}".splitlines()[0]) from error
