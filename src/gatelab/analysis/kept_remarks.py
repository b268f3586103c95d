"""A run keeps the remarks that it printed, so that its report need not try the advice out again."""

import json
from pathlib import Path

import pandas as pd

from gatelab.analysis.remarks import Remarks
from population_trainer.core.system.atomic import overwriting

FILE = ".gatelab-remarks"


def keep(remarks: Remarks, results: pd.DataFrame, folder: Path) -> None:
    with overwriting(folder / FILE) as file:
        file.write(json.dumps({"networks": _identity(results), "remarks": remarks._asdict()}).encode())


def kept(results: pd.DataFrame, folder: Path) -> Remarks | None:
    """None if the folder has no remarks on exactly these networks."""
    try:
        stored = json.loads((folder / FILE).read_bytes())
        return Remarks(**stored["remarks"]) if stored["networks"] == _identity(results) else None
    except (OSError, ValueError, TypeError, KeyError):
        return None


def _identity(results: pd.DataFrame) -> list[int]:
    return [len(results), int(results["steps"].sum()), int(results["fingerprint"].sum())]
