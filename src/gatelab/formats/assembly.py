"""Puts the columns of delimited text together as a table of numbers."""

from dataclasses import replace

import numpy as np

from gatelab.formats import cells
from gatelab.formats.columns import check_all_are_inputs, numbered
from gatelab.formats.roles import Roles
from gatelab.formats.values import Column
from gatelab.tasks.table import Table, input_names_of, one_hot
from gatelab.tasks.task import MAX_BITS
from population_trainer.errors import refuse

MOST_NUMBERED_CLASSES = 20  # an output with more whole numbers than this is taken for an amount
MAX_CLASSES = 1024


def table_of(columns: list[Column], roles: Roles, asks_for_inputs: bool) -> Table:
    are_bits = all(_is_bit_input(n, columns[n], roles) for n in roles.inputs)
    x, features = _inputs(columns, roles)
    y, classes, class_names = _outputs(columns, roles, has_dont_cares=are_bits)
    table = Table(
        x,
        y,
        input_names_of(features),
        list(class_names),
        classes,
        {output: names for output, names in class_names.items() if names},
        features,
        is_sample=True,
        left_out=[columns[n].name or f"column {n + 1}" for n in roles.left_out],
    )
    if are_bits and (merged := _as_truth_table(table)):
        if asks_for_inputs:
            names = [column.name or "" for column in columns]
            check_all_are_inputs(merged.inputs, roles.inputs, names)
        return merged
    return table


def _named(columns: list[Column], chosen: list[int], letter: str) -> list[tuple[int, str, Column]]:
    defaults = numbered(letter, len(chosen))
    return [(n, columns[n].name or name, columns[n]) for n, name in zip(chosen, defaults, strict=True)]


def _is_bit_input(n: int, column: Column, roles: Roles) -> bool:
    """A column of nothing but x is a category, as on a board of noughts and crosses."""
    return column.is_bits and column.spellings != ["x"] and n not in roles.categories


def _is_categorical(n: int, column: Column, roles: Roles) -> bool:
    column.refuse_missing()
    if n in roles.reals:
        column.refuse_any(
            lambda cell: cells.value_in(cell) is None, ", but it is in data.reals. Correct one."
        )
    if n not in roles.categories and not column.is_numbers:
        column.check_are_names()
    return n in roles.categories or not column.is_numbers


def _inputs(columns: list[Column], roles: Roles) -> tuple[np.ndarray, dict[str, list[str]]]:
    parts, features, count = [], {}, 0
    for n, name, column in _named(columns, roles.inputs, "x"):
        if _is_bit_input(n, column, roles):
            column.refuse_any(
                lambda cell: cell.lower() in cells.DONT_CARES,
                ", but an input can be neither missing nor a don't-care. Write out each row, use a PLA file, "
                f"list only the real inputs in data.inputs, or add {n + 1} to data.categories.",
            )
        categories, values = (
            column.categories() if _is_categorical(n, column, roles) else ([], column.numbers())
        )
        features[name] = categories
        if (count := count + len(input_names_of({name: categories}))) > MAX_BITS:
            fix = f"Use at most {MAX_BITS:,}, counting each category; data.ignore leaves columns out."
            raise column.error(column.spellings[0], f", and brings the inputs to {count:,}. {fix}")
        parts.append(one_hot(values, len(categories)) if categories else values[:, None])
    return np.hstack(parts), features


def _outputs(
    columns: list[Column], roles: Roles, has_dont_cares: bool
) -> tuple[np.ndarray, int | None, dict[str, list[str]]]:
    """Also gives the most classes that an output has, and the names of each output's classes."""
    parts, class_names, reals = [], {}, []
    for n, name, column in _named(columns, roles.outputs, "y"):
        classes: list[str] = []
        if (
            column.is_bits
            and n not in roles.categories + roles.reals
            and (has_dont_cares or column.is_numbers)
        ):
            values = column.numbers().clip(min=0)
        elif _is_categorical(n, column, roles) or (n not in roles.reals and _are_class_numbers(column)):
            classes, values = column.categories()
            if not 2 <= len(classes) <= MAX_CLASSES:
                fix = f"Choose an output with 2 to {MAX_CLASSES:,} of them in data.outputs."
                raise column.error(column.spellings[0], f", and has {len(classes):,} distinct values. {fix}")
        else:
            values = column.numbers()
            reals.append(n + 1)
        parts.append(values.astype(np.float32))
        class_names[name] = classes
    if 0 < len(reals) < len(parts):
        fix = f"column {reals[0]} holds amounts and another classes; choose one kind, or use data.reals."
        raise refuse("data.outputs", [n + 1 for n in roles.outputs], fix)
    return np.column_stack(parts), None if reals else max(2, *map(len, class_names.values())), class_names


def _are_class_numbers(column: Column) -> bool:
    return column.is_whole_numbers and len(np.unique(column.numbers())) <= MOST_NUMBERED_CLASSES


def _as_truth_table(table: Table) -> Table | None:
    """A row for each distinct input, in counting order. None if one input has two different outputs."""
    packed = np.ascontiguousarray(np.packbits(table.inputs == 1, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, firsts, group = np.unique(keys, return_index=True, return_inverse=True)
    outputs = table.outputs[firsts]
    np.fmax.at(outputs, group, table.outputs)  # a value overrides a don't-care
    if (table.outputs < outputs[group]).any():
        return None
    return replace(table, inputs=table.inputs[firsts], outputs=outputs, is_sample=False)
