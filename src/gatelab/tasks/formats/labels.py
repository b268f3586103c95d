"""Tells the columns that only label the rows: row numbers, identifiers and notes."""

import re

import numpy as np

from gatelab.tasks.formats import cells
from gatelab.tasks.formats.values import MOSTLY, Column

NOTES = re.compile(r"(note|comment|remark|description|explanation)s?", re.IGNORECASE)
ROW_NUMBERS = re.compile(r"index|row|rownames|no\.?|nr\.?|#|unnamed: 0", re.IGNORECASE)
#: A name that ends in one of these may be an identifier's, or an amount's.
IDENTIFYING = {"id", "index", "idx", "key", "code", "serial", "number", "num", "no", "nr"}
FEWEST_SORTED = 8  # fewer numbers are often in order by chance
LONG_NUMBER = 10_000


def words_in(name: str | None) -> list[str]:
    """SampleId, sample_id and "Sample ID 2" all give sample and id."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name or "").lower())


def is_label(column: Column) -> bool:
    """Whether it is surely of no use as an input. So is a column with nothing in it."""
    name = column.name
    if not column.filled:
        return True
    if name == "":  # as pandas and R save their row numbers
        return column.position == 1 and len(column.filled) == len(column.codes)
    if column.is_bits:
        return False
    if name and NOTES.fullmatch(name) and not column.is_numbers:
        return True
    if name and (ROW_NUMBERS.fullmatch(name) or words_in(name)[-1:] == ["id"]):
        return column.hardly_repeats and (column.is_whole_numbers or not column.is_numbers)
    return column.hardly_repeats and all(map(_is_wording, column.filled))


def _is_wording(cell: str) -> bool:
    return cells.is_text(cell) and not cells.looks_like_number(cell) and not cells.is_range(cell)


def sign_of_identifier(column: Column) -> str | None:
    """Why a column that could be an input may be an identifier."""
    if column.is_bits or (column.is_numbers and not column.is_whole_numbers):
        return None
    last_word = "".join(words_in(column.name)[-1:])
    if last_word == "id":
        return "is named like an identifier"
    if not (column.is_numbers and column.hardly_repeats and len(column.filled) > 2):
        return None
    if last_word in IDENTIFYING:
        return "is named like an identifier"
    numbers = np.array([cells.value_in(cell) for cell in column.filled], float)  # in the order of the file
    steps = np.diff(numbers)
    if column.position == 1 and (steps == 1).all():
        return "counts the rows"
    if len(numbers) < FEWEST_SORTED:
        return None
    if max((steps > 0).mean(), (steps < 0).mean()) >= MOSTLY or np.ptp(numbers) == len(column.codes) - 1:
        return "holds whole numbers that run like serial numbers"
    if column.position == 1 and numbers.min() >= LONG_NUMBER:
        return "holds long whole numbers that hardly repeat"
    return None
