"""Notes each `if` on a number that is the same for all networks, so that it can be worked out ahead."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from population_trainer.capture import graphs
from population_trainer.capture.graphs import Program
from population_trainer.core import torch_internals
from population_trainer.core.tensors import Tensors

CONVERSIONS = {
    "__bool__": torch.bool,
    "__int__": torch.int64,
    "__index__": torch.int64,
    "__float__": torch.float64,
}


class Branch(NamedTuple):
    value: Program
    outcome: float

    @property
    def inputs(self) -> set[str]:
        return {*self.value.inputs} - {*self.value.constants}


class Branching(TorchFunctionMode):
    """Lets Python have a value whose inputs are all known ahead, and notes that it was given."""

    def __init__(self, is_known_ahead: Callable[[str], bool]) -> None:
        super().__init__()
        self.taken: dict[Any, Branch] = {}  # each only once
        self.is_known_ahead = is_known_ahead

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if func.__name__ in CONVERSIONS and args[0].numel() == 1:
            program = graphs.program_for(args[0].detach().reshape(()).to(CONVERSIONS[func.__name__]))
            if program and all([*map(self.is_known_ahead, inputs := Branch(program, 0).inputs)]):
                with torch_internals.outside_dispatch_modes():
                    outcome = func(*args)
                    self.taken |= {program.text: Branch(program, outcome)} if inputs else {}
                return outcome
        return func(*args, **kwargs or {})


def are_taken(branches: list[Branch], values: Tensors) -> Tensor:
    result = torch.ones_like(values["step"], dtype=torch.bool)
    for value, outcome in branches:
        result = result & (value.run_once(values)["value"] == outcome)
    return result
