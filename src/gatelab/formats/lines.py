"""A table file as numbered lines, and errors that point at one of them."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from population_trainer.errors import InputError, refuse

MAX_BYTES = 256_000_000
MAX_LINES = 2_500_000
MAX_LINE_LENGTH = 100_000

# "Bit #1" is a name, and a row that starts with a spreadsheet's #N/A must not vanish as a comment.
_COMMENT = re.compile(r"(^#|\s#(?!\d))(?!N/A|DIV/0!|VALUE!|REF!|NUM!|NULL!|NAME\?).*")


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
        text = raw.strip()
        line = Line(path, number, _COMMENT.sub("", text).rstrip() if "#" in text else text)
        if "\N{REPLACEMENT CHARACTER}" in line.text or "\0" in line.text:
            raise line.error("this is not UTF-8 text. Save the table as CSV or plain text in UTF-8.")
        if len(line.text) > MAX_LINE_LENGTH:
            raise line.error(f"it has over {MAX_LINE_LENGTH:,} characters. Give each row its own line.")
        if line.text:
            yield line


def checked_names(line: Line, names: list[str], count: int, hint: str) -> list[str]:
    if len(names) != count:
        raise line.error(f"expected {count} names in {quoted(line.text)}, found {len(names)}. {hint}")
    if "" in names:
        raise line.error(f"column {names.index('') + 1} has no name. Give it one.")
    name, uses = Counter(names).most_common(1)[0]
    if uses > 1:
        raise line.error(f"{uses} columns are named {quoted(name)}. Give each its own name.")
    return names


def _read_text(path: Path) -> str:
    try:
        if not path.is_file():
            raise refuse("data.path", path, f"there is no file at {path.absolute()}. Check the path.")
        if path.stat().st_size > MAX_BYTES:
            raise refuse("data.path", path, f"use a file of at most {MAX_BYTES // 10**6} MB.")
        # Bad bytes are marked and not raised, so that the error can name their line.
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise refuse("data.path", path, f"cannot read it: {error.strerror}.") from None
    if text.count("\n") > MAX_LINES:
        raise refuse("data.path", path, f"use a file of at most {MAX_LINES:,} lines.")
    return text
