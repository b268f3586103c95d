"""The one place that touches Lightning's private counters, to resume a fit or to skip ahead in one."""

from typing import Any

from lightning import Trainer


def seek(trainer: Trainer, updates: int, batches: int, batches_per_epoch: int) -> None:
    """Make `global_step`, `current_epoch` and the logging and validation cadence those of a longer fit."""
    loop = trainer.fit_loop.epoch_loop
    loop.automatic_optimization.optim_progress.optimizer.step.total.completed = updates
    loop.manual_optimization.optim_step_progress.total.completed = updates
    loop._batches_that_stepped = updates
    loop.batch_progress.total.ready = batches
    epochs: Any = trainer.fit_loop.epoch_progress.current
    epochs.processed = epochs.completed = batches // batches_per_epoch


def start_epoch_at(trainer: Trainer, batch: int) -> None:
    trainer.fit_loop.epoch_loop.batch_progress.current.ready = batch
