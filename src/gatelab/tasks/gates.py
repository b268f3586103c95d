"""The two-input logic gates."""

from torch import Tensor

from gatelab.tasks.task import Task
from population_trainer.core.errors import one_of

GATES = {
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
}


class Gate(Task):
    def __init__(self, gate: str = "xor") -> None:
        self.gate = one_of("data.gate", gate, GATES)
        super().__init__(gate.upper(), ["a", "b"], [gate])

    def label(self, x: Tensor) -> Tensor:
        return GATES[self.gate](x[:, :1] > 0, x[:, 1:] > 0).to(x.dtype)
