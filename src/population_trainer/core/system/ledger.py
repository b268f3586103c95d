"""Tells gatelab's files from the user's, so that it never deletes or replaces one of theirs.

Each folder of results has a ledger with the name and checksum of every file that gatelab wrote there. A file
that was edited afterwards no longer matches, and so counts as the user's.
"""

import json
import os
import zlib
from collections.abc import Iterable
from pathlib import Path

from population_trainer.core.errors import InputError
from population_trainer.core.old_formats import files

LEDGER = ".gatelab-files"


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / LEDGER

    @staticmethod
    def above(path: Path) -> "Ledger | None":
        """The ledger of the nearest folder of results that holds `path`."""
        return next((Ledger(folder) for folder in path.parents if (folder / LEDGER).exists()), None)

    def start(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            self._append(self._entries())

    def record(self, path: Path, contents: Path | None = None) -> None:
        """`contents` is the file that is about to be renamed to `path`."""
        self._append([self._entry(path, contents)])

    def owned(self, paths: Iterable[Path]) -> list[Path]:
        entries = self._entries()
        return [path for path in paths if path.is_file() and self._entry(path) in entries]

    def check_replaceable(self, *paths: Path) -> None:
        present = list(filter(os.path.lexists, paths))
        if foreign := sorted(set(present) - set(self.owned(present))):
            raise InputError(
                f"{foreign[0]} would be replaced, but gatelab did not write it, or it was edited since; "
                "move it, or choose another folder."
            )

    def remove(self, pattern: str) -> None:
        """Deletes gatelab's own files among those that match, and the folders that this leaves empty."""
        for path in self.owned(self.folder.glob(pattern)):
            path.unlink()
            for folder in path.parents:
                if folder.is_symlink() or any(folder.iterdir()):
                    break
                folder.rmdir()

    def _entries(self) -> set[str]:
        if self.path.exists():
            return set(self.path.read_text(encoding="ascii", errors="replace").splitlines())
        return set(map(self._entry, files.files_in(self.folder)))

    def _entry(self, path: Path, contents: Path | None = None) -> str:
        name = Path(os.path.relpath(path, self.folder)).as_posix()
        checksum = 0
        with (contents or path).open("rb") as file:
            while chunk := file.read(2**20):
                checksum = zlib.crc32(chunk, checksum)
        return json.dumps([name, checksum])

    def _append(self, entries: Iterable[str]) -> None:
        # The break comes first, so that a line cut short by a full disk does not spoil the next.
        with self.path.open("a", encoding="ascii") as file:
            file.write("".join(f"\n{entry}" for entry in entries))
