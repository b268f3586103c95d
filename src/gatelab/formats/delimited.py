"""Tables as delimited text: CSV, TSV, Markdown, or columns set apart by spaces."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, count, islice

import numpy as np
import pandas as pd

from gatelab.formats import cells
from gatelab.formats.assembly import table_of
from gatelab.formats.columns import Choices
from gatelab.formats.layout import Layout, find_layout, split, without_indent
from gatelab.formats.lines import Line, check_distinct, quoted
from gatelab.formats.roles import NOTES, find_roles
from gatelab.formats.values import Column, check_decimal_marks
from gatelab.tasks.table import Table

TOP_LINES = 200  # from which the layout is worked out
_RULE = re.compile(r"[\s|+:]*[-~=_][-~=_|+:]+[-~=_|+:\s]*|\|[-|:\s]+|```\w*")
_OPEN_QUOTE = re.compile(r'(^|[,;\t ])"[^"]*$')


def read_delimited(lines: Iterator[Line], choices: Choices) -> Table:
    top = list(islice(lines, TOP_LINES))
    if any(line.text.startswith("|") and _RULE.fullmatch(line.text) for line in top):
        lines = _markdown_rows(chain(top, lines))
    else:
        lines = chain(top, lines)
    lines = (line for line in lines if not _RULE.fullmatch(line.text))
    top = list(islice(lines, TOP_LINES)) or top
    layout = find_layout(top, choices.header)
    columns, gap = _read_columns(chain(top[layout.start :], lines), layout, top[-1])
    roles = find_roles(columns, gap, choices)
    numeric = [columns[n] for n in roles.inputs + roles.outputs if n not in roles.categories]
    check_decimal_marks([column for column in numeric if column.is_numbers], layout.separator)
    return table_of(columns, roles, asks_for_inputs=choices.inputs is None and gap is None)


def _markdown_rows(lines: Iterable[Line]) -> Iterator[Line]:
    """The table without the prose around it, and without its marks for bold and code."""
    return (line._replace(text=re.sub(r"\*\*|`", "", line.text)) for line in lines if "|" in line.text)


def _read_columns(lines: Iterable[Line], layout: Layout, any_line: Line) -> tuple[list[Column], int | None]:
    """The columns that are not empty, and how many come before the gap among them, if there is just one."""
    # A table has millions of cells but often few spellings, so each cell is kept as its spelling's number.
    code_of: dict[str, int] = defaultdict(count().__next__)
    codes, line_numbers = array("I"), array("I")
    for line in lines:
        if row := _row_of(line, layout):
            codes.extend(map(code_of.__getitem__, row))
            line_numbers.append(line.number)
    if not line_numbers:
        raise any_line.error("found no row below the names. Give the table a line for each row.")

    columns: list[Column] = []
    gaps, spellings = set(), list(code_of)
    for n, column_codes in enumerate(np.asarray(codes).reshape(-1, layout.width).T):
        places, distinct = pd.factorize(column_codes)
        name, own = layout.names[n] if layout.names else None, [spellings[code] for code in distinct]
        if not name and own == [""]:
            gaps.add(len(columns))
        else:
            places = places.astype(np.min_scalar_type(len(own)))
            columns.append(Column(len(columns) + 1, name, own, places, any_line, line_numbers))
    if layout.header:
        check_distinct(layout.header, [column.name for column in columns if column.name])
    gaps -= {0, len(columns)}
    return columns, gaps.pop() if len(gaps) == 1 else None


def _row_of(line: Line, layout: Layout) -> list[str]:
    """A cell for each column. What is missing from a short row is reported once its column is needed."""
    width = layout.width
    row = without_indent(split(line, layout.separator), width)
    if line.text.count('"') % 2 and _OPEN_QUOTE.search(line.text) and any(map(cells.is_text, row)):
        raise line.error(f"a quote in {quoted(line.text)} is not closed. Keep each cell on one line.")
    if layout.names and row == layout.names:
        raise line.error("the names of the columns come again here. Remove this line, or start it with #.")
    if len(row) > width and not _ends_in_note(row, layout):
        source = f", as line {layout.header.number} has," if layout.header else ""
        problem = f"expected {width} cells{source} in {quoted(line.text)}, found {len(row)}."
        raise line.error(f"{problem} Give each column one value, or start the line with # to skip it.")
    return row and row[:width] + [""] * (width - len(row))


def _ends_in_note(row: list[str], layout: Layout) -> bool:
    """A note may hold separators, and beside a row of a truth table it needs no heading."""
    if layout.names and NOTES.fullmatch(layout.names[-1]):
        return cells.is_text(row[layout.width - 1])
    note = next(cell for cell in row[layout.width :] if cell)
    is_worded = cells.is_text(note) and not cells.looks_like_number(note)
    return is_worded and all(map(cells.is_bit, filter(None, row[: layout.width])))
