"""A Boolean function typed as a formula, such as `a ^ (b & ~c)`."""

from torch import Tensor

from gatelab.tasks.formats.formula import read_formula
from gatelab.tasks.gates import GATES
from gatelab.tasks.task import Task

OPERATORS = {**GATES, "implies": lambda a, b: ~a | b}


class Expression(Task):
    def __init__(self, expression: str) -> None:
        self.program, names = read_formula(expression)
        super().__init__(" ".join(expression.split()), names, ["y"])

    def label(self, x: Tensor) -> Tensor:
        inputs = {name: x[:, n : n + 1] > 0 for n, name in enumerate(self.input_names)}
        stack = []
        for operation, name in self.program:
            if operation == "input":
                stack.append(inputs[name])
            elif operation in ("true", "false"):
                stack.append(x.new_full((), operation == "true") > 0)
            elif operation == "not":
                stack.append(~stack.pop())
            else:
                right, left = stack.pop(), stack.pop()
                stack.append(OPERATORS[operation](left, right))
        return stack.pop().to(x.dtype)
