"""Naming a table's columns, and finding those that the user names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from population_trainer.core.errors import refuse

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
    missing: str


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


def as_typed(positions: list[int], names: list[str]) -> str:
    """Columns as they can be given on the command line."""
    labels = [names[n] if _PLAIN_NAME.fullmatch(names[n]) else str(n + 1) for n in positions]
    return labels[0] if len(labels) == 1 else f"[{','.join(labels)}]"
