"""Naming a table's columns, and picking the ones that `data.outputs` asks for."""

from collections.abc import Sequence

from gatelab.errors import refuse

#: One column or several, each by its name or by its position, counted from 1.
Columns = str | int | Sequence[str | int]


def numbered(letter: str, count: int) -> list[str]:
    return [letter] if count == 1 else [f"{letter}{n}" for n in range(1, count + 1)]


def output_positions(outputs: Columns, names: list[str] | None, count: int) -> list[int]:
    """Where `outputs` stand among `count` columns, counted from 0."""
    wanted = outputs if isinstance(outputs, Sequence) and not isinstance(outputs, str) else [outputs]
    positions = []
    for column in wanted:
        if names and column in names:
            positions.append(names.index(str(column)))
        elif type(column) is int and 1 <= column <= count:
            positions.append(column - 1)
        else:
            known = f"the names are {', '.join(names)}" if names else "the file gives no names"
            fix = f"{column!r} is not a column. Use a name or a position from 1 to {count}, or a [list]"
            raise refuse("data.outputs", outputs, f"{fix}; {known}.")
    if not positions or len(set(positions)) < len(positions):
        raise refuse("data.outputs", outputs, "list at least one column, and each only once.")
    return positions
