"""What one cell of delimited text means."""

import re
from functools import lru_cache

TRUTH_WORDS = {"f": 0.0, "false": 0.0, "t": 1.0, "true": 1.0}
DONT_CARES = {"-", "x", "?", "nan"}
MISSING = {"", "?", "na", "n/a", "n.a.", "nan", "null", "<na>"}
#: Stands for the cells that a short row lacks. Nobody can tell which they are, so it is no missing value.
ABSENT = "\0"

# A leading zero is left out, because 01 is two bits that were run together, and not the number 1.
_NUMBER = re.compile(r"[+-]?(?!0\d)(\d+(\.\d*|,\d+)?|[.,]\d+)(e[+-]?\d+)?")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_BOUND = r"-?(?!0\d)\d+(?:[.,]\d+)?"
_CLOSED_RANGE = re.compile(rf"[(\[]?({_BOUND})(?: ?(?:-|\N{{EN DASH}}|to|\.\.) ?|, )({_BOUND})[)\]]?")
_OPEN_RANGE = re.compile(rf"(?:[<>]=?|[≤≥]) ?{_BOUND}|{_BOUND}\+")


def number_in(cell: str) -> float | None:
    cell = cell.lower().replace("\N{MINUS SIGN}", "-")
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


@lru_cache(maxsize=1024)
def value_in(cell: str) -> float | None:
    """A number, or a word for true or false."""
    return TRUTH_WORDS.get(cell.lower(), number_in(cell))


def is_text(cell: str) -> bool:
    return value_in(cell) is None and cell.lower() not in DONT_CARES


def is_bit(cell: str) -> bool:
    """Whether a truth table may hold it."""
    return value_in(cell) in (0, 1, -1) or cell.lower() in DONT_CARES


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING or bool(_SPREADSHEET_ERROR.fullmatch(cell))


def is_range(cell: str) -> bool:
    """Such as 0-9, 10 to 19, (20, 30], <5 or 60+. A date such as 2024-12 or 01-05 is none."""
    if bounds := _CLOSED_RANGE.fullmatch(cell):
        low, high = (float(bound.replace(",", ".")) for bound in bounds.groups())
        return low < high
    return bool(_OPEN_RANGE.fullmatch(cell))


def looks_like_number(cell: str) -> bool:
    """Such as 12%, $3, 1,234.5 or 5 cm, none of which may pass for the name of a category."""
    starts_so = re.match(r"[^\w\s]{0,2}\s?\d|[+-]?inf(inity)?$", cell, re.IGNORECASE)
    return bool(starts_so) and not is_range(cell)
