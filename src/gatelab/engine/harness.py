"""What surrounds training on every engine: the Trainer's options, logging, checkpoints and signals."""

import inspect
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.loggers.logger import DummyLogger

from gatelab import checkpoint
from gatelab.engine import devices, limits
from gatelab.engine.autosave import Autosave
from gatelab.engine.interruption import Interruption
from gatelab.errors import InputError, flag, number, one_of, refuse, whole_number
from gatelab.history import LAST_STEP
from gatelab.population import Population

LOGGED_POINTS = 100
USUAL_UPDATES = 5000  # a run with no limit logs as often as one of this length
TRAINER_DEFAULTS = {name: p.default for name, p in inspect.signature(Trainer).parameters.items()}


@dataclass
class Harness:
    options: dict[str, Any]  # the Trainer's arguments
    callbacks: Callable[[], list[Callback]] = list  # called for each fit, since callbacks have state
    logger: Logger | None = None  # it follows the first network
    folder: Path | None = None  # for checkpoints; without it nothing is saved
    checkpoint_every: int | None = None
    config: dict[str, Any] = field(default_factory=dict)  # stored in checkpoints
    on_progress: Callable[[float], None] = lambda _share: None
    interruption: Interruption = field(default_factory=Interruption)
    autosave: Autosave = field(default_factory=Autosave)
    batches_per_epoch: int = 1

    def __post_init__(self) -> None:
        options = self.options = {
            "accelerator": "cpu",
            "devices": 1,
            "check_val_every_n_epoch": None,
        } | self.options
        for name, value in options.items():
            if name not in TRAINER_DEFAULTS or name in ("logger", "callbacks"):
                raise refuse(f"trainer.{name}", value, "Lightning's Trainer takes no such option here.")
        self.max_steps = limits.updates_allowed(options, self.batches_per_epoch)
        if options.get("log_every_n_steps") is not None:
            whole_number("trainer.log_every_n_steps", options["log_every_n_steps"], 1)
        if options.get("gradient_clip_val") is not None:
            number("trainer.gradient_clip_val", options["gradient_clip_val"])
        if options.get("gradient_clip_algorithm") is not None:
            one_of("trainer.gradient_clip_algorithm", options["gradient_clip_algorithm"], ("norm", "value"))
        if not flag("trainer.enable_checkpointing", options.get("enable_checkpointing", True)):
            self.folder = None
        if self.checkpoint_every is not None:
            whole_number("checkpoint_every", self.checkpoint_every, 1)
            if options.get("enable_checkpointing") is False:
                raise refuse(
                    "checkpoint_every", self.checkpoint_every, "trainer.enable_checkpointing is false."
                )
        if any(word in str(options.get("strategy")) for word in ("spawn", "fork", "notebook")):
            raise refuse(
                "trainer.strategy", options["strategy"], "its results stay in other processes; use ddp."
            )
        self.options, self.gpus = devices.placed(options)

    @property
    def has_limit(self) -> bool:
        return self.max_steps < LAST_STEP

    def trainer(
        self, own: list[Callback], logged: bool = True, points: int = LOGGED_POINTS, **replaced: Any
    ) -> Trainer:
        """A Trainer that runs the engine's `own` callbacks before the user's."""
        callbacks = [*own, TrueSteps(), *self.callbacks()]
        length = self.max_steps if self.has_limit else USUAL_UPDATES
        every = self.options.get("log_every_n_steps") or max(1, length // points)
        by_steps = self.options["check_val_every_n_epoch"] is None
        options: dict[str, Any] = {"num_sanity_val_steps": 0, "enable_model_summary": False} | self.options
        options |= {
            "log_every_n_steps": every,
            "val_check_interval": options.get("val_check_interval") or (every if by_steps else None),
            "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
            # Lightning's own bar would count the batches of one epoch of one network.
            "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
            "enable_autolog_hparams": False,
            **replaced,
        }
        for name in ("max_steps", "max_epochs"):  # with neither, Lightning would stop after 1,000 epochs
            if options.get(name) is None:
                options[name] = limits.NO_LIMIT
        try:
            # A dummy rather than none, so that code which uses the logger runs the same for every network.
            return Trainer(
                logger=self.logger if logged and self.logger else DummyLogger(),
                callbacks=callbacks,
                **options,
            )
        except (MisconfigurationException, ValueError, TypeError) as error:
            raise InputError(f"trainer: {error}") from error

    def is_checkpoint_step(self, step: int) -> bool:
        return bool(self.folder and self.checkpoint_every and step and step % self.checkpoint_every == 0)

    @property
    def is_save_due(self) -> bool:
        return self.folder is not None and self.autosave.is_due

    def path(self, step: int | None = None) -> Path:
        assert self.folder is not None
        return self.folder / ("last.ckpt" if step is None else f"step_{step}.ckpt")

    def save(self, population: Population, step: int | None = None) -> None:
        if self.folder is not None:
            checkpoint.save(self.path(step), population, self.config)


def fit_from(loader: Any, trainer: Trainer, module: LightningModule, data: LightningDataModule) -> None:
    """`fit` takes a loader or a data module, not both, and users' code may read `trainer.datamodule`."""
    data.train_dataloader = lambda: loader  # type: ignore[method-assign]
    try:
        trainer.fit(module, datamodule=data)
    finally:
        del data.train_dataloader


class TrueSteps(Callback):
    """Logs against the updates made so far. Lightning on its own would label the first update 0."""

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        pl_module.log("step", float(trainer.global_step))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        pl_module.log("step", float(trainer.global_step), sync_dist=True)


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
        ):
            warnings.filterwarnings("ignore", message)
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
