"""One call of `fit`, as every engine sees it: the data, the Trainer's options, saving and signals."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import (
    Checkpoint,
    EarlyStopping,
    LearningRateMonitor,
    ModelCheckpoint,
    ModelSummary,
    ProgressBar,
    RichModelSummary,
)
from lightning.pytorch.loggers import Logger
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities.types import LRSchedulerConfig

from population_trainer.core import lightning_internals
from population_trainer.core.data.source import DataSource
from population_trainer.core.errors import Unsupported, flag, number, one_of, refuse, whole_number
from population_trainer.core.grid.swept import SweptOption
from population_trainer.core.history import LAST_STEP
from population_trainer.core.loop import devices, limits, scheduling
from population_trainer.core.loop.cadence import Cadence
from population_trainer.core.loop.trainers import new_trainer
from population_trainer.core.scoring import JudgingRules
from population_trainer.core.state.copying import copy_of
from population_trainer.core.system.interruption import Interruption
from population_trainer.core.tensors import MAX_VALUES

LOGGED_POINTS = 100
CLOSEST_MARKS = 10  # updates; a shorter run has enough logarithmic marks
EVEN_RECORDS = 2_500_000  # networks times even marks
USUAL_UPDATES = 5000  # a run with no limit logs as often as one of this length
LIGHTNINGS_EPOCHS = 1000  # what Lightning runs when it has no limit at all
WATCHING_CALLBACKS = ModelSummary, RichModelSummary, LearningRateMonitor
TRAINER_DEFAULTS = {name: p.default for name, p in inspect.signature(Trainer).parameters.items()}


class Fit:
    def __init__(
        self,
        data_source: DataSource,
        options: dict[str, Any],
        judging: JudgingRules,
        callbacks: list[Callback],
        logger: Logger | None,
        checkpoint_every: int | None,
        *,
        run_folder: Path | None,
        grid: Mapping[str, Sequence[Any]],
        networks: int,
        is_followed: bool,
    ) -> None:
        """`networks` counts those of all a job's parts. A fit `is_followed` if a sweep logs for it."""
        self.data_source, self.logger, self.networks, self.is_followed = (
            data_source,
            logger,
            networks,
            is_followed,
        )
        self.callbacks = callbacks
        #: Callbacks that act on a validation's scores, which the fast engines do for all networks at once.
        self.watchers: list[Any] = list(filter(_is_watcher, callbacks))
        self.acting_callbacks = list(filter(is_acting, callbacks))
        # A callback may hold the dataset to change it, so its copies must hold that very dataset.
        self._data_objects = tuple(data_source.objects().values()) if self.acting_callbacks else ()
        self._unused_callbacks = self._copies_of(callbacks)
        self.judging = replace(judging, judged_batches=data_source.judged_batches)
        options = {"accelerator": "auto", "devices": 1, "default_root_dir": run_folder} | options
        self.swept = {name: value.key for name, value in options.items() if isinstance(value, SweptOption)}
        for name, key in self.swept.items():
            for value in grid[key]:
                _check_options({name: value}, judging)
        options |= dict.fromkeys(self.swept)
        _check_options(options, judging)
        _check_validation_interval(options, data_source.batches_per_epoch)
        ends_by_itself = judging.can_stop or options.get("max_time") or options.get("max_epochs") is not None
        if not ends_by_itself and limits.limit_of(options, "max_steps") is None:
            options["max_epochs"] = LIGHTNINGS_EPOCHS
        self.options, self.gpus = devices.placed(options)
        self.max_steps = limits.updates_allowed(self.options, data_source.batches_per_epoch)
        batches = limits.batches_allowed(self.options, data_source.batches_per_epoch)
        self.cadence = Cadence(batches, self.options.get("accumulate_grad_batches", 1))
        is_saved = flag("trainer.enable_checkpointing", options.get("enable_checkpointing", True))
        self.folder: Path | None = run_folder / "checkpoints" if run_folder and is_saved else None
        self.checkpoint_every = checkpoint_every
        if checkpoint_every is not None:
            whole_number("checkpoint_every", checkpoint_every, 1)
            if self.folder is None:
                fix = (
                    "this writes no files; use train.py."
                    if is_saved
                    else "trainer.enable_checkpointing is false."
                )
                raise refuse("checkpoint_every", checkpoint_every, fix)
        self.interruption = Interruption()

    @property
    def has_limit(self) -> bool:
        return self.max_steps < LAST_STEP

    def own_options(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Those that differ between the networks."""
        return {name: settings[key] for name, key in self.swept.items()}

    def logging_interval(self, points: int = LOGGED_POINTS) -> int:
        length = self.max_steps if self.has_limit else USUAL_UPDATES
        return self.options.get("log_every_n_steps") or max(1, length // points)

    @property
    def recording_interval(self) -> int | None:
        """Between the history's even marks. By default a huge population gets fewer, to spare memory."""
        networks = self.networks
        if every := self.options.get("log_every_n_steps"):
            if (
                self.has_limit
                and not self.judging.can_stop
                and networks * self.max_steps > every * MAX_VALUES
            ):
                fix = f"the curves of {networks:,} networks would not fit in memory; log less often."
                raise refuse("trainer.log_every_n_steps", every, fix)
            return every
        if not self.has_limit:
            return None
        usual = self.logging_interval()
        thinning = max(math.ceil(CLOSEST_MARKS / usual), math.ceil(networks * LOGGED_POINTS / EVEN_RECORDS))
        return usual * thinning

    @property
    def _validation_options(self) -> tuple[int | None, int | float | None]:
        """The epochs between validations, and the batches or the share of an epoch. None is a whole one."""
        epochs, batches = (
            self.options.get("check_val_every_n_epoch", 1),
            self.options.get("val_check_interval"),
        )
        return epochs, None if epochs is not None and repr(batches) == "1.0" else batches

    @cached_property
    def validation_interval(self) -> int:
        """In updates, for a fit in which Lightning's validations come at equal distances."""
        epochs, batches = self._validation_options
        if epochs is None and not isinstance(batches, float):
            return max(1, (batches or self.logging_interval()) // self.cadence.accumulated)
        if epochs is not None and batches is None:
            return epochs * self.cadence.updates
        if isinstance(batches, float):
            batches = max(1, int(batches * self.cadence.batches))
        if epochs == 1 and isinstance(batches, int) and self.cadence.batches % batches == 0:
            return max(1, batches // self.cadence.accumulated)
        raise Unsupported("trainer.val_check_interval does not divide an epoch evenly")

    @property
    def validates_between_updates(self) -> bool:
        """False if Lightning counts the batches to a validation while it accumulates their gradients."""
        epochs, batches = self._validation_options
        return self.cadence.accumulated == 1 or (epochs is not None and batches is None)

    def plateau_period(self, config: LRSchedulerConfig) -> int | None:
        """The updates between the steps of one that watches a validation score, if each comes with one.

        Where Lightning would step it before the first validation and fail, it steps at each validation.
        """
        period = scheduling.period_of(config, self.cadence)
        if period and period < self.validation_interval and config.strict:
            return self.validation_interval
        return period if period and period % self.validation_interval == 0 else None

    def _copies_of(self, callbacks: list[Callback]) -> list[Callback]:
        """Made together, since one may hold another."""
        together = SimpleNamespace(callbacks=callbacks, attributes=list(map(vars, callbacks)))
        return copy_of(together, self._data_objects).callbacks

    def stepped_trainer(
        self, own: list[Callback], is_first: bool, only_acting: bool, **replaced: Any
    ) -> Trainer:
        """For the fast engines, which count the batches and stand in for the watchers."""
        replaced = {"limit_train_batches": None, "overfit_batches": 0} | replaced
        return self.trainer(
            own, is_first, is_acting if only_acting else lambda c: not _is_watcher(c), **replaced
        )

    def trainer(
        self, own: list[Callback], is_first: bool, is_kept: Callable[[Callback], bool] = bool, **replaced: Any
    ) -> Trainer:
        """A Trainer for one network. The first has the logger and the callbacks; the others get copies."""
        users = list(filter(is_kept, self.callbacks if is_first else self._copies_of(self._unused_callbacks)))
        is_logged = "logger" in replaced or (is_first and self.logger)
        callbacks = [*own, *([TrueSteps()] if is_logged else []), *users]
        options: dict[str, Any] = {"enable_model_summary": False} | self.options
        if options.get("check_val_every_n_epoch", 1) is None and options.get("val_check_interval") is None:
            options["val_check_interval"] = self.logging_interval()
        if self.logger or self.is_followed:
            options["log_every_n_steps"] = self.logging_interval()
        options |= {
            "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
            # Lightning's own bar would count the batches of one epoch of one network.
            "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
            "enable_autolog_hparams": False,
            # A dummy rather than none, so that code which uses the logger runs the same for every network.
            "logger": self.logger if is_first and self.logger else DummyLogger(),
            **replaced,
        }
        for name in ("max_steps", "max_epochs"):  # with neither, Lightning would stop after 1,000 epochs
            if options.get(name) is None:
                options[name] = limits.NO_LIMIT
        return new_trainer(options | {"callbacks": callbacks})


def is_acting(callback: Callback) -> bool:
    return not (_is_watcher(callback) or _only_logs(callback))


def _only_logs(callback: Callback) -> bool:
    """A class says so itself, since a subclass may do more."""
    return type(callback) in WATCHING_CALLBACKS or bool(vars(type(callback)).get("only_watches"))


def _is_watcher(callback: Callback) -> bool:
    if type(callback) is ModelCheckpoint:
        keeps_the_best = callback.monitor and callback.save_top_k >= 1 and not callback.save_weights_only
        return bool(keeps_the_best) and lightning_internals.saves_at_each_validation(callback)
    return type(callback) is EarlyStopping


def _check_validation_interval(options: dict[str, Any], batches: int) -> None:
    """Lightning itself checks a duration as its Trainer is made, but a number only once it trains."""
    key, value = "trainer.val_check_interval", options.get("val_check_interval")
    if isinstance(value, bool) or (isinstance(value, int | float) and not value > 0):
        raise refuse(key, value, "use a number of batches of at least 1, a share of an epoch, or a duration.")
    counts_in_epochs = options.get("check_val_every_n_epoch", 1) is not None
    most = limits.batches_allowed(options, batches)
    if counts_in_epochs and options.get("limit_val_batches") != 0 and isinstance(value, int) and value > most:
        fix = f"an epoch ends at batch {most:,}; use fewer, or set trainer.check_val_every_n_epoch=null."
        raise refuse(key, value, fix)


def _check_options(options: dict[str, Any], judging: JudgingRules) -> None:
    for name, value in options.items():
        if name not in TRAINER_DEFAULTS:
            raise refuse(f"trainer.{name}", value, "Lightning's Trainer takes no such option here.")
        if value is None:
            continue
        if name in ("log_every_n_steps", "check_val_every_n_epoch", "accumulate_grad_batches"):
            whole_number(f"trainer.{name}", value, 1)
        elif name == "gradient_clip_val":
            number("trainer.gradient_clip_val", value)
        elif name == "gradient_clip_algorithm":
            one_of("trainer.gradient_clip_algorithm", value, ("norm", "value"))
        elif name in ("min_steps", "min_epochs") and value and judging.can_stop:
            raise refuse(f"trainer.{name}", value, "it would overrule stop.*; use one or the other.")
        elif name == "strategy" and any(word in str(value) for word in ("spawn", "fork", "notebook")):
            raise refuse("trainer.strategy", value, "its results stay in other processes; use ddp.")


class TrueSteps(Callback):
    """Logs against the updates made so far. Lightning on its own would label the first update 0."""

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        pl_module.log("step", float(trainer.global_step))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        pl_module.log("step", float(trainer.global_step), sync_dist=True)
