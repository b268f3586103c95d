"""Notes which run of a tracking service belongs to a folder, and how far it has been logged."""

import json
from pathlib import Path

from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger

from population_trainer.core.system.atomic import overwriting

BOOKMARK = ".gatelab-logged"


class Bookmark:
    """TensorBoard's files say so themselves, and the CSV logger starts a whole new file."""

    def __init__(self, folder: Path | None) -> None:
        self.path = folder and folder / BOOKMARK
        self.noted = json.loads(self.path.read_bytes()) if self.path and self.path.exists() else {}

    def run_id_for(self, kind: type) -> str | None:
        return self.noted.get(kind.__name__, {}).get("id")

    def step_for(self, logger: Logger) -> int:
        """The last one that its run has, or -1."""
        noted = self.noted.get(type(logger).__name__)
        return noted["step"] if noted and noted["id"] == str(logger.version) else -1

    def write(self, logger: Logger, step: int) -> None:
        if self.path and not isinstance(logger, TensorBoardLogger | CSVLogger):
            self.noted[type(logger).__name__] = {"id": str(logger.version), "step": step}
            with overwriting(self.path) as file:
                file.write(json.dumps(self.noted).encode())
