"""A table file as numbered lines, and errors that point at one of them."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from population_trainer.core.errors import InputError, refuse

MAX_LINES = 2_500_000
MAX_LINE_LENGTH = 100_000

_QUOTED_OR_COMMENT = re.compile(
    r"""
    (?P<quoted>"[^"]*")
    | (?: ^\s*\# | \s\#(?!\d)  # but "Bit #1" is a name
        | (?P<value>(?:^|(?<=[\s,;|]))(?:[-+~.\d]+|(?i:true|false|[tfx?])(?!\#[,;\t])))\# )
      (?!N/A|DIV/0!|VALUE!|REF!|NUM!|NULL!|NAME\?)  # a row with a spreadsheet's error must not vanish
      .*
    """,
    re.VERBOSE,
)


class Line(NamedTuple):
    path: Path
    number: int
    text: str

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.number}: {problem}")


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")


def lines_of(path: Path, text: str) -> Iterator[Line]:
    """The lines that hold more than blanks and a comment."""
    if text.count("\n") > MAX_LINES:
        raise refuse("data.path", path, f"use a file of at most {MAX_LINES:,} lines.")
    for number, raw in enumerate(text.split("\n"), start=1):
        uncommented = _QUOTED_OR_COMMENT.sub(r"\g<quoted>\g<value>", raw) if "#" in raw else raw
        line = Line(path, number, uncommented.rstrip(" "))  # a tab at the end stands before an empty cell
        if len(line.text) > MAX_LINE_LENGTH:
            raise line.error(f"it has over {MAX_LINE_LENGTH:,} characters. Give each row its own line.")
        if line.text.strip():
            yield line


def checked_names(line: Line, names: list[str], count: int, hint: str) -> list[str]:
    if len(names) != count:
        raise line.error(f"expected {count} names in {quoted(line.text)}, found {len(names)}. {hint}")
    check_distinct(line, names)
    return names


def check_distinct(line: Line, names: list[str]) -> None:
    for name, uses in Counter(names).items():
        if uses > 1:
            raise line.error(f"{uses} columns are named {quoted(name)}. Give each its own name.")
