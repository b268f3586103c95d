"""What every task gives the data module: names, labels and, if it is small enough, its whole table."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gatelab.tasks.table import Table

if TYPE_CHECKING:
    from torch import Tensor

MAX_LISTED_BITS = 20
MAX_BITS = 1024
SAMPLE_SOLVED_ACCURACY = 0.9


def all_inputs(bits: int) -> np.ndarray:
    """Every row of `bits` inputs in counting order, so the first input is the most significant."""
    rows = np.arange(2**bits, dtype=">u4").view(np.uint8).reshape(-1, 4)
    return np.unpackbits(rows, axis=1)[:, 32 - bits :].astype(np.float32)


class Task:
    """A function to learn. A subclass names its columns and defines `label`, or sets `table` itself."""

    #: How many values an output can take; None if outputs are continuous.
    classes: int | None = 2
    #: Whether building it drew random numbers, so that `data.seed` picks among several tasks.
    is_random = False
    #: The held-out accuracy that counts as solved. With None, every row must be right.
    solved_accuracy: float | None = None

    def __init__(self, name: str, input_names: list[str], output_names: list[str]) -> None:
        self.name, self.input_names, self.output_names = name, input_names, output_names

    def label(self, x: "Tensor") -> "Tensor":
        """The outputs [rows, outputs] for inputs of 0 and 1 [rows, inputs], in the dtype of `x`."""
        raise NotImplementedError

    @cached_property
    def table(self) -> Table | None:
        """The whole table, or None if it is too large to list."""
        import torch  # here, so that reading a table file does not need it

        if len(self.input_names) > MAX_LISTED_BITS:
            return None
        inputs = all_inputs(len(self.input_names))
        outputs = self.label(torch.from_numpy(inputs)).numpy()
        return Table(inputs, outputs, self.input_names, self.output_names, self.classes)


class TableTask(Task):
    """A task that is its table."""

    def __init__(self, name: str, table: Table) -> None:
        super().__init__(name, table.input_names, table.output_names)
        self.table, self.classes = table, table.classes
        if table.is_sample and not table.is_measured:
            self.solved_accuracy = SAMPLE_SOLVED_ACCURACY
