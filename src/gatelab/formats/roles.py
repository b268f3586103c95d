"""Decides which columns of delimited text are inputs, which are outputs, and which only label the rows."""

import re
from typing import NamedTuple

import numpy as np

from gatelab.formats import cells
from gatelab.formats.columns import Choices, positions_of
from gatelab.formats.values import Column
from population_trainer.errors import refuse

NOTES = re.compile(r"(note|comment|remark|description|explanation)s?", re.IGNORECASE)
ROW_NUMBERS = re.compile(r"id|index|row|rownames|no\.?|nr\.?|#|unnamed: 0|.*[ _]id", re.IGNORECASE)
MOSTLY = 0.9  # of the cells of an identifier are distinct; real files repeat a few


class Roles(NamedTuple):
    """Each is a list of columns, counted from 0."""

    inputs: list[int]
    outputs: list[int]
    categories: list[int]
    reals: list[int]
    left_out: list[int]  # without being asked


def find_roles(columns: list[Column], gap: int | None, choices: Choices) -> Roles:
    """`gap` is the number of columns before an empty one or a bar, which parts inputs from outputs."""
    given = _positions(columns, choices)
    inputs, outputs = given["inputs"], given["outputs"]
    free = [n for n in range(len(columns)) if n not in inputs + outputs + given["ignore"]]
    if inputs and outputs:
        free = []
    left_out = [n for n in free if n not in given["categories"] + given["reals"] and _is_label(columns[n])]
    rest = [n for n in free if n not in left_out]
    if 0 in rest and 0 not in given["categories"] + given["reals"]:
        _check_is_no_counter(columns[0])
    before, after = [n for n in rest if n < (gap or 0)], [n for n in rest if n >= (gap or 0)]
    if (before or inputs) and (after or outputs) and gap:
        inputs, outputs = inputs or before, outputs or after
    elif inputs or outputs:
        inputs, outputs = inputs or rest, outputs or rest
    else:
        if free and free[-1] in left_out:
            _check_are_notes(columns[free[-1]], [columns[n] for n in rest])
        inputs, outputs = rest[:-1], rest[-1:]
    for role, found in (("inputs", inputs), ("outputs", outputs)):
        if not found:
            key = "outputs" if role == "inputs" and choices.outputs else "inputs"
            fix = f"leave at least one column for the {role}."
            fix += "".join(f" Column {n + 1} counts as an identifier unless it is listed." for n in left_out)
            raise refuse(f"data.{key}", getattr(choices, key), fix)
    for key in ("categories", "reals"):
        for n in set(given[key]) - {*inputs, *outputs}:
            raise refuse(f"data.{key}", getattr(choices, key), f"column {n + 1} is not used; remove it.")
    return Roles(inputs, outputs, given["categories"], given["reals"], left_out)


def _positions(columns: list[Column], choices: Choices) -> dict[str, list[int]]:
    names = [column.name or "" for column in columns] if columns[0].name is not None else None
    given = {
        key: [] if value is None else positions_of(f"data.{key}", value, names, len(columns))
        for key, value in choices._asdict().items()
        if key != "header"
    }
    for key, other in (
        ("inputs", "outputs"),
        ("ignore", "inputs"),
        ("ignore", "outputs"),
        ("reals", "categories"),
    ):
        if both := set(given[key]) & set(given[other]):
            fix = f"column {min(both) + 1} is in data.{other} too; list it in one."
            raise refuse(f"data.{key}", getattr(choices, key), fix)
    return given


def _is_label(column: Column) -> bool:
    """Whether it holds row numbers, identifiers or notes."""
    name, filled = column.name, [cell for cell in column.spellings if cell]
    if name == "":
        if column.position == 1 and len(filled) == len(column.codes):
            return True
        fix = f"Give it one, or add {column.position} to data.ignore."
        raise column.error(filled[0], f", but has no name. {fix}")
    if column.is_bits:
        return False
    if name and NOTES.fullmatch(name) and not column.is_numbers:
        return True
    count = np.array(column.spellings, object).astype(bool)[column.codes].sum()
    is_distinct = len(filled) >= MOSTLY * count > 0
    if name and ROW_NUMBERS.fullmatch(name) and (column.is_whole_numbers or not column.is_numbers):
        return is_distinct
    return is_distinct and all(cells.is_text(cell) and not cells.looks_like_number(cell) for cell in filled)


def _check_is_no_counter(column: Column) -> None:
    """Row numbers give the class away in a sorted file, but 1, 2, 3, ... may also be a true input."""
    if len(column.spellings) > 2 and column.is_whole_numbers and (np.diff(column.numbers()) == 1).all():
        fix = "column 1 counts the rows. Leave it out with data.ignore=1, or use it with data.reals=1."
        raise refuse("data.ignore", None, fix)


def _check_are_notes(last: Column, others: list[Column]) -> None:
    """An identifier in the output's usual place says that the output is elsewhere, often first."""
    follows_truth_table = len(others) > 2 and all(column.is_bits for column in others)
    if not (follows_truth_table or NOTES.fullmatch(last.name or "")):
        raise refuse(
            "data.outputs",
            None,
            f"the last column looks like an identifier, since its cells such as {max(last.spellings)!r} "
            "hardly repeat. Say which column is the output, as in data.outputs=1.",
        )
