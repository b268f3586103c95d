"""Naming a table's columns, and finding those that the user names."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from population_trainer.errors import refuse

#: One column or several, each by its name or by its position, counted from 1.
Columns = str | int | Sequence[str | int]

#: A name that Hydra reads as text without quotes.
_PLAIN_NAME = re.compile(r"(?!(true|false|null|inf|nan)$)[a-z_]\w*", re.ASCII | re.IGNORECASE)


class Choices(NamedTuple):
    """What the user has said about a file. Each is a key of conf/data/table.yaml."""

    outputs: Columns | None
    inputs: Columns | None
    ignore: Columns | None
    categories: Columns | None
    reals: Columns | None
    header: bool | None


def numbered(letter: str, count: int) -> list[str]:
    return [letter] if count == 1 else [f"{letter}{n}" for n in range(1, count + 1)]


def positions_of(key: str, columns: Columns, names: list[str] | None, count: int) -> list[int]:
    """Where `columns` stand among `count` columns, counted from 0."""
    wanted = columns if isinstance(columns, Sequence) and not isinstance(columns, str) else [columns]
    positions = []
    for column in wanted:
        if names and column in names:
            positions.append(names.index(str(column)))
        elif type(column) is int and 1 <= column <= count:
            positions.append(column - 1)
        else:
            known = f"the names are {', '.join(filter(None, names))}" if names else "the file gives no names"
            fix = f"{column!r} is not a column. Use a name or a position from 1 to {count}, or a [list]"
            raise refuse(key, columns, f"{fix}; {known}.")
    if not positions or len(set(positions)) < len(positions):
        raise refuse(key, columns, "list at least one column, and each only once.")
    return positions


def check_all_are_inputs(rows: np.ndarray, positions: list[int], names: list[str] | None) -> None:
    """Asks for `data.inputs` if some columns already list the distinct `rows`, as the rest may be outputs."""
    order = range(len(positions))
    # Outputs follow their inputs in most files, and come before them in some.
    if listing := _listing_columns(rows, order) or _listing_columns(rows, reversed(order)):
        chosen = [positions[n] for n in sorted(listing)]
        rest = [position for position in positions if position not in chosen]
        raise refuse(
            "data.inputs",
            None,
            f"the columns {_typed(chosen, names)} already tell every row apart, so {_typed(rest, names)} "
            f"may be further outputs. Say which are the inputs: 'data.inputs={_typed(chosen, names)}', "
            f"or 'data.inputs={_typed(positions, names)}' if they all are.",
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


def _typed(positions: list[int], names: list[str] | None) -> str:
    """Columns as they can be given on the command line."""
    labels = [names[n] if names and _PLAIN_NAME.fullmatch(names[n]) else str(n + 1) for n in positions]
    return f"[{','.join(labels)}]"
