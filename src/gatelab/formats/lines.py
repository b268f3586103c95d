"""A table file as numbered lines, and errors that point at one of them."""

import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from population_trainer.errors import InputError, refuse

MAX_BYTES = 256_000_000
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


def read_lines(path: Path) -> Iterator[Line]:
    """The lines that hold more than blanks and a comment."""
    for number, raw in enumerate(_read_text(path).split("\n"), start=1):
        text = _QUOTED_OR_COMMENT.sub(r"\g<quoted>\g<value>", raw) if "#" in raw else raw
        line = Line(path, number, text.rstrip())
        if "\N{REPLACEMENT CHARACTER}" in line.text or "\0" in line.text:
            raise line.error("this is not UTF-8 text. Save the table as CSV or plain text in UTF-8.")
        if len(line.text) > MAX_LINE_LENGTH:
            raise line.error(f"it has over {MAX_LINE_LENGTH:,} characters. Give each row its own line.")
        if line.text:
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


def _read_text(path: Path) -> str:
    try:
        if not path.is_file():
            raise refuse("data.path", path, f"there is no file at {path.absolute()}. Check the path.")
        opened = gzip.open if path.suffix.lower() == ".gz" else open
        # Bad bytes are marked and not raised, so that the error can name their line.
        with opened(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise refuse("data.path", path, f"cannot read it: {reason}.") from None
    if len(text) > MAX_BYTES:
        raise refuse("data.path", path, f"use a file of at most {MAX_BYTES // 10**6} MB.")
    if text.count("\n") > MAX_LINES:
        raise refuse("data.path", path, f"use a file of at most {MAX_LINES:,} lines.")
    return text
