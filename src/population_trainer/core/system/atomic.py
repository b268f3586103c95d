"""Write a file so that a crash or a full disk leaves the old contents or the new, never a part.

A writer locks its unfinished file. The system frees the lock of a process that is killed, so the next writer
in that folder, on any machine, can tell which unfinished files were abandoned.
"""

import os
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from population_trainer.core.system.ledger import Ledger

if sys.platform != "win32":
    import fcntl

UNFINISHED = ".gatelab-{}.partial"
ANY_UNFINISHED = UNFINISHED.format("[0-9a-f]" * 32)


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
    remove_abandoned(path.parent)
    file = _new_locked_file(path.parent)
    unfinished = Path(file.name)
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            before_renaming(unfinished)
            if sys.platform == "win32":  # which renames no open file
                file.close()
            unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    for path in folder.glob(ANY_UNFINISHED):
        with suppress(OSError):  # its writer lives, or it is not ours to delete
            if sys.platform == "win32":  # which deletes no open file
                path.unlink()
            else:
                with path.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()


def _new_locked_file(folder: Path) -> BinaryIO:
    while True:
        path = folder / UNFINISHED.format(uuid.uuid4().hex)
        file = path.open("xb")
        if sys.platform != "win32":
            with suppress(OSError):  # on a file system that has no locks, nothing is removed either
                fcntl.flock(file, fcntl.LOCK_EX)
        if path.exists():
            return file
        file.close()  # it was taken for abandoned in the moment before it was locked
