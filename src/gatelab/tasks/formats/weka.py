"""Datasets in ARFF, the format of Weka and OpenML, which declares the kind of each column."""

import re
from pathlib import Path

from gatelab.tasks.formats.assembly import table_of
from gatelab.tasks.formats.columns import Choices
from gatelab.tasks.formats.lines import Line, quoted
from gatelab.tasks.formats.roles import find_roles
from gatelab.tasks.formats.values import columns_of
from gatelab.tasks.table import Table, category_name
from population_trainer.core.errors import refuse


def is_arff(text: str) -> bool:
    first_statement = re.search(r"^[ \t]*([^%\s]\S*)", text, re.MULTILINE)
    return first_statement is not None and first_statement[1].lower() == "@relation"


def read_arff(path: Path, text: str, choices: Choices) -> Table:
    import arff  # here, since most runs read no such file

    if choices.header is not None:
        raise refuse("data.header", choices.header, "an ARFF file names its columns itself; leave this null.")
    lines = text.split("\n")
    try:
        content = arff.loads(text)
    except arff.ArffException as error:  # whose own message fails if the line holds a %
        line = Line(path, error.line, lines[error.line - 1])
        fix = "Correct it, or save the table as CSV."
        raise line.error(
            f"{quoted(line.text)} cannot be read as ARFF ({type(error).__name__}). {fix}"
        ) from None
    names = [name for name, _ in content["attributes"]]
    nominal = tuple(n for n, (_, kind) in enumerate(content["attributes"]) if isinstance(kind, list))
    rows = [["?" if value is None else category_name(value) for value in row] for row in content["data"]]
    # The rows are the last lines that are neither blank nor a comment.
    numbers = [n for n, line in enumerate(lines, start=1) if line.strip()[:1] not in ("", "%")]
    numbered = zip(numbers[len(numbers) - len(rows) :], rows, strict=True)
    columns = columns_of(numbered, names, Line(path, numbers[-1], ""))
    return table_of(columns, find_roles(columns, None, choices, nominal), choices.missing)
