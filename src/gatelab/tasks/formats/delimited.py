"""Tables as delimited text: CSV, TSV, Markdown, or columns set apart by spaces."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from gatelab.tasks.formats import cells
from gatelab.tasks.formats.assembly import table_of
from gatelab.tasks.formats.columns import Choices
from gatelab.tasks.formats.labels import NOTES
from gatelab.tasks.formats.layout import Layout, cells_of, find_layout, find_separator, without_indent
from gatelab.tasks.formats.lines import Line, check_distinct, quoted
from gatelab.tasks.formats.roles import find_roles
from gatelab.tasks.formats.values import Column, check_decimal_marks, columns_of
from gatelab.tasks.table import Table

TOP_LINES = 200  # from which the layout is worked out
_RULE = re.compile(r"[\s|+:]*[-~=_][-~=_|+:]+[-~=_|+:\s]*|\|[-|:\s]+|```\w*")
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_OPEN_QUOTE = re.compile(r'(^|[,;\t ])"[^"]*$')


def read_delimited(lines: Iterator[Line], choices: Choices, separator: str | None = None) -> Table:
    top = list(islice(lines, TOP_LINES))
    if any(line.text.startswith("|") and _RULE.fullmatch(line.text) for line in top):
        lines = _markdown_rows(chain(top, lines))
    else:
        lines = chain(top, lines)
    lines = (line for line in lines if not _RULE.fullmatch(line.text))
    top = list(islice(lines, TOP_LINES)) or top
    layout = find_layout(top, separator or find_separator(top), choices.header)
    columns, gap = _read_columns(chain(top[layout.start :], lines), layout, top[-1])
    _refuse_totals(columns)
    roles = find_roles(columns, gap, choices)
    numeric = [columns[n] for n in roles.inputs + roles.outputs if n not in roles.categories]
    check_decimal_marks([column for column in numeric if column.is_numbers], layout.separator)
    return table_of(columns, roles, choices.missing)


def _markdown_rows(lines: Iterable[Line]) -> Iterator[Line]:
    """The table without the prose around it, and without its marks for bold and code."""
    return (line._replace(text=re.sub(r"\*\*|`", "", line.text)) for line in lines if "|" in line.text)


def _read_columns(lines: Iterable[Line], layout: Layout, any_line: Line) -> tuple[list[Column], int | None]:
    """The columns that are not empty, and how many come before the gap among them, if there is just one."""
    rows = ((line.number, row) for line in lines if (row := _row_of(line, layout)))
    columns: list[Column] = []
    gaps = set()
    for column in columns_of(rows, layout.names or [None] * layout.width, any_line):
        if not column.name and {*column.spellings} <= {"", cells.ABSENT}:
            gaps.add(len(columns))
        else:
            column.position = len(columns) + 1
            columns.append(column)
    if layout.header:
        check_distinct(layout.header, [column.name for column in columns if column.name])
    gaps -= {0, len(columns)}
    return columns, gaps.pop() if len(gaps) == 1 else None


def _refuse_totals(columns: list[Column]) -> None:
    """A spreadsheet's last row often sums up the others. It says so, or has the sums and nothing else."""
    has_gaps = any(column.is_missing[-1] for column in columns)
    for column in columns:
        if np.count_nonzero(column.codes == column.codes[-1]) > 1:
            continue
        cell = column.spellings[-1]
        is_sum = False
        if has_gaps and column.is_numbers and not column.has_few_values:
            numbers = column.numbers()
            is_sum = np.isclose(np.nansum(numbers[:-1]), numbers[-1], rtol=1e-4)
        if is_sum or _TOTAL.fullmatch(cell):
            raise column.error(
                cell, ", so this row seems to sum up the others. Remove it, or move it up if not."
            )


def _row_of(line: Line, layout: Layout) -> list[str]:
    """A cell for each column, or none. What a short row lacks is reported once its column is needed."""
    width, row = layout.width, cells_of(line, layout.separator)
    if not any(row):
        return []
    while len(row) > width and not row[-1]:
        row.pop()
    row = without_indent(row, width)
    if line.text.count('"') % 2 and _OPEN_QUOTE.search(line.text) and any(map(cells.is_text, row)):
        raise line.error(f"a quote in {quoted(line.text)} is not closed. Keep each cell on one line.")
    if layout.names and row == layout.names:
        raise line.error("the names of the columns come again here. Remove this line, or start it with #.")
    if len(row) > width and not _ends_in_note(row, layout):
        source = f", as line {layout.header.number} has," if layout.header else ""
        problem = f"expected {width} cells{source} in {quoted(line.text)}, found {len(row)}."
        raise line.error(f"{problem} Give each column one value, or start the line with # to skip it.")
    return row[:width] + [cells.ABSENT] * (width - len(row))


def _ends_in_note(row: list[str], layout: Layout) -> bool:
    """A note may hold separators, and beside a row of a truth table it needs no heading."""
    if layout.names and NOTES.fullmatch(layout.names[-1]):
        return cells.is_text(row[layout.width - 1])
    note = next(cell for cell in row[layout.width :] if cell)
    is_worded = cells.is_text(note) and not cells.looks_like_number(note)
    return is_worded and all(map(cells.is_bit, filter(None, row[: layout.width])))
