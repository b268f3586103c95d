"""A user's own truth table or dataset, from delimited text, a workbook, an ARFF file or a Berkeley PLA."""

import os
import re
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from gatelab.tasks.formats import workbook
from gatelab.tasks.formats.columns import Choices, Columns
from gatelab.tasks.formats.contents import read_bytes, text_of
from gatelab.tasks.formats.delimited import read_delimited
from gatelab.tasks.formats.lines import lines_of
from gatelab.tasks.formats.pla import read_pla
from gatelab.tasks.formats.weka import is_arff, read_arff
from gatelab.tasks.table import Table
from gatelab.tasks.task import TableTask
from population_trainer.core.errors import flag, one_of, refuse


def read_table(
    path: str | Path,
    outputs: Columns | None = None,
    inputs: Columns | None = None,
    ignore: Columns | None = None,
    categories: Columns | None = None,
    reals: Columns | None = None,
    header: bool | None = None,
    missing: str = "fill",
    sheet: str | None = None,
) -> Table:
    """The table in a file. The arguments are the keys of conf/data/table.yaml."""
    if path is None or path == "":
        raise refuse("data.path", path, "give the path of a table file.")
    header = None if header is None else flag("data.header", header)
    missing = one_of("data.missing", missing, ("fill", "drop", "refuse"))
    # Hydra makes a number of a name such as 2024, and Path.expanduser raises on one such as ~draft.csv.
    file = Path(os.path.expanduser(str(path)))  # noqa: PTH111
    table = _read(file, sheet, Choices(outputs, inputs, ignore, categories, reals, header, missing))
    if np.isnan(table.outputs).all():
        raise refuse("data.path", path, "every output is a don't-care. Set at least one to 0 or 1.")
    return table


def _read(file: Path, sheet: str | None, choices: Choices) -> Table:
    content = read_bytes(file)
    if content.startswith(workbook.SIGNATURES):
        return workbook.read_workbook(file, content, sheet, choices)
    if sheet is not None:
        raise refuse("data.sheet", sheet, "only a workbook has sheets; leave this null.")
    text = text_of(file, content)
    if is_arff(text):
        return read_arff(file, text, choices)
    lines = lines_of(file, text)
    if (first := next(lines, None)) is None:
        raise refuse("data.path", file, "the file is empty. Give it a line for each row of the table.")
    is_pla = file.name.lower().endswith((".pla", ".pla.gz")) or re.match(r"\s*\.[a-z]", first.text)
    return (read_pla if is_pla else read_delimited)(chain([first], lines), choices)


class TableFile(TableTask):
    def __init__(
        self,
        path: str | Path,
        outputs: Columns | None = None,
        inputs: Columns | None = None,
        ignore: Columns | None = None,
        categories: Columns | None = None,
        reals: Columns | None = None,
        header: bool | None = None,
        standardise: bool = True,
        missing: str = "fill",
        sheet: str | None = None,
    ) -> None:
        table = read_table(path, outputs, inputs, ignore, categories, reals, header, missing, sheet)
        if flag("data.standardise", standardise) and (table.real_inputs.any() or table.classes is None):
            table = replace(table, is_standardised=True)
        super().__init__(Path(str(path).removesuffix(".gz")).stem, table)
