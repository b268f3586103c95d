"""What a fast engine is given: a group of networks as named arrays, and the programs that train one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import torch
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch import Tensor

from population_trainer.capture import graphs
from population_trainer.capture.data_arrays import flattened
from population_trainer.capture.feeding import Feed
from population_trainer.capture.graphs import Decomposer, Program
from population_trainer.capture.journals import Item
from population_trainer.capture.run_ahead import RunAhead
from population_trainer.capture.schedule import LONGEST_WINDOW, Schedule
from population_trainer.capture.sharing import READ_ONLY
from population_trainer.core.building.factory import splitting_on_errors
from population_trainer.core.data.sampler import NetworkData, Sampler
from population_trainer.core.errors import Unsupported, stepping_down_on_errors
from population_trainer.core.grid.varying import Varying
from population_trainer.core.state.saving import Changes
from population_trainer.core.tensors import Tensors, strip_prefix

#: From a program's outputs and its inputs to the outputs that are wanted.
Selection = Callable[[Tensors, Tensors], Tensors]
#: Outputs that are only for the logs, and replace no array.
LOGS = "logged/", "measured/", "validated/"


class Call(NamedTuple):
    program: str
    batches: range | None = None  # of a validation, if it runs once for each


class Turn(NamedTuple):
    """What runs for one path of the schedule."""

    update: str
    after: tuple[Call, ...]  # its validation, if it has one, and then the end of the epoch
    items: tuple[Item, ...]  # that it appends to lists
    start: Tensors  # a step and counters at which the path is taken
    structures: tuple[int, int]  # before and after
    gradients: tuple[str, ...]  # the parameters that have one as it starts


@dataclass(frozen=True)
class Trace:
    """A program reads arrays and "step", the turns so far. Its outputs replace the arrays of their names.

    | program | runs |
    | "start" and "end" | before the first turn and after the last, if hooks change anything there |
    | "update" and "update/..." | one of them in each turn, as `variants` says |
    | "after/..." | after the update, in a turn that validates |
    | "judge" | after each `interval` turns |
    | "report" and "report/..." | when the other scores are wanted |
    """

    arrays: Mapping[str, Tensor]  # at the start, with the networks along the first axis
    recorded: Mapping[str, Program]  # with repeated samples merged, as in `arrays`, where that is exact
    unmerged: Mapping[str, Program]
    schedule: Schedule
    turns: tuple[Turn, ...]
    report: tuple[Call, ...]
    epoch_scores: tuple[str, ...]  # the arrays of what training logs for its epochs
    interval: int
    can_stop: bool  # whether a network may stop before the others
    validates_in_turn: bool
    #: Whether a network is more than eager can take over: its weights, its metrics and one optimiser's slots.
    has_own_state: bool
    attributes: Mapping[int, Changes]  # for each structure, how the module differs from a new one
    last_structure: int | None  # if hooks end the fit
    step_counts: (
        Tensors  # what a turn adds to each of the optimisers' slots that only count, and have no array
    )
    lifted: tuple[Varying, ...]  # the swept numbers that are inputs
    run_ahead: RunAhead | None  # gives the schedulers' tables, window by window
    feed: Feed | None  # gives the tables of batches, in the same way
    plateau: LRSchedulerConfig | None
    reads_data: bool  # whether a hook asks the Trainer for it
    steps_schedulers: bool  # whether the programs do
    sampler: Sampler  # of the first network, as is its data
    first_data: NetworkData
    unmerged_data_of: Callable[[Tensor], Tensors]  # some networks', for a sweep's logs

    @property
    def networks(self) -> int:
        return len(self.arrays["progress/steps"])

    @property
    def is_merged(self) -> bool:
        return self.recorded["update"] is not self.unmerged["update"]

    @property
    def draws(self) -> bool:
        return draws_in(self.unmerged)

    @property
    def windows(self) -> list[int]:
        return [host.window for host in (self.run_ahead, self.feed) if host]

    def tables_at(self, step: int, is_first: bool = False) -> Tensors:
        """What the host has to write before this turn."""
        tables: Tensors = {}
        if self.run_ahead and (is_first or step % self.run_ahead.window == 0):
            with splitting_on_errors(self.run_ahead.group_settings), stepping_down_on_errors("the scheduler"):
                tables |= self.run_ahead.tables_at(step)
        if self.feed and (is_first or step % self.feed.window == 0):
            with stepping_down_on_errors("the training loader"):
                tables |= self.feed.tables_at(step)
        return tables

    def turn_at(self, step: int) -> Turn:
        return self.turns[int(self.schedule.places(step, step + 1))]

    def structure_at(self, step: int) -> int:
        return self.turn_at(step - 1).structures[1] if step else self.turns[0].structures[0]

    @cached_property
    def _variant_of(self) -> Tensor:
        updates = graphs.updates_among(self.recorded)
        return torch.tensor([updates.index(turn.update) for turn in self.turns], dtype=torch.uint8)

    def variants(self, start: int, stop: int) -> Tensor | None:
        """Each turn's place among the updates, or None where there is nothing to choose."""
        if not self._variant_of.any():
            self.schedule.places(stop - 1, stop)  # it refuses a path that was not recorded
            return None
        return self._variant_of[self.schedule.places(start, stop).long()]

    def first_where(self, is_wanted: Callable[[Turn], bool], start: int, stop: int) -> int:
        """The first such turn from `start` on, or else `stop`."""
        wanted = torch.tensor([is_wanted(turn) for turn in self.turns])
        is_over = self.schedule.is_steady and not wanted[self.schedule.taken[-1]]
        searched = min(stop, len(self.schedule.taken)) if is_over else stop
        for first in range(start, searched if wanted.any() else start, LONGEST_WINDOW):
            places = self.schedule.places(first, min(searched, first + LONGEST_WINDOW))
            if len(found := wanted[places.long()].nonzero()):
                return first + int(found[0])
        return stop

    def programs(self, decomposer: Decomposer) -> dict[str, Program]:
        """The recorded programs without writes, in the ops that `decomposer` leaves."""

        def state_after(name: str, new: Tensors, old: Tensors) -> Tensors:
            new = without_logs(new)
            if self.can_stop and name.startswith(("update", "after")):
                return {key: old[key].where(old["progress/stopped"], value) for key, value in new.items()}
            return new

        inputs = first_inputs(self.arrays)
        return {
            name: simplified(program, inputs, partial(state_after, name), decomposer)
            for name, program in self.recorded.items()
        }

    def logs_of(self, program: Program, kind: str, decomposer: Decomposer = lambda _: None) -> Program:
        """A program that gives only one kind of its logs. It is on the unmerged samples if that one is."""
        own = flattened(self.first_data) if any(program is other for other in self.unmerged.values()) else {}
        inputs = first_inputs(self.arrays) | {name: t.contiguous().detach() for name, t in own.items()}
        return simplified(program, inputs, lambda new, _: strip_prefix(kind, new), decomposer)


def first_inputs(arrays: Mapping[str, Tensor]) -> Tensors:
    """The first network's arrays. Those that a program may write to are copies."""
    own = {
        name: t[0].contiguous() if name.startswith(READ_ONLY) else t[0].clone() for name, t in arrays.items()
    }
    return own | {"step": torch.tensor(0)}


def draws_in(programs: Mapping[str, Program]) -> bool:
    return any("keys/draws" in program.inputs for program in programs.values())


def without_logs(outputs: Tensors) -> Tensors:
    return {key: t for key, t in outputs.items() if not key.startswith(LOGS)}


def simplified(
    program: Program, inputs: Tensors, select: Selection, decomposer: Decomposer = lambda _: None
) -> Program:
    try:
        return graphs.simplify(program, inputs, decomposer, select)
    except RuntimeError as error:
        raise Unsupported(f"the step's writes cannot be untangled: {error}".splitlines()[0]) from error
