"""Write a file so that a crash or a full disk leaves the old contents or the new, never a part."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from population_trainer.runs.ledger import Ledger


def replacing(path: Path) -> AbstractContextManager[BinaryIO]:
    """In a folder of results, this refuses to replace a file that gatelab did not write."""
    if (ledger := Ledger.above(path)) is None:
        return overwriting(path)
    ledger.check_replaceable(path)
    return overwriting(path, partial(ledger.record, path))


@contextmanager
def overwriting(path: Path, before_renaming: Callable[[Path], None] = lambda _: None) -> Iterator[BinaryIO]:
    """For a file whose place was found free, or gatelab's own, before the work began."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with unfinished.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        before_renaming(unfinished)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
