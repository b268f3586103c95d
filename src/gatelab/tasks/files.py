"""A user's own truth table, from a file of delimited text or a Berkeley PLA."""

import os
import re
from itertools import chain
from pathlib import Path

import numpy as np

from gatelab.formats.columns import Columns
from gatelab.formats.delimited import read_delimited
from gatelab.formats.lines import read_lines
from gatelab.formats.pla import read_pla
from gatelab.tasks.task import TableTask, TruthTable
from population_trainer.errors import refuse


def read_table(path: str | Path, outputs: Columns | None = None, inputs: Columns | None = None) -> TruthTable:
    """The table in a file, with a row per distinct input, in counting order.

    `outputs` and `inputs` give columns by name or by position, counted from 1. In delimited text, one that
    is left out is all the other columns, and with neither the last column is the output. A PLA takes only
    `outputs`, and by default keeps them all.
    """
    if path is None or path == "":
        raise refuse("data.path", path, "give the path of a table file.")
    # Hydra makes a number of a name such as 2024, and Path.expanduser raises on one such as ~draft.csv.
    file = Path(os.path.expanduser(str(path)))  # noqa: PTH111
    lines = read_lines(file)
    first = next(lines, None)
    if first is None:
        raise refuse("data.path", path, "the file is empty. Give it a line for each row of the table.")
    is_pla = file.suffix.lower() == ".pla" or re.match(r"\.[a-z]", first.text)
    table = (read_pla if is_pla else read_delimited)(chain([first], lines), outputs, inputs)
    if np.isnan(table.outputs).all():
        raise refuse("data.path", path, "every output is a don't-care. Set at least one to 0 or 1.")
    return table


class TableFile(TableTask):
    def __init__(
        self, path: str | Path, outputs: Columns | None = None, inputs: Columns | None = None
    ) -> None:
        super().__init__(Path(str(path)).stem, read_table(path, outputs, inputs))
