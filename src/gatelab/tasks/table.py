"""The one kind of dataset: rows of numbers, and what their columns stand for."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from population_trainer.core.errors import InputError

MISSING_CATEGORY = "(missing)"


@dataclass(frozen=True, eq=False)
class Table:
    inputs: np.ndarray  # float32 [rows, inputs], with NaN for a missing number
    outputs: np.ndarray  # float32 [rows, outputs]: a class from 0 or a real number, and NaN for don't-care
    input_names: list[str]
    output_names: list[str]
    classes: int | None = 2  # how many values an output can take; None if outputs are real numbers
    class_names: dict[str, list[str]] = field(default_factory=dict)  # by output, unless they are 0, 1, ...
    #: Each column of a raw row, with its categories if it has any. Empty if every input is just a number.
    features: dict[str, list[str]] = field(default_factory=dict)
    is_sample: bool = False  # of observations, so inputs may repeat and some rows may defy any rule
    is_measured: bool = False  # so nobody knows how well it can be predicted, and a baseline is the measure
    is_standardised: bool = False  # each network scales the real columns by its own training rows
    left_out: list[str] = field(default_factory=list)  # the columns of a file that are not used
    missing_values: dict[str, int] = field(default_factory=dict)  # how many each column of a raw row has
    incomplete_rows: int = 0  # of a file, which are left out

    @property
    def real_inputs(self) -> np.ndarray:
        """For each input, whether it is more than a bit. A bit is 0 or 1, or else -1 or 1."""
        x = np.nan_to_num(self.inputs, nan=1)
        return ~(((x == 0) | (x == 1)).all(0) | (abs(x) == 1).all(0))

    @cached_property
    def has_missing_numbers(self) -> bool:
        return bool(np.isnan(self.inputs).any())

    def input_groups(self) -> np.ndarray:
        """For each row a number, which it shares with the rows that have the same inputs."""
        return np.unique(np.nan_to_num(self.inputs, nan=np.inf), axis=0, return_inverse=True)[1].ravel()

    @property
    def raw_columns(self) -> dict[str, list[str]]:
        return self.features or {name: [] for name in self.input_names}

    def encode(self, rows: Any) -> np.ndarray:
        """The inputs for raw rows, which are lists of values or a DataFrame with the columns' names."""
        names, frame = list(self.raw_columns), pd.DataFrame(rows)
        if not isinstance(rows, pd.DataFrame) and frame.shape[1] == len(names):
            frame.columns = pd.Index(names)
        if not set(names) <= set(frame):
            raise InputError(f"rows: give each row a value for {', '.join(names)}.")
        parts = []
        for name, categories in self.raw_columns.items():
            is_missing = frame[name].isna().to_numpy()
            codes = pd.Index(categories).get_indexer(
                frame[name].map(category_name).mask(is_missing, MISSING_CATEGORY)
            )
            numbers = pd.to_numeric(frame[name], errors="coerce").to_numpy(np.float32)
            is_number = np.isfinite(numbers) | (is_missing & self.has_missing_numbers)
            if (is_bad := codes < 0 if categories else ~is_number).any():
                fix = f"one of {', '.join(categories)}" if categories else "a number"
                raise InputError(f"rows: {name} holds '{frame[name].iloc[is_bad.argmax()]}'; use {fix}.")
            parts.append(one_hot(codes, len(categories)) if categories else numbers[:, None])
        return np.hstack(parts)

    def decode(self, x: np.ndarray) -> list[float | str]:
        """The raw row behind one row of inputs."""
        row: list[float | str] = []
        for categories in self.raw_columns.values():
            cells, x = np.split(x, [len(categories) if len(categories) > 2 else 1])
            code = cells.argmax() if len(categories) != 2 else int(cells[0] > 0)
            row.append(categories[code] if categories else float(cells[0]))
        return row


def category_name(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def one_hot(codes: np.ndarray, count: int) -> np.ndarray:
    """An input for each category. Two categories need only one, which is 1 for the second."""
    return (codes[:, None] == np.arange(count == 2, count)).astype(np.float32)


def input_names_of(features: dict[str, list[str]]) -> list[str]:
    names = []
    for name, categories in features.items():
        names += [f"{name}={category}" for category in categories[len(categories) == 2 :]] or [name]
    return names
