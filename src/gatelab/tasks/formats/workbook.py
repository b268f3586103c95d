"""Tables in a workbook of Excel or LibreOffice. A sheet is read as the delimited text that it would save."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unicodedata import normalize

from gatelab.tasks.formats.columns import Choices
from gatelab.tasks.formats.contents import SAVE_AS_CSV
from gatelab.tasks.formats.delimited import read_delimited
from gatelab.tasks.formats.lines import Line
from gatelab.tasks.table import Table, category_name
from population_trainer.core.errors import refuse

#: How a workbook starts: as a ZIP archive, or as a file of Office 97.
SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_workbook(path: Path, content: bytes, sheet: str | None, choices: Choices) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook  # here, since most runs read no workbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
    except CalamineError as error:
        fix = f"this is a ZIP archive or an Office file, but no workbook ({error}). {SAVE_AS_CSV}"
        raise refuse("data.path", path, fix) from None
    names = [name for name, found in sheets.items() if found.height]
    if not names:
        raise refuse("data.path", path, "the workbook is empty. Give it a row for each row of the table.")
    if str(sheet) not in names and (sheet is not None or len(names) > 1):
        longest = max(names, key=lambda name: sheets[name].height)
        fix = f"choose one of the sheets {', '.join(names)}, as in \"data.sheet='{longest}'\"."
        raise refuse("data.sheet", sheet, fix)
    rows = sheets[names[0] if sheet is None else str(sheet)].to_python(skip_empty_area=False)
    return read_delimited(_lines(path, rows), choices, separator=",")


def _lines(path: Path, rows: list[list[Any]]) -> Iterator[Line]:
    for number, row in enumerate(rows, start=1):
        cells = [" ".join(normalize("NFC", category_name(cell)).split()) for cell in row]
        if any(cells) and not cells[0].startswith("# "):
            text = io.StringIO()
            csv.writer(text, lineterminator="").writerow(cells)
            yield Line(path, number, text.getvalue())
