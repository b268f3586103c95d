"""Makes a truth table of rows whose inputs are all bits."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gatelab.tasks.formats.columns import as_typed
from gatelab.tasks.formats.values import Column
from gatelab.tasks.table import Table
from gatelab.tasks.task import MAX_LISTED_BITS
from population_trainer.core.errors import InputError, refuse


def as_truth_table(table: Table, any_column: Column) -> Table | None:
    """A row for each distinct input, in counting order. None if one input has two different outputs.

    An input of NaN is a don't-care. A table that has any is meant as a function, so it must not contradict
    itself.
    """

    def error(row: int, problem: str) -> InputError:
        return any_column.any_line._replace(number=int(any_column.line_numbers[row])).error(problem)

    is_open = np.isnan(table.inputs)
    covered = np.cumsum(2.0 ** is_open.sum(1).clip(max=MAX_LISTED_BITS + 1))
    if is_open.any() and (is_over := covered > 2**MAX_LISTED_BITS).any():
        problem = f"its don't-cares bring the table to over {2**MAX_LISTED_BITS:,} rows. Use fewer."
        raise error(is_over.argmax(), problem)
    inputs, sources = _written_out(table.inputs)
    given = table.outputs[sources]

    packed = np.ascontiguousarray(np.packbits(inputs == 1, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, firsts, group = np.unique(keys, return_index=True, return_inverse=True)
    outputs = given[firsts]
    np.fmax.at(outputs, group, given)  # a value overrides a don't-care
    if not (is_contradicted := (given < outputs[group]).any(1)).any():
        return replace(table, inputs=inputs[firsts], outputs=outputs, is_sample=False, is_measured=False)
    if not is_open.any():
        return None
    row = is_contradicted.argmax()
    bits = "".join("01"[int(bit == 1)] for bit in inputs[row])
    fix = "Correct one of them or, if x and - are not don't-cares, list their columns in data.categories."
    raise error(sources[row], f"another row gives the inputs {bits} a different output. {fix}")


def _written_out(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row once for every value of its don't-cares, and the row that each came from."""
    sources, false = np.arange(len(inputs)), -1 if (inputs == -1).any() else 0
    for column in np.flatnonzero(np.isnan(inputs).any(0)):
        is_open = np.isnan(inputs[:, column])
        inputs, sources = np.vstack([inputs, inputs[is_open]]), np.hstack([sources, sources[is_open]])
        inputs[np.flatnonzero(is_open), column], inputs[len(is_open) :, column] = false, 1
    return inputs, sources


def check_all_are_inputs(rows: np.ndarray, positions: list[int], names: list[str]) -> None:
    """Asks for `data.inputs` if some columns already list the distinct `rows`, as the rest may be outputs."""
    order = range(len(positions))
    # Outputs follow their inputs in most files, and come before them in some.
    if listing := _listing_columns(rows, order) or _listing_columns(rows, reversed(order)):
        chosen = [positions[n] for n in sorted(listing)]
        rest = [position for position in positions if position not in chosen]
        raise refuse(
            "data.inputs",
            None,
            f"the columns {as_typed(chosen, names)} already tell every row apart, so {as_typed(rest, names)} "
            f"may be further outputs. Say which are the inputs: 'data.inputs={as_typed(chosen, names)}', "
            f"or 'data.inputs={as_typed(positions, names)}' if they all are.",
        )


def _listing_columns(rows: np.ndarray, order: Iterable[int]) -> list[int]:
    """Columns that tell the rows apart and have over half of their combinations listed, if any are left over.

    A few columns tell the rows of any small sample apart, but seldom as few as could.
    """
    fewest = (len(rows) - 1).bit_length()
    if fewest == rows.shape[1]:
        return []
    kept: list[int] = []
    codes, groups = np.zeros(len(rows), np.int64), 1
    for column in order:
        finer = 2 * codes + (rows[:, column] == 1)
        if (count := int(np.count_nonzero(np.bincount(finer)))) > groups:
            kept.append(column)
            codes, groups = finer, count
        if len(kept) == fewest:
            break
    return kept if groups == len(rows) else []
