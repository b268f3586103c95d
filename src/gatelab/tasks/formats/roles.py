"""Decides which columns of a file are inputs, which are outputs, and which are left out."""

from collections.abc import Iterator
from typing import NamedTuple

from gatelab.tasks.formats import doubts
from gatelab.tasks.formats.columns import Choices, positions_of
from gatelab.tasks.formats.labels import is_label
from gatelab.tasks.formats.values import Column
from population_trainer.core.errors import refuse

KEYS = "outputs", "inputs", "ignore", "categories", "reals"
EXCLUSIVE = ("inputs", "outputs"), ("ignore", "inputs"), ("ignore", "outputs"), ("reals", "categories")


class Roles(NamedTuple):
    """Each list is of columns, counted from 0."""

    inputs: list[int]
    outputs: list[int]
    categories: list[int]
    reals: list[int]
    left_out: list[int]
    are_inputs_certain: bool  # or else some may be further outputs


def find_roles(
    columns: list[Column], gap: int | None, choices: Choices, declared_categories: tuple[int, ...] = ()
) -> Roles:
    """`gap` is the number of columns before an empty one or a bar, which parts inputs from outputs."""
    given = _positions(columns, choices)
    inputs, outputs = given["inputs"], given["outputs"]
    categories = [*given["categories"], *(n for n in declared_categories if n not in given["reals"])]
    vouched_for = {*inputs, *outputs, *given["categories"], *given["reals"]}
    free = [n for n in range(len(columns)) if n not in inputs + outputs + given["ignore"]]
    rest = [n for n in free if n in vouched_for or not is_label(columns[n])]
    before, after = [n for n in rest if n < (gap or 0)], [n for n in rest if n >= (gap or 0)]

    found: list[doubts.Doubt | None] = []
    if gap and (before or inputs) and (after or outputs):
        inputs, outputs = inputs or before, outputs or after
    elif inputs or outputs:
        inputs, outputs = inputs or rest, outputs or rest
    elif len(rest) > 1:
        found.append(doubt := doubts.about_target([columns[n] for n in rest], columns[free[-1]]))
        outputs = doubt.columns if doubt else rest[-1:]
        inputs = [n for n in rest if n not in outputs]
    if not (inputs and outputs):
        key = "outputs" if choices.outputs and not inputs else "inputs"
        fix = f"leave at least one column for the {'outputs' if inputs else 'inputs'}."
        fix += "".join(
            f" Column {n + 1} counts as an identifier unless it is listed." for n in free if n not in rest
        )
        raise refuse(f"data.{key}", getattr(choices, key), fix)
    for key in ("categories", "reals"):
        for n in set(given[key]) - {*inputs, *outputs}:
            raise refuse(f"data.{key}", getattr(choices, key), f"column {n + 1} is not used; remove it.")

    found += _doubts_about(columns, inputs, outputs, vouched_for, [*categories, *given["reals"]])
    if any(found):
        raise doubts.question([doubt for doubt in found if doubt], columns, given)
    left_out = [n for n in range(len(columns)) if n not in inputs + outputs]
    return Roles(inputs, outputs, categories, given["reals"], left_out, bool(given["inputs"] or gap))


def _doubts_about(
    columns: list[Column],
    inputs: list[int],
    outputs: list[int],
    vouched_for: set[int],
    of_known_kind: list[int],
) -> Iterator[doubts.Doubt | None]:
    """At most one for each column: whether to use it at all, or else what its cells are."""
    is_truth_table = all(columns[n].is_bits for n in inputs)  # in which x and - are don't-cares
    for n in sorted(inputs + outputs):
        column = columns[n]
        may_be_label = n not in vouched_for and (n in inputs or column.name == "")
        if may_be_label and (doubt := doubts.about_use(column)):
            yield doubt
        elif n not in of_known_kind and not (is_truth_table and column.is_bits):
            yield doubts.about_cells(column, is_output=n in outputs)


def _positions(columns: list[Column], choices: Choices) -> dict[str, list[int]]:
    names = [column.name or "" for column in columns] if columns[0].name is not None else None
    given = {}
    for key in KEYS:
        value = getattr(choices, key)
        given[key] = [] if value is None else positions_of(f"data.{key}", value, names, len(columns))
    for key, other in EXCLUSIVE:
        if both := set(given[key]) & set(given[other]):
            fix = f"column {min(both) + 1} is in data.{other} too; list it in one."
            raise refuse(f"data.{key}", getattr(choices, key), fix)
    return given
