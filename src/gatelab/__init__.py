"""Train small networks on logic gates, a thousand seeds at a time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gatelab.cli.api import train
    from gatelab.data import GateDataModule
    from gatelab.module import GateModule
    from gatelab.opening import load
    from gatelab.tasks.files import read_table

__all__ = ["GateDataModule", "GateModule", "load", "read_table", "train"]

# Lightning takes seconds to import, which `--help` and the tables should not pay.
_HOMES = {
    "GateDataModule": "data",
    "GateModule": "module",
    "load": "opening",
    "read_table": "tasks.files",
    "train": "cli.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gatelab' has no attribute {name!r}")
    return getattr(import_module(f"gatelab.{_HOMES[name]}"), name)
