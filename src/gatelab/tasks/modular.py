"""Arithmetic modulo p, where each of the two operands is one of p categories."""

import numpy as np

from gatelab.tasks.table import Table, input_names_of, one_hot
from gatelab.tasks.task import TableTask
from population_trainer.core.errors import one_of, whole_number

MAX_MODULUS = 256
OPERATIONS = {"add": ("+", np.add), "subtract": ("-", np.subtract), "multiply": ("*", np.multiply)}


class Modular(TableTask):
    solved_accuracy = 0.95

    def __init__(self, p: int = 23, operation: str = "add") -> None:
        sign, operate = OPERATIONS[one_of("data.operation", operation, OPERATIONS)]
        a, b = np.divmod(np.arange(whole_number("data.p", p, 2, MAX_MODULUS) ** 2), p)
        features = {operand: [str(value) for value in range(p)] for operand in "ab"}
        inputs = np.hstack([one_hot(a, p), one_hot(b, p)])
        outputs = (operate(a, b) % p)[:, None].astype(np.float32)
        table = Table(inputs, outputs, input_names_of(features), ["result"], classes=p, features=features)
        super().__init__(f"(a {sign} b) mod {p}", table)
