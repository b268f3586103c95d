"""The cells of delimited text: what each means, and which line above the rows names the columns."""

import csv
import re
from collections import Counter
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from gatelab.formats.lines import Line, checked_names, quoted

ZERO, ONE, MINUS_ONE, DONT_CARE, OTHER_NUMBER, TEXT = range(6)
WORDS = {"f": ZERO, "false": ZERO, "t": ONE, "true": ONE} | dict.fromkeys(["-", "x", "?", "nan"], DONT_CARE)
NUMBERS = {0.0: ZERO, 1.0: ONE, -1.0: MINUS_ONE}
SEPARATORS = ",;\t "


class Layout(NamedTuple):
    separator: str
    width: int
    names: list[str] | None
    start: int  # how many lines come before the rows


@lru_cache(maxsize=1024)  # a table has millions of cells but few spellings
def meaning(cell: str) -> int:
    cell = cell.strip().lower().replace("\N{MINUS SIGN}", "-")
    if cell in WORDS:
        return WORDS[cell]
    try:
        number = float(cell)
    except ValueError:
        return TEXT
    # 01 is two bits that were run together, and not the number 1.
    return OTHER_NUMBER if re.match(r"0\d", cell) else NUMBERS.get(number, OTHER_NUMBER)


def split(line: Line, separator: str) -> list[str]:
    """The cells of a line, less the empty ones that spreadsheets leave on either side of a table."""
    text = line.text.replace("\t", " ") if separator == " " else line.text
    cells = next(csv.reader([text.strip(separator + " ")], delimiter=separator, skipinitialspace=True))
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def find_layout(top: list[Line]) -> Layout:
    """The first line of nothing but values sets the separator. Any header is above it."""
    position, separator = _first_row(top)
    # No value holds a blank, so rows that were typed by hand may mix tabs and spaces.
    row_separator = separator.replace("\t", " ")
    # The commonest width, so that a ragged first row is the one that gets the blame.
    widths = Counter(len(cells) for line in top[position:] if (cells := split(line, row_separator)))
    width = widths.most_common(1)[0][0]
    return Layout(row_separator, width, *_header(top[:position], separator, width))


def _first_row(top: list[Line]) -> tuple[int, str]:
    # If no row is clean, one that is half values will do: reading it then names the cell at fault.
    for share, (position, line), separator in product([1, 0.5], enumerate(top), SEPARATORS):
        cells = split(line, separator)
        values = sum(meaning(cell) != TEXT for cell in cells)
        if len(cells) > 1 and values >= share * len(cells) and (share == 1 or not _is_worded(cells)):
            return position, separator
    raise top[-1].error(
        f"found no row of a truth table up to here, {quoted(top[-1].text)}. Use a PLA file, or rows of two "
        "or more values such as 0 and 1, separated by commas, semicolons, tabs or spaces."
    )


def _header(above: list[Line], separator: str, width: int) -> tuple[list[str] | None, int]:
    """The names, if there are any, and how many of these lines are not rows."""
    cells = [[cell.strip() for cell in split(line, separator)] for line in above]
    worded = [_is_worded(row) for row in cells]
    headers = [n for n, row in enumerate(cells) if worded[n] and len(row) > 1]
    if not headers:
        # Only titles are skipped. A damaged first row stays among the rows, where it is reported.
        return None, [*worded, False].index(False)
    *earlier, header = headers
    hint = "Fill or remove an empty column, remove row numbers, or start the line with # if it is a title."
    names = checked_names(above[header], cells[header], width, hint)
    for n in earlier:
        if len(cells[n]) == width and all(cells[n]):
            problem = f"both this line and line {above[header].number} could name the columns."
            raise above[n].error(f"{problem} Start the one that does not with #.")
    return names, header + 1


def _is_worded(cells: list[str]) -> bool:
    """Whether these are names or a title. A single letter may be a name, as in A,B,F or x,y,f."""
    values = [cell for cell in cells if meaning(cell) != TEXT]
    truth_letters = sum(cell.lower() in ("t", "f") for cell in values)
    return all(len(cell) == 1 and cell.isalpha() for cell in values) and 2 * truth_letters <= len(cells)
