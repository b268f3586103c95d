"""One column of a file, as bits, real numbers or categories."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np
import pandas as pd

from gatelab.tasks.formats import cells
from gatelab.tasks.formats.lines import Line, quoted
from gatelab.tasks.table import MISSING_CATEGORY, category_name
from population_trainer.core.errors import LARGEST_FLOAT, InputError

MOSTLY = 0.9  # of the cells of an identifier are distinct; real files repeat a few
MOST_NUMBERED_CLASSES = 20  # more whole numbers than this are taken for amounts


@dataclass
class Column:
    position: int  # counted from 1
    name: str | None  # None if the file has no header
    spellings: list[str]  # its distinct cells, in the order in which they first come
    codes: np.ndarray  # for each row, the place of its cell among the spellings
    any_line: Line
    line_numbers: np.ndarray

    @property
    def title(self) -> str:
        return f"column {self.position}" + (f" ({self.name})" if self.name else "")

    @cached_property
    def filled(self) -> list[str]:
        """The spellings that are not missing values."""
        return [cell for cell in self.spellings if not cells.is_missing(cell) and cell != cells.ABSENT]

    @cached_property
    def is_missing(self) -> np.ndarray:
        """For each row."""
        return ~self.holds({*self.filled}.__contains__)

    @cached_property
    def is_bits(self) -> bool:
        """Whether a truth table may have it, with don't-cares."""
        return all(map(cells.is_bit, self.filled)) and not {0, -1} <= {*map(cells.value_in, self.filled)}

    @cached_property
    def is_numbers(self) -> bool:
        return all(cells.value_in(cell) is not None for cell in self.filled)

    @cached_property
    def is_whole_numbers(self) -> bool:
        return self.is_numbers and not any((cells.value_in(cell) or 0) % 1 for cell in self.filled)

    @property
    def hardly_repeats(self) -> bool:
        return len(self.filled) >= MOSTLY * int((~self.is_missing).sum())

    @property
    def has_few_values(self) -> bool:
        """As classes and categories have, and amounts do not."""
        distinct = {*map(cells.value_in, self.filled)} if self.is_numbers else self.filled
        return len(distinct) <= 2 or (len(distinct) <= MOST_NUMBERED_CLASSES and not self.hardly_repeats)

    def holds(self, is_such: Callable[[str], object]) -> np.ndarray:
        """For each row, whether its cell is such a one."""
        return np.array([bool(is_such(cell)) for cell in self.spellings])[self.codes]

    def only(self, rows: np.ndarray) -> "Column":
        codes, kept = pd.factorize(self.codes[rows])
        spellings = [self.spellings[place] for place in kept]
        return replace(self, spellings=spellings, codes=codes, line_numbers=self.line_numbers[rows])

    def line_of(self, cell: str) -> Line:
        """The first that has this cell."""
        row = (self.codes == self.spellings.index(cell)).argmax()
        return self.any_line._replace(number=int(self.line_numbers[row]))

    def error(self, cell: str, problem: str) -> InputError:
        shown = "nothing" if cell in ("", cells.ABSENT) else quoted(cell)
        return self.line_of(cell).error(f"{self.title} holds {shown}{problem}")

    def refuse_any(self, is_bad: Callable[[str], object], problem: str) -> None:
        for cell in filter(is_bad, self.spellings):
            raise self.error(cell, problem)

    def numbers(self) -> np.ndarray:
        """A don't-care or a missing value is NaN."""
        values = np.array([cells.value_in(cell) for cell in self.spellings], float)
        for place in np.flatnonzero(abs(values) > LARGEST_FLOAT):
            raise self.error(self.spellings[place], f". Use numbers of at most {LARGEST_FLOAT:g}.")
        return (values + 0).astype(np.float32)[self.codes]  # -0 + 0 is 0

    def categories(self) -> tuple[list[str], np.ndarray]:
        """Their names in order, and the number of each row's category. Missing values are the last."""
        numbers = [cells.number_in(cell) for cell in self.filled]
        distinct, places = np.unique(
            np.array(self.filled if None in numbers else numbers), return_inverse=True
        )
        names, place_of = (
            list(map(category_name, distinct.tolist())),
            dict(zip(self.filled, places, strict=True)),
        )
        codes = np.array([place_of.get(cell, len(names)) for cell in self.spellings])[self.codes]
        return [*names, MISSING_CATEGORY] if self.is_missing.any() else names, codes


def columns_of(
    rows: Iterable[tuple[int, list[str]]], names: Sequence[str | None], any_line: Line
) -> list[Column]:
    """Each row comes with the number of its line, and has a cell for each name."""
    # A table has millions of cells but often few spellings, so each cell is kept as its spelling's number.
    code_of: dict[str, int] = defaultdict(count().__next__)
    codes, line_numbers = array("I"), array("I")
    for number, row in rows:
        codes.extend(map(code_of.__getitem__, row))
        line_numbers.append(number)
    if not line_numbers:
        raise any_line.error("found no row below the names. Give the table a line for each row.")
    columns, spellings = [], list(code_of)
    for n, column_codes in enumerate(np.asarray(codes).reshape(-1, len(names)).T):
        places, distinct = pd.factorize(column_codes)
        own, places = [spellings[code] for code in distinct], places.astype(np.min_scalar_type(len(distinct)))
        columns.append(Column(n + 1, names[n], own, places, any_line, np.asarray(line_numbers)))
    return columns


def check_decimal_marks(columns: list[Column], separator: str) -> None:
    """A comma or a point might also mark thousands, and then a number would be read 1,000 times too small."""
    has_points = any("." in cell for column in columns for cell in column.filled)
    fix = "Save the numbers with decimal points, and without marks for thousands."
    for column in columns:
        marked = [cell for cell in column.filled if "," in cell]
        if marked and has_points:
            raise column.error(marked[0], f", but other numbers have a point. {fix}")
        may_be_thousands = all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in marked)
        if marked and separator != ";" and (may_be_thousands or separator == "|"):
            raise column.error(marked[0], f", where the comma may not be a decimal one. {fix}")
