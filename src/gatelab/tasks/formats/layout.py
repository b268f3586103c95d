"""How delimited text is laid out: what separates its cells, and which line names its columns."""

import csv
import re
from statistics import mode
from typing import NamedTuple

from gatelab.tasks.formats.cells import is_bit, is_missing, is_text, value_in
from gatelab.tasks.formats.lines import Line, quoted

TABS = "\t\t"  # as many as it takes to line the columns up
#: Of two that fit equally well, the first is taken. The later ones also turn up inside cells.
SEPARATORS = ";", "\t", "|", ",", " "
_BAR_OUTSIDE_QUOTES = re.compile(r'\|(?=[^"]*(?:"[^"]*"[^"]*)*$)')
HEADER_HINT = "Set data.header=true if it names the columns, or data.header=false if it is a row."


class Layout(NamedTuple):
    separator: str
    width: int
    header: Line | None
    names: list[str] | None  # one for each column, and empty for a column that has none
    start: int  # how many lines come before the rows


def cells_of(line: Line, separator: str) -> list[str]:
    """A bar that is not the separator parts the inputs from the outputs, as an empty cell does."""
    text = line.text
    if separator == " ":
        text = _BAR_OUTSIDE_QUOTES.sub(' "" ', text).replace("\t", " ").strip()
    elif separator == TABS:
        text = re.sub(r"\s*\t\s*", "\t", text.strip())
    cells = map(str.strip, next(csv.reader([text], delimiter=separator[0], skipinitialspace=True), []))
    return ["" if cell == "|" else cell for cell in cells]


def split(line: Line, separator: str) -> list[str]:
    """The cells of a line, less the empty ones at its end."""
    cells = cells_of(line, separator)
    while cells and not cells[-1]:
        cells.pop()
    return cells


def without_indent(cells: list[str], width: int) -> list[str]:
    """One line may start further right than the others."""
    return cells[-width:] if not any(cells[:-width]) else cells


def find_separator(top: list[Line]) -> str:
    separator = max(SEPARATORS, key=lambda separator: _fit(top, separator))
    return TABS if separator == "\t" and _are_lined_up(top) else separator


def find_layout(top: list[Line], separator: str, has_header: bool | None) -> Layout:
    rows = [split(line, separator) for line in top]
    if not (widths := [len(cells) for cells in rows if len(cells) > 1]):
        raise top[-1].error(
            f"found no row of a table up to here, {quoted(top[-1].text)}. Use a PLA file, or rows of two "
            "or more values, separated by commas, semicolons, tabs, bars or spaces."
        )
    width = mode(reversed(widths))  # the commonest, so that a ragged first row is the one that is blamed
    numeric = _numeric_columns(rows, width)
    start = _first_row(rows, width, numeric)
    if has_header is False:
        start = min(start, next(n for n, cells in enumerate(rows) if len(cells) == width))
    worded = [n for n in range(start) if _is_worded(rows[n]) and not _lacks_its_numbers(rows[n], numeric)]
    headers = [n for n in worded if sum(map(bool, rows[n])) > 1]
    if has_header is False or not headers:
        # Only titles are skipped. A damaged first row stays among the rows, where it is reported.
        start = next((n for n in range(start) if n not in worded), start)
        if not (has_header or (has_header is None and _is_header(top[start], rows[start:], width))):
            return Layout(separator, width, None, None, start)
        headers = [start]
    *earlier, header = headers
    names = rows[header]
    if separator == " " and len(by_tabs := [*filter(None, split(top[header], "\t"))]) == width:
        names = by_tabs  # rows that were typed by hand may mix tabs and spaces, and a name may hold a space
    for n in earlier:
        if [*map(bool, rows[n])] == [*map(bool, names)]:
            problem = f"both this line and line {top[header].number} could name the columns."
            fix = "Start the one that does not with #, or if it is a row, mend the text in place of a number."
            raise top[n].error(f"{problem} {fix}")
    names = without_indent(names, width)
    if _lacks_first_name(names, rows[header + 1 :]):
        names = ["", *names]
    return Layout(separator, len(names), top[header], names, header + 1)


def _fit(top: list[Line], separator: str) -> tuple[int, int]:
    """How many lines it splits into nothing but values, and how many of the later ones it splits at all.

    The earlier lines may be titles, whose spaces say nothing about the rows.
    """
    rows = [split(line, separator) for line in top]
    of_values = sum(_is_split(cells) and not any(map(is_text, filter(None, cells))) for cells in rows)
    return of_values, sum(map(_is_split, rows[len(rows) // 2 :]))


def _is_split(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    worded = (re.split(r"[ \t]+", cell) for cell in filled)
    are_run_together = (len(words) > 1 and not any(map(is_text, words)) for words in worded)
    return len(filled) > 1 and not any(are_run_together)


def _are_lined_up(top: list[Line]) -> bool:
    """Whether two tabs count as one. Where they stand for a missing value, its row has fewer values."""
    rows = [cells for line in top if len(cells := split(line, "\t")) > 1]
    values = [[cell for cell in cells if cell] for cells in rows]
    if len(set(map(len, values))) > 1:
        return False
    # An empty column of a dataset is a gap, but a truth table is often typed with two tabs throughout.
    return len(set(map(len, rows))) > 1 or all(map(is_bit, values[-1] if values else []))


def _numeric_columns(rows: list[list[str]], width: int) -> list[int]:
    """Those that mostly hold values."""
    full = [cells for cells in rows if len(cells) == width]
    return [n for n in range(width) if 2 * sum(value_in(row[n]) is not None for row in full) >= len(full)]


def _first_row(rows: list[list[str]], width: int, numeric: list[int]) -> int:
    """The first line that has a value in each numeric column."""
    clean = (
        place
        for place, cells in enumerate(rows)
        if len(cells) > max(numeric, default=width - 1) and not any(is_text(cells[n]) for n in numeric)
        if len(cells) > 1
    )
    return next(clean, max(place for place, cells in enumerate(rows) if len(cells) == width))


def _lacks_its_numbers(cells: list[str], numeric: list[int]) -> bool:
    """Such a row has nothing but words, and yet it is neither a title nor a header."""
    are_missing = all(is_missing(cell) for n, cell in enumerate(cells) if n in numeric)
    return bool(numeric) and are_missing and sum(map(bool, cells)) > 1


def _is_worded(cells: list[str]) -> bool:
    """Whether these are names or a title. A single letter may be a name, as in A,B,F or x,y,f."""
    values = [cell for cell in cells if cell.isdigit() or not is_text(cell)]
    truth_letters = sum(cell.lower() in ("t", "f") for cell in values)
    return all(len(cell) == 1 and cell.isalpha() for cell in values) and 2 * truth_letters <= len(cells)


def _is_header(line: Line, rows: list[list[str]], width: int) -> bool:
    """For a first line that has the look of a row. A name does not come again in its column."""
    first, below = rows[0], [cells for cells in rows[1:] if len(cells) == width]
    columns = list(zip(*below, strict=True))
    is_new = [
        cell not in column
        for cell, column in zip(first, columns, strict=False)
        if cell and is_text(cell) and 2 * len(set(column)) <= len(column)  # a column of categories
    ]
    if len(first) > 1 and all(map(is_text, first)) and all(is_new):
        return True
    # pandas numbers the columns that have no names.
    numbers = first[not first[0] :] if first else []
    if len(numbers) > 2 and numbers == [str(n) for n in range(len(numbers))]:
        if not first[0]:
            return True
        is_new.append(not all(cell.isdigit() for cells in below for cell in cells))
    if is_new and 2 * sum(is_new) >= len(is_new):
        raise line.error(f"{quoted(line.text)} could be names or values. {HEADER_HINT}")
    return False


def _lacks_first_name(names: list[str], rows: list[list[str]]) -> bool:
    """R's write.table starts each row with its name or number, and gives that column no heading."""
    if not rows or mode(map(len, rows)) != len(names) + 1:
        return False
    firsts = [cells[0] for cells in rows if cells]
    are_row_names = len(set(firsts)) == len(firsts) and all(c.isdigit() or is_text(c) for c in firsts)
    return are_row_names or not any(firsts)
