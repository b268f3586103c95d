"""Puts the columns of a file together as a table of numbers."""

import numpy as np

from gatelab.tasks.formats import cells
from gatelab.tasks.formats.columns import numbered
from gatelab.tasks.formats.roles import Roles
from gatelab.tasks.formats.truth_tables import as_truth_table, check_all_are_inputs
from gatelab.tasks.formats.values import MOST_NUMBERED_CLASSES, Column
from gatelab.tasks.table import Table, input_names_of, one_hot
from gatelab.tasks.task import MAX_BITS
from population_trainer.core.errors import refuse

MAX_CLASSES = 1024


def table_of(columns: list[Column], roles: Roles, missing: str) -> Table:
    """`missing` is the value of `data.missing`."""
    is_used = _used_rows(columns, roles, missing)
    if not is_used.all():
        columns = [column.only(is_used) for column in columns]
    inputs = _named(columns, roles.inputs, "x")
    gaps = {name: int(column.is_missing.sum()) for name, column in inputs.items() if column.is_missing.any()}
    are_bits = _are_bits(columns, roles) and not gaps
    x, features = _inputs(inputs, roles, are_bits)
    y, classes, class_names = _outputs(_named(columns, roles.outputs, "y"), roles, are_bits)
    table = Table(
        x,
        y,
        input_names_of(features),
        list(class_names),
        classes,
        {output: names for output, names in class_names.items() if names},
        features,
        is_sample=True,
        is_measured=True,
        left_out=[columns[n].name or f"column {n + 1}" for n in roles.left_out],
        missing_values=gaps,
        incomplete_rows=int((~is_used).sum()),
    )
    is_function = are_bits and (classes or np.isnan(x).any())  # amounts are measured, even on bits
    if is_function and (truth_table := as_truth_table(table, columns[0])):
        if not roles.are_inputs_certain:
            check_all_are_inputs(truth_table.inputs, roles.inputs, [column.name or "" for column in columns])
        return truth_table
    return table


def _are_bits(columns: list[Column], roles: Roles) -> bool:
    return all(columns[n].is_bits and n not in roles.categories for n in roles.inputs)


def _used_rows(columns: list[Column], roles: Roles, missing: str) -> np.ndarray:
    """A row needs its targets and some input, or with `data.missing=drop` every input."""
    has_dont_cares = _are_bits(columns, roles) and not any(columns[n].is_missing.any() for n in roles.inputs)
    lacks = {}
    for n in roles.inputs + roles.outputs:
        column = columns[n]
        fix = "Give it a cell for each column, with NA for a missing value."
        column.refuse_any(cells.ABSENT.__eq__, f", since the row is too short. {fix}")
        lacks[n] = column.is_missing
        if has_dont_cares and column.is_bits:
            lacks[n] = lacks[n] & ~column.holds(cells.is_bit)
        if missing == "refuse" and lacks[n].any():
            cell = column.spellings[column.codes[lacks[n].argmax()]]
            raise column.error(cell, ", so a value is missing. Fill it in, or set data.missing=fill or drop.")
    lacks_inputs = (np.any if missing == "drop" else np.all)([lacks[n] for n in roles.inputs], axis=0)
    is_used = ~(lacks_inputs | np.any([lacks[n] for n in roles.outputs], axis=0))
    if not is_used.any():
        fix = "a missing value leaves out every row. Add the emptiest columns to data.ignore."
        raise refuse("data.missing", missing, fix)
    return is_used


def _named(columns: list[Column], chosen: list[int], letter: str) -> dict[str, Column]:
    defaults = numbered(letter, len(chosen))
    return {columns[n].name or name: columns[n] for n, name in zip(chosen, defaults, strict=True)}


def _is_categorical(column: Column, roles: Roles) -> bool:
    if column.position - 1 in roles.reals:
        problem = ", but it is in data.reals. Correct one."
        column.refuse_any(lambda cell: cells.value_in(cell) is None and not cells.is_missing(cell), problem)
    elif column.is_bits and not column.is_numbers and column.position - 1 not in roles.categories:
        _refuse_dont_cares(column)
    return column.position - 1 in roles.categories or not column.is_numbers


def _refuse_dont_cares(column: Column) -> None:
    """Among bits, and outside a truth table. Where there is nothing else, x and - are categories."""
    if any(cells.value_in(cell) is not None for cell in column.filled):
        fix = f"Write NA if it is missing, or add {column.position} to data.categories."
        problem = f", but only a truth table with no missing input has don't-cares. {fix}"
        column.refuse_any(lambda cell: cell.lower() in cells.DONT_CARES - cells.MISSING, problem)


def _inputs(
    columns: dict[str, Column], roles: Roles, are_bits: bool
) -> tuple[np.ndarray, dict[str, list[str]]]:
    parts, features, count = [], {}, 0
    for name, column in columns.items():
        is_categorical = not are_bits and _is_categorical(column, roles)
        categories, values = column.categories() if is_categorical else ([], column.numbers())
        features[name] = categories
        if (count := count + len(input_names_of({name: categories}))) > MAX_BITS:
            fix = f"Use at most {MAX_BITS:,}, counting each category; data.ignore leaves columns out."
            raise column.error(column.spellings[0], f", and brings the inputs to {count:,}. {fix}")
        parts.append(one_hot(values, len(categories)) if categories else values[:, None])
    return np.hstack(parts), features


def _outputs(
    columns: dict[str, Column], roles: Roles, are_inputs_bits: bool
) -> tuple[np.ndarray, int | None, dict[str, list[str]]]:
    """Also gives the most classes that an output has, and the names of each output's classes."""
    parts, class_names, reals = [], {}, []
    for name, column in columns.items():
        classes: list[str] = []
        is_listed = column.position - 1 in roles.categories + roles.reals
        if not is_listed and column.is_bits and (are_inputs_bits or column.is_numbers):
            values = column.numbers().clip(min=0)
        elif _is_categorical(column, roles) or (
            not is_listed and _are_class_numbers(column, are_inputs_bits)
        ):
            classes, values = column.categories()
            if not 2 <= len(classes) <= MAX_CLASSES:
                fix = f"Choose an output with 2 to {MAX_CLASSES:,} of them in data.outputs."
                raise column.error(column.spellings[0], f", and has {len(classes):,} distinct values. {fix}")
        else:
            values = column.numbers()
            reals.append(column.position)
        parts.append(values.astype(np.float32))
        class_names[name] = classes
    if 0 < len(reals) < len(parts):
        fix = f"column {reals[0]} holds amounts and another classes; choose one kind, or use data.reals."
        raise refuse("data.outputs", [n + 1 for n in roles.outputs], fix)
    return np.column_stack(parts), None if reals else max(2, *map(len, class_names.values())), class_names


def _are_class_numbers(column: Column, are_inputs_bits: bool) -> bool:
    """In a dataset a class comes again and again, but a truth table may give each row its own."""
    are_few = len(column.filled) <= MOST_NUMBERED_CLASSES if are_inputs_bits else column.has_few_values
    return column.is_whole_numbers and are_few
