"""Takes a real `Trainer.fit` a piece at a time, from any place in the run, through Lightning's private loops.

A count may be an int, or the tensor that stands for one while the loop is recorded.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn
from unittest.mock import patch

from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.trainer import call
from lightning.pytorch.trainer.connectors.logger_connector.fx_validator import _FxValidator
from lightning.pytorch.trainer.states import TrainerFn, TrainerStatus
from lightning.pytorch.utilities import parsing
from lightning.pytorch.utilities.model_helpers import is_overridden

from population_trainer.core.errors import Unsupported

BATCH_HOOKS = "on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"


class _Started(BaseException):
    """Leaves `fit` just before its first epoch."""


class _Fetched:
    """What Lightning's loop needs of its iterator, for one batch."""

    def __init__(self, batch: Any, done: bool) -> None:
        self.batch, self.done = batch, done

    def __next__(self) -> tuple[Any, int, int]:
        return self.batch, 0, 0


class Unread:
    """A loader of which Lightning learns only the length."""

    def __init__(self, batches: int) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return self.batches

    def __iter__(self) -> Iterator[Any]:
        return iter(())


class SteppedFit:
    """The module and the data have been set up already. `data` keeps its hooks, and gets other loaders."""

    def __init__(
        self, trainer: Trainer, module: LightningModule, data: LightningDataModule, batches: int, val: Any
    ) -> None:
        self.trainer, self.module, self.data, self.batches = trainer, module, copy.copy(data), batches
        self.fit_loop, self.epoch_loop = trainer.fit_loop, trainer.fit_loop.epoch_loop
        self.val_loop, self.progress = self.epoch_loop.val_loop, self.epoch_loop.batch_progress
        vars(self.data).update(dict.fromkeys(("prepare_data", "setup", "teardown"), lambda stage="": None))
        vars(self.data).update(train_dataloader=lambda: Unread(batches), val_dataloader=lambda: val)
        vars(self.data).update(
            {name: getattr(data, name) for name in BATCH_HOOKS if is_overridden(name, data)}
        )
        self._fetched: Any = None
        vars(trainer._data_connector).update(prepare_data=lambda: None)

    def start(self) -> None:
        """All that `fit` does before its first epoch."""

        def run() -> NoReturn:
            self.fit_loop.setup_data()
            if not self.fit_loop.skip:
                self.fit_loop.reset()
                self.fit_loop.on_run_start()
            raise _Started

        trainer = self.trainer
        done = [hook for hook in ("setup", "configure_model") if is_overridden(hook, self.module)]
        trainer.state.fn, trainer.state.status, trainer.training = (
            TrainerFn.FITTING,
            TrainerStatus.RUNNING,
            True,
        )
        vars(self.fit_loop).update(run=run)
        vars(self.module).update(dict.fromkeys(done, _nothing))
        try:
            # Lightning would try to pickle the hyperparameters, which tells a swept number from a float.
            with suppress(_Started), patch.object(parsing, "clean_namespace", _nothing):
                trainer._fit_impl(self.module, datamodule=self.data)
        finally:
            for name in done:
                del vars(self.module)[name]

    def leave_schedulers_alone(self, instead: Callable[[], None] = lambda: None) -> None:
        """`instead` is called where Lightning would step them."""

        def update(*_: Any, **__: Any) -> None:
            if not self.epoch_loop._should_accumulate():
                instead()

        vars(self.epoch_loop).update(update_lr_schedulers=update)

    def go_to(self, updates: Any, batches: Any, is_within_epoch: Any = False) -> None:
        """To where so many are done. After an epoch's last batch, that is within it or before the next."""
        steps = self.epoch_loop.automatic_optimization.optim_progress.optimizer.step
        steps.total.completed = self.epoch_loop.manual_optimization.optim_step_progress.total.completed = (
            updates
        )
        epochs: Any = self.fit_loop.epoch_progress.current
        epoch, index = (batches - is_within_epoch) // self.batches, (batches - is_within_epoch) % self.batches
        epochs.ready = epochs.started = epochs.processed = epochs.completed = epoch
        is_fixed = self.batches == 1 and isinstance(is_within_epoch, bool)  # which spares a branch
        self.progress.current.ready = int(is_within_epoch) if is_fixed else index + is_within_epoch
        self.progress.total.ready, self.progress.is_last_batch = batches, False
        self.trainer.training = True

    def log_as_after(self, updates: int) -> None:
        self.epoch_loop._batches_that_stepped = updates

    @property
    def counts(self) -> tuple[Any, Any]:
        """The updates and the batches so far."""
        return self.epoch_loop.global_step, self.progress.total.ready

    @property
    def starts_epoch(self) -> bool:
        return bool(self.progress.current.ready == 0)

    def start_epoch(self) -> None:
        self.fit_loop.on_advance_start()

    def train(self, batch_after: Callable[[Any, bool], Any]) -> bool:
        """The batches of one update, or one batch with manual optimisation. Says if the epoch is over."""
        while True:
            is_last = bool(self.progress.current.ready + 1 == self.batches)
            self._fetched = _Fetched(batch_after(self.progress.total.ready, is_last), is_last)
            try:
                self.epoch_loop.advance(self._fetched)
            except StopIteration:
                raise Unsupported("on_train_batch_start leaves the epoch") from None
            if not self.epoch_loop._should_accumulate():
                return is_last

    @property
    def is_validation_due(self) -> bool:
        return bool(self.epoch_loop._should_check_val_fx(self._fetched))

    def validate(self) -> None:
        self.trainer.validating = True
        within_epoch = self.trainer._logger_connector._first_loop_iter
        call._call_lightning_module_hook(self.trainer, "on_validation_model_zero_grad")
        self.val_loop.run()
        self.trainer.training, self.trainer._logger_connector._first_loop_iter = True, within_epoch

    def replace_validation(self, run: Callable[[], object]) -> None:
        vars(self.val_loop).update(run=run)

    def test_in_place_of_validation(self) -> None:
        """Lightning's evaluation loop calls the hooks of whichever stage its Trainer is in."""
        kind = type(self.trainer)
        members = {"validating": property(lambda _: False, kind.testing.fset), "enable_validation": True}  # type: ignore[attr-defined]
        self.trainer.__class__ = type(kind.__name__, (kind,), members)
        self.val_loop._combined_loader = None

    def start_validation(self) -> None:
        if not self.trainer.sanity_checking:
            call._call_lightning_module_hook(self.trainer, "on_validation_model_zero_grad")
        self.val_loop.setup_data()
        self.val_loop.reset()
        self.val_loop.on_run_start()

    def validate_batch(self, batch: Any, index: Any, loader: int) -> None:
        self.val_loop._evaluation_step(batch, index, loader, None)

    def end_validation(self) -> None:
        self.val_loop.on_run_end()
        if not self.trainer.sanity_checking:
            self.trainer.training = True

    def end_epoch(self) -> None:
        self.fit_loop.on_advance_end()

    def end(self) -> None:
        """All that `fit` does after its last epoch."""
        self.fit_loop.on_run_end()
        call._call_callback_hooks(self.trainer, "on_fit_end")
        call._call_lightning_module_hook(self.trainer, "on_fit_end")
        call._call_teardown_hook(self.trainer)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Tells the callbacks and the loggers of an error, and frees the device, as `fit` does."""
        try:
            yield
            self.trainer.state.status = TrainerStatus.FINISHED
        except BaseException as error:
            call._interrupt(self.trainer, error)
            raise
        finally:
            self.trainer._teardown()

    @property
    def callback_metrics(self) -> dict[str, Any]:
        return self.trainer._logger_connector._callback_metrics

    @property
    def limits(self) -> tuple:
        """What a hook would change to make the run longer or shorter."""
        loop = self.fit_loop
        batches = self.batches if loop._combined_loader is None else loop.max_batches
        return loop.max_epochs, loop.max_steps, batches, loop._skip_backward, self.trainer.should_stop


def _nothing(*_: Any, **__: Any) -> None:
    pass


def logging_place(module: LightningModule, on_step: Any, on_epoch: Any) -> tuple[str, bool, bool, Any, Any]:
    """The hook that is logging, its `on_step` and `on_epoch`, and any batch and loader's index."""
    hook, results = str(module._current_fx_name), module.trainer._results
    assert results is not None
    levels = _FxValidator.check_logging_and_get_default_levels(hook, on_step=on_step, on_epoch=on_epoch)
    return hook, *levels, results.batch, results.dataloader_idx
