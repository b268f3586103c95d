"""Truth tables as delimited text: CSV, TSV, or columns set apart by spaces."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from gatelab.formats.cells import DONT_CARE, MINUS_ONE, ONE, ZERO, Layout, find_layout, meaning, split
from gatelab.formats.columns import Columns, check_all_are_inputs, inputs_and_outputs, numbered
from gatelab.formats.lines import Line, quoted
from gatelab.tasks.task import MAX_BITS, TruthTable
from population_trainer.errors import InputError

MAX_LINES_ABOVE_ROWS = 100


@dataclass(frozen=True)
class _Rows:
    cells: np.ndarray  # uint8 [rows, columns], the meaning of each cell
    line_numbers: array
    first: Line

    def error(self, row: int, problem: str) -> InputError:
        return self.first._replace(number=self.line_numbers[row]).error(problem)


def read_delimited(lines: Iterator[Line], outputs: Columns | None, inputs: Columns | None) -> TruthTable:
    top = list(islice(lines, MAX_LINES_ABOVE_ROWS + 1))
    layout = find_layout(top)
    names = layout.names
    input_columns, output_columns = inputs_and_outputs(inputs, outputs, names, layout.width)
    if len(input_columns) > MAX_BITS:
        raise top[layout.start].error(f"it has {len(input_columns):,} inputs. Use at most {MAX_BITS:,}.")

    rows = _read_rows(top[layout.start], chain(top[layout.start :], lines), layout)
    _check_columns(rows, input_columns, output_columns)
    x, y = _merge_repeats(rows, input_columns, output_columns)
    if inputs is None:
        check_all_are_inputs(x, input_columns, names)
    return TruthTable(
        x,
        y,
        [names[n] for n in input_columns] if names else numbered("x", len(input_columns)),
        [names[n] for n in output_columns] if names else numbered("y", len(output_columns)),
    )


def _read_rows(first: Line, lines: Iterable[Line], layout: Layout) -> _Rows:
    meanings, line_numbers = bytearray(), array("L")
    for line in lines:
        cells = split(line, layout.separator)
        if not cells:
            continue
        if len(cells) != layout.width:
            problem = f"expected {layout.width} cells in {quoted(line.text)}, found {len(cells)}."
            raise line.error(f"{problem} Give each column one value, or start the line with # to skip it.")
        row = bytes(map(meaning, cells))
        if max(row) > DONT_CARE:
            column = next(n for n, cell in enumerate(row) if cell > DONT_CARE)
            value = quoted(cells[column].strip()) if cells[column].strip() else "nothing"
            fix = "Use 0/1, -1/1, true/false or T/F, or - for an output that does not matter."
            raise line.error(f"column {column + 1} holds {value}. {fix}")
        meanings += row
        line_numbers.append(line.number)
    return _Rows(np.frombuffer(meanings, np.uint8).reshape(-1, layout.width), line_numbers, first)


def _check_columns(rows: _Rows, input_columns: list[int], output_columns: list[int]) -> None:
    open_inputs = rows.cells[:, input_columns] == DONT_CARE
    if open_inputs.any():
        row, n = divmod(int(open_inputs.argmax()), len(input_columns))
        fix = "Write out each row, use a PLA file, or list only the real inputs in data.inputs."
        raise rows.error(row, f"column {input_columns[n] + 1} is an input but holds a don't-care. {fix}")
    zeros, minus_ones = rows.cells == ZERO, rows.cells == MINUS_ONE
    three_valued = zeros.any(axis=0) & minus_ones.any(axis=0)
    three_valued &= np.isin(np.arange(len(three_valued)), input_columns + output_columns)
    if three_valued.any():
        column = three_valued.argmax()
        zero_line = rows.line_numbers[zeros[:, column].argmax()]
        problem = f"column {column + 1} holds -1 here and 0 on line {zero_line}. Use one of them for false."
        raise rows.error(int(minus_ones[:, column].argmax()), problem)


def _merge_repeats(
    rows: _Rows, input_columns: list[int], output_columns: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """A row per distinct input, so that a split can never have one input on both sides."""
    inputs, outputs = rows.cells[:, input_columns] == ONE, rows.cells[:, output_columns]
    packed = np.ascontiguousarray(np.packbits(inputs, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, firsts, group = np.unique(keys, return_index=True, return_inverse=True)

    says_true, says_false = outputs == ONE, (outputs == ZERO) | (outputs == MINUS_ONE)
    merged = np.full((len(firsts), len(output_columns)), np.nan, np.float32)
    for value, says in enumerate([says_false, says_true]):
        row_of, column_of = says.nonzero()
        merged[group[row_of], column_of] = value
    overruled = says_false & (merged[group] == 1)
    if overruled.any():
        row, n = divmod(int(overruled.argmax()), len(output_columns))
        other = rows.line_numbers[((group == group[row]) & says_true[:, n]).argmax()]
        problem = (
            f"column {output_columns[n] + 1} is false here but true on line {other}, for the same inputs."
        )
        fix = "Correct one of these contradictory rows, or set data.inputs if an input is missing."
        raise rows.error(row, f"{problem} {fix}")
    as_written = inputs[firsts].astype(np.float32)
    as_written[rows.cells[firsts][:, input_columns] == MINUS_ONE] = -1
    return as_written, merged
