"""One column of delimited text, as bits, real numbers or categories."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from unicodedata import normalize

import numpy as np

from gatelab.formats import cells
from gatelab.formats.lines import Line, quoted
from gatelab.tasks.table import category_name
from population_trainer.errors import LARGEST_FLOAT, InputError


@dataclass
class Column:
    position: int  # counted from 1
    name: str | None  # None if the file has no header
    spellings: list[str]  # its distinct cells, in the order in which they first come
    codes: np.ndarray  # for each row, the place of its cell among the spellings
    any_line: Line
    line_numbers: Sequence[int]

    @cached_property
    def is_bits(self) -> bool:
        return all(map(cells.is_bit, self.spellings)) and not {0, -1} <= {
            *map(cells.value_in, self.spellings)
        }

    @cached_property
    def is_numbers(self) -> bool:
        return all(cells.value_in(cell) is not None for cell in self.spellings)

    @cached_property
    def is_whole_numbers(self) -> bool:
        return self.is_numbers and not (self.numbers() % 1).any()

    def error(self, cell: str, problem: str) -> InputError:
        """It points at the first line that has this cell."""
        row = int((self.codes == self.spellings.index(cell)).argmax())
        which = f"column {self.position}" + (f" ({self.name})" if self.name else "")
        line = self.any_line._replace(number=self.line_numbers[row])
        return line.error(f"{which} holds {quoted(cell) if cell else 'nothing'}{problem}")

    def refuse_any(self, is_bad: Callable[[str], object], problem: str) -> None:
        for cell in filter(is_bad, self.spellings):
            raise self.error(cell, problem)

    def refuse_missing(self) -> None:
        fix = f"Fill it in, remove the row, or leave the column out by adding {self.position} to data.ignore."
        self.refuse_any(cells.is_missing, f", so a value is missing. {fix}")

    def numbers(self) -> np.ndarray:
        """A don't-care is NaN."""
        values = np.array([cells.value_in(cell) for cell in self.spellings], float)
        for place in np.flatnonzero(abs(values) > LARGEST_FLOAT):
            raise self.error(self.spellings[place], f". Use numbers of at most {LARGEST_FLOAT:g}.")
        return (values + 0).astype(np.float32)[self.codes]  # -0 + 0 is 0

    def categories(self) -> tuple[list[str], np.ndarray]:
        """Their names in order, and the number of each row's category."""
        numbers = [cells.number_in(cell) for cell in self.spellings]
        keys = np.array(self.spellings if None in numbers else numbers)
        distinct, places = np.unique(keys, return_inverse=True)
        return list(map(category_name, distinct.tolist())), places[self.codes]

    def check_are_names(self) -> None:
        """Text counts as categories only where it cannot be a slip in a column of numbers or bits."""
        fix = (
            f"Correct it, or add {self.position} to data.categories if the column holds categories, or to "
            "data.ignore to leave it out."
        )
        lowered = [cell.lower() for cell in self.spellings]
        has_values = any(cells.number_in(cell) is not None or cell in ("true", "false") for cell in lowered)
        has_letters = bool({"t", "f"} & set(lowered))  # which may stand among other letters
        self.refuse_any(
            lambda cell: (
                cells.value_in(cell) is None
                and (has_values or cells.looks_like_number(cell) or (has_letters and len(cell) > 1))
            ),
            f", which is no plain number. {fix}",
        )
        first_spellings: dict[str, str] = {}
        for cell in self.spellings:
            first = first_spellings.setdefault(normalize("NFKC", cell).casefold().strip(".*"), cell)
            if first != cell:
                raise self.error(cell, f", which is nearly the {quoted(first)} above it. {fix}")


def check_decimal_marks(columns: list[Column], separator: str) -> None:
    """A comma or a point might also mark thousands, and then a number would be read 1,000 times too small."""
    has_points = any("." in cell for column in columns for cell in column.spellings)
    fix = "Save the numbers with decimal points, and without marks for thousands."
    for column in columns:
        marked = [cell for cell in column.spellings if "," in cell]
        if marked and has_points:
            raise column.error(marked[0], f", but other numbers have a point. {fix}")
        may_be_thousands = all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in marked)
        if marked and separator != ";" and (may_be_thousands or separator == "|"):
            raise column.error(marked[0], f", where the comma may not be a decimal one. {fix}")
