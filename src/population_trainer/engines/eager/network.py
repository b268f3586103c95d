"""One network's `Trainer.fit`, which pauses after each update to be scored and saved."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers.logger import DummyLogger

from population_trainer.core import lightning_internals
from population_trainer.core.data.loaders import SeededOrder, each_of, is_shuffled
from population_trainer.core.errors import InputError
from population_trainer.core.loop.generators import Generators
from population_trainer.core.loop.seeded_draws import SeededDraws
from population_trainer.core.seeding import seed_all
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.tensors import picked, weights_of
from population_trainer.engines import best
from population_trainer.engines.eager.plateaus import PacedPlateaus
from population_trainer.engines.eager.resuming import Resumption
from population_trainer.engines.eager.saving import Saver, share_of_time
from population_trainer.engines.eager.scores import Scores
from population_trainer.engines.eager.sharding import Shards
from population_trainer.engines.group import Group

STEPS_OF_THE_BAR = 10  # updates between two moves of the progress bar


class OneNetwork(Callback):
    """It calls its helpers itself, since each further callback adds about 3% to a small network's update."""

    def __init__(self, group: Group, replica: int, data: Snapshot) -> None:
        self.group, self.population, self.replica = group, group.population, replica
        settings, fit = self.population.settings_of(replica), group.fit
        is_first, options = group.has_first and replica == 0, fit.own_options(settings)
        if replica in group.firsts and not (is_first and fit.logger):
            options["logger"] = _KeepingLogger(self.population.logs.setdefault(replica, {}))
        self.draws, self.undoing = SeededDraws(settings["seed"]), ExitStack()
        self.trainer = fit.trainer([self.draws, self], is_first, **options)
        seed_all(settings["seed"])
        self.module = self.population.factory.build_unseeded(settings, is_set_up=False)
        self.generators = Generators(data, self.trainer.strategy.root_device)
        self.scores = Scores(group, replica, self.trainer, self.module, self.generators)
        self.saver = Saver(self.scores, Snapshot(self.module))
        self.plateaus = PacedPlateaus(self.trainer, self.scores.validation_names)
        is_resumed = self.scores.step > 0 or "resume" in self.saver.saved
        self.resumption = Resumption(self.scores) if is_resumed else None
        self.paused_step, self.has_started, self.has_begun_an_epoch = self.scores.step, False, False

    @property
    def callbacks(self) -> list[Callback]:
        return self.trainer.callbacks  # type: ignore[attr-defined]

    def fit(self) -> None:
        data_source = self.group.fit.data_source
        if self.resumption and (self.scores.is_stopped or self.saver.saved.get("stopped_by_callback")):
            return
        self._set_given_weights()
        self._watch_the_loop()
        try:
            with self.undoing, self.draws.drawing, data_source.lent() as data:
                self.trainer.fit(self.module, **data, ckpt_path="the population" if self.resumption else None)
        except MisconfigurationException as error:
            raise InputError(f"trainer: {error}") from error
        if self.has_begun_an_epoch or not self.resumption:
            self.scores.note_end()
            self.saver.store_as_left()

    def _watch_the_loop(self) -> None:
        """No hook of a callback comes after validation and the schedulers, or after the module's own hook."""
        loop, strategy = self.trainer.fit_loop, self.trainer.strategy
        self._call_around(loop, "on_run_start", after=self._after_train_start)
        self._call_around(loop.epoch_loop, "on_run_start", self._before_epoch_start, self._after_epoch_start)
        self._call_around(
            loop.epoch_loop, "on_advance_end", self.saver.try_saving_first_batch, self._after_batch
        )
        self._call_around(loop, "on_advance_end", after=self._after_epoch)
        self._call_around(strategy, "save_checkpoint", before=self.saver.add_population)
        vars(strategy).update(process_dataloader=self._loader_for_lightning)

    def _call_around(
        self, owner: Any, method: str, before: Callable | None = None, after: Callable[[], None] | None = None
    ) -> None:
        original = getattr(owner, method)

        def watched(*arguments: Any, **keywords: Any) -> None:
            # A finder of the rate or of the batch size runs the loop for its trials, without the callbacks.
            is_real = self.has_started and self in self.callbacks
            if before and is_real:
                before(*arguments)
            original(*arguments, **keywords)
            if after and is_real:
                after()

        setattr(owner, method, watched)

    def _loader_for_lightning(self, loader: Any) -> Any:
        trainer, sampled = self.trainer, self.group.fit.data_source.sampled
        if not trainer.training:
            return loader
        self.generators.remember("iterator")
        if is_shuffled(loader):
            order = SeededOrder(loader, self.scores.seed, partial(self._epoch_of, loader))
            self.undoing.enter_context(patch.object(loader.batch_sampler, "sampler", order))
        if sampled and trainer.world_size > 1:  # Lightning itself divides a DataLoader
            self.callbacks.insert(0, loader := Shards(loader, sampled.sampler, trainer))
        return loader

    def _epoch_of(self, loader: Any) -> int | None:
        is_trained_on = self.trainer.training and any(
            loader is one for one in each_of(self.trainer.train_dataloader)
        )
        return self.trainer.current_epoch if is_trained_on else None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        for callback in self.callbacks if len(self.group.whole.population) > 1 else ():
            if isinstance(callback, ModelCheckpoint):
                callback.dirpath = best.folder_for(callback, self.group, self.replica)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.has_started = True
        if not self.resumption:
            self._set_given_weights()  # again, for the layers that `setup` has made
        self.saver.note_set_up()

    def on_train_start(self, *_: Any) -> None:
        self.plateaus.take_over()

    def on_train_epoch_start(self, trainer: Trainer, *_: Any) -> None:
        self.scores.epoch = trainer.current_epoch

    def on_validation_end(self, *_: Any) -> None:
        self.scores.note_lightnings_validation()
        self.plateaus.step()

    def _set_given_weights(self) -> None:
        weights, given = weights_of(self.module), picked(self.population.given_weights, self.replica)
        for name in given.keys() & weights.keys():
            weights[name].detach().copy_(given[name])

    def _after_train_start(self) -> None:
        if self.resumption:
            self.resumption.after_train_start()
        else:
            self._score()

    def _before_epoch_start(self, *_: Any) -> None:
        if self.trainer.current_epoch and self.saver.may_save_within_epoch:
            self.generators.remember("iterator")

    def _after_epoch_start(self) -> None:
        if self.saver.may_save_within_epoch:
            self.generators.remember("first batch")
        if not self.has_begun_an_epoch:
            if self.resumption:
                self.resumption.after_epoch_start()
            self.saver.attributes.note_start()
        self.has_begun_an_epoch = True

    def _after_batch(self) -> None:
        if not (
            lightning_internals.has_had_last_batch(self.trainer)
            or lightning_internals.is_accumulating(self.trainer)
        ):
            self._pause()

    def _after_epoch(self) -> None:
        """An epoch that the end of the run cut short gives no scores, and a longer run goes on within it."""
        if lightning_internals.has_had_last_batch(self.trainer) or not self.trainer.fit_loop.epoch_loop.done:
            self.scores.note_epoch()
            self._pause()

    def _score(self) -> None:
        self.scores.note_updates()
        self.trainer.should_stop |= self.scores.is_stopped

    def _pause(self) -> None:
        group, step = self.group, self.trainer.global_step
        steps, self.paused_step = range(self.paused_step + 1, step + 1), step
        self._score()
        self.saver.save_if_due(steps)
        if group.is_publishing_due:
            group.publish()
        if any(step % STEPS_OF_THE_BAR == 0 or self.population.history.is_mark(step) for step in steps):
            share = max(step / max(1, group.fit.max_steps), share_of_time(self.trainer))
            group.show_progress((self.replica + min(1.0, share)) / len(self.population))


class _KeepingLogger(DummyLogger):
    """Keeps one network's logs by step, for a sweep to pass on."""

    def __init__(self, rows: dict[int, dict[str, float]]) -> None:
        super().__init__()
        self.rows = rows

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        self.rows[int(step or 0)] = self.rows.get(int(step or 0), {}) | metrics
