"""What a file leaves unclear about its columns. The user is asked about all of it at once."""

import shlex
from typing import NamedTuple
from unicodedata import normalize

from gatelab.tasks.formats import cells
from gatelab.tasks.formats.columns import as_typed
from gatelab.tasks.formats.labels import NOTES, sign_of_identifier, words_in
from gatelab.tasks.formats.lines import quoted
from gatelab.tasks.formats.values import Column
from population_trainer.core.errors import InputError, refuse

TARGET_WORDS = {"class", "label", "target", "y", "out", "output", "outcome", "response"}
TARGET_WORDS |= {"species", "diagnosis", "survived"}
MOST_SHOWN = 12


class Doubt(NamedTuple):
    text: str
    key: str | None  # the one that most likely settles it, if any can
    columns: list[int]  # to list under that key, counted from 0


def about_target(usable: list[Column], last: Column) -> Doubt | None:
    """The last of the `usable` columns is the target, unless another looks more like one."""
    first, usual = usable[0], usable[-1]
    likely, named = [first], _named_like_targets(usable)
    follows_bits = all(column.is_bits for column in usable[:-1])  # as a truth table's output does
    is_remark = last.filled and len(usable) > 2 and follows_bits and usual.is_bits
    if named:
        likely, reason = named, f"{named[0].title} is named like a target"
    elif last is not usual and not (is_remark or NOTES.fullmatch(last.name or "")):
        reason = f"the last column, {last.position}, is empty or an identifier, so the target may come first"
    elif _likeness_to_classes(first) > _likeness_to_classes(usual) and not follows_bits:
        reason = f"{first.title} looks more like classes than the last does"
    else:
        return None
    positions = [column.position - 1 for column in likely]
    if positions == [usual.position - 1]:
        return None
    return Doubt(
        f"{reason}. To predict {usual.title}, use data.outputs={usual.position}.", "outputs", positions
    )


def _named_like_targets(columns: list[Column]) -> list[Column]:
    """Those that share the last such name, as y1 and y2 do. Beside an x, a y is a coordinate."""
    has_coordinates = any((column.name or "").lower() == "x" for column in columns)
    known = TARGET_WORDS - {"y"} if has_coordinates else TARGET_WORDS
    named = [(column, words) for column in columns if known & {*(words := words_in(column.name))[-1:]}]
    return [column for column, words in named if words == named[-1][1]]


def _likeness_to_classes(column: Column) -> int:
    """Words and bits are most like classes, then a few whole numbers, and amounts least."""
    if column.is_bits or not column.is_numbers:
        return 2
    return int(column.is_whole_numbers and column.has_few_values)


def about_use(column: Column) -> Doubt | None:
    """For a column that would be an input only because the user has not mentioned it."""
    position = [column.position - 1]
    if column.name == "":
        return Doubt(
            f"{_cell(column, column.filled[0])}, but has no name. Give it one to use it.", "ignore", position
        )
    if sign := sign_of_identifier(column):
        key = "reals" if column.is_numbers else "categories"
        text = f"{column.title} {sign}, which can give the target away. To use it, list it in data.{key}."
        return Doubt(text, "ignore", position)
    return None


def about_cells(column: Column, is_output: bool) -> Doubt | None:
    """Text counts as categories only where it cannot be a slip in a column of numbers or bits."""
    if column.is_numbers or not (slip := _slip_among_numbers(column) or _slip_among_words(column)):
        return None
    position = [column.position - 1]
    if column.has_few_values:
        return Doubt(f"{slip}. Correct it, unless each spelling is a category.", "categories", position)
    if is_output:
        return Doubt(f"{slip}. Correct it.", None, position)
    return Doubt(
        f"{slip}. Correct it to use the column, or list that in data.categories.", "ignore", position
    )


def _slip_among_numbers(column: Column) -> str | None:
    lowered = [cell.lower() for cell in column.filled]
    has_values = any(cells.number_in(cell) is not None or cell in ("true", "false") for cell in lowered)
    has_letters = bool({"t", "f"} & set(lowered))  # which may stand among other letters
    for cell in (cell for cell in column.filled if cells.value_in(cell) is None):
        if has_values or cells.looks_like_number(cell) or (has_letters and len(cell) > 1):
            return f"{_cell(column, cell)}, which is no plain number"
    return None


def _slip_among_words(column: Column) -> str | None:
    first_spellings: dict[str, str] = {}
    for cell in column.filled:
        plain = " ".join(normalize("NFKC", cell).casefold().strip(".*").split())
        if (first := first_spellings.setdefault(plain, cell)) != cell:
            return f"{_cell(column, cell)}, which is nearly the {quoted(first)} above it"
    return None


def _cell(column: Column, cell: str) -> str:
    return f"line {column.line_of(cell).number}: {column.title} holds {quoted(cell)}"


def question(doubts: list[Doubt], columns: list[Column], given: dict[str, list[int]]) -> InputError:
    """Its answer repeats what the user has `given` under a key, since a later override replaces that."""
    lines = [f"  - {doubt.text}" for doubt in doubts[:MOST_SHOWN]]
    if len(doubts) > MOST_SHOWN:
        lines.append(f"  - and {len(doubts) - MOST_SHOWN:,} more columns.")
    answers: dict[str, list[int]] = {}
    for doubt in doubts:
        if doubt.key:
            answers.setdefault(doubt.key, [*given[doubt.key]]).extend(doubt.columns)
    if ignored := {*answers.get("ignore", [])} & {*given["inputs"]}:
        answers["inputs"] = [n for n in given["inputs"] if n not in ignored]
    if answers:
        names = [column.name or "" for column in columns]
        overrides = (f"data.{key}={as_typed(listed, names)}" for key, listed in answers.items())
        lines.append(f"If the file is as you meant it, the likely answer is to add: {shlex.join(overrides)}")
    return refuse("data.path", columns[0].any_line.path, "\n".join(["say what its columns are.", *lines]))
