"""Code that branches on the step is recorded once for each path that some step takes through it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from population_trainer.capture import graphs
from population_trainer.capture.graphs import Program
from population_trainer.core import torch_internals
from population_trainer.core.errors import Unsupported
from population_trainer.core.tensors import Tensors

MOST_PATHS = 8  # each is compiled
SEARCHED_STEPS = 2**22  # a path that is first taken later is found when it is reached
NO_PATH = 255
CONVERSIONS = {"__bool__": torch.bool, "__int__": torch.int64, "__index__": torch.int64}


class Branch(NamedTuple):
    value: Program  # of the step alone
    outcome: bool | int


class Branching(TorchFunctionMode):
    """Lets Python have a value that follows from the step alone, and notes that it was given."""

    def __init__(self, on_other_input: Callable[[str], None]) -> None:
        super().__init__()
        self.taken: list[Branch] = []
        self.on_other_input = on_other_input

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if func.__name__ in CONVERSIONS and args[0].numel() == 1:
            value = args[0].detach().reshape(()).to(CONVERSIONS[func.__name__])
            if program := graphs.program_for(value):
                others = {*program.inputs} - {"step", *program.constants}
                for name in others:
                    self.on_other_input(name)
                if not others:
                    with torch_internals.outside_dispatch_modes():
                        outcome = func(*args)
                    self.taken += [Branch(program, outcome)] if "step" in program.inputs else []
                    return outcome
        return func(*args, **kwargs or {})


def _is_taken(branches: list[Branch], step: Tensor) -> Tensor:
    is_taken = torch.ones_like(step, dtype=torch.bool)
    for value, outcome in branches:
        is_taken = is_taken & (value({"step": step})["value"] == outcome)
    return is_taken


class Paths[Result]:
    """`record` runs the code at a step, and gives its result with the branches that it took."""

    def __init__(self, record: Callable[[int], tuple[Result, list[Branch]]], last: int) -> None:
        self.results: list[Result] = []
        self.branches: list[list[Branch]] = []
        self.searched = torch.full((min(last, SEARCHED_STEPS) + 1,), NO_PATH, dtype=torch.uint8)
        step = 0
        while len(self.results) < MOST_PATHS:
            result, branches = record(step)
            self.results.append(result)
            self.branches.append(branches)
            if not branches:
                return
            left = (self.searched == NO_PATH).nonzero().flatten()
            self.searched[left] = self._places(left)
            if not len(left := left[self.searched[left] == NO_PATH]):
                return
            step = int(left[0])
        raise Unsupported(
            f"the step's number decides between more than {MOST_PATHS} paths; compute with it, and keep it "
            "out of int(), range() and lists"
        )

    def _places(self, steps: Tensor) -> Tensor:
        places = torch.full_like(steps, NO_PATH, dtype=torch.uint8)
        for place, branches in enumerate(self.branches):
            places[torch.vmap(lambda step, taken=branches: _is_taken(taken, step))(steps)] = place
        return places

    def between(self, start: int, stop: int) -> Tensor | None:
        """Each step's place among the paths, or None where there is nothing to choose."""
        if not self.branches[0]:
            return None
        is_searched = stop <= len(self.searched)
        places = self.searched[start:stop] if is_searched else self._places(torch.arange(start, stop))
        if not is_searched and (places == NO_PATH).any():
            raise Unsupported(f"the step takes a new path after update {start:,}")
        return places if len(self.results) > 1 else None

    def as_one(self: "Paths[Program]", inputs: Tensors) -> Program:
        """A program that runs all the paths, and keeps the results of the one that the step takes."""
        if len(self.results) == 1:
            return self.results[0]
        if any({*program.outputs} != {*self.results[0].outputs} for program in self.results):
            raise Unsupported("what validation logs depends on the step; log the same names each time")

        def run() -> Tensors:
            results = self.results[0](inputs)
            for program, branches in zip(self.results[1:], self.branches[1:], strict=True):
                is_taken = _is_taken(branches, inputs["step"])
                results = {name: t.where(is_taken, results[name]) for name, t in program(inputs).items()}
            return results

        return graphs.record(run, inputs)
