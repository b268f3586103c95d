"""Makes Lightning's own Trainers, which leave the signals and the terminal to this package."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from population_trainer.core import lightning_internals
from population_trainer.core.errors import InputError

#: The options of a Trainer that prints and writes nothing.
SILENT = dict.fromkeys(
    ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
)


def new_trainer(options: dict[str, Any]) -> Trainer:
    try:
        trainer = Trainer(**options)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"trainer: {error}") from error
    lightning_internals.leave_signals_alone(trainer)
    return trainer


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hides Lightning's banners and tips, and its warnings that do not apply to tiny in-memory data."""
    loggers = [logging.getLogger(f"lightning.{package}") for package in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for message in (
            "The number of training batches",
            "GPU available but not used",
            ".*LeafSpec",
            "The `srun`",
            ".*does not have many workers",
            "You have overridden .* but have passed in a `LightningDataModule`",
            "You defined a `validation_step` but have no",
            "You passed in a `val_dataloader` but have no",
        ):
            warnings.filterwarnings("ignore", message)
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
