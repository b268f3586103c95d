"""One network's `Trainer.fit`, which pauses after each update to be scored and saved."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any
from unittest.mock import patch

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ModelCheckpoint, Timer
from lightning.pytorch.loggers.logger import DummyLogger

from population_trainer import checkpoint, scoring
from population_trainer.backends import best
from population_trainer.backends.eager import saving
from population_trainer.backends.eager.attributes import Attributes
from population_trainer.backends.eager.plateaus import PacedPlateaus
from population_trainer.backends.eager.randomness import Generators, SeededDraws, SeededOrder
from population_trainer.backends.eager.resuming import ResumePoint, Resumption
from population_trainer.backends.eager.scores import Scores
from population_trainer.backends.eager.sharding import Shards
from population_trainer.backends.group import Group
from population_trainer.blueprint import has_setup
from population_trainer.data.loaders import is_shuffled
from population_trainer.errors import InputError
from population_trainer.seeding import seed_all
from population_trainer.state.snapshot import Snapshot
from population_trainer.tensors import picked, weights_of
from population_trainer.tracing import guards, private

STEPS_OF_THE_BAR = 10  # updates between two moves of the progress bar


class OneNetwork(Callback):
    def __init__(self, group: Group, replica: int, data: Snapshot) -> None:
        self.group, self.population, self.replica = group, group.population, replica
        settings, fit = self.population.settings_of(replica), group.fit
        self.seed, self.extras = settings["seed"], self.population.extras.get(replica, {})
        self.scores, self.draws = Scores(self.population, replica, fit), SeededDraws(self.seed)
        is_first, options = group.has_first and replica == 0, fit.own_options(settings)
        if replica in group.firsts and not (is_first and fit.logger):
            options["logger"] = _KeepingLogger(self.population.logs.setdefault(replica, {}))
        own = [self, self.draws, self.scores, PacedPlateaus(self.scores.validation_names)]
        self.trainer = fit.trainer(own, is_first, **options)
        self.generators = Generators(data, self.trainer.strategy.root_device)
        self.epoch_generators: dict[str, Any] = {}  # their states as this epoch began
        self.resumption: Resumption | None = None
        self.last_point: ResumePoint | None = None
        self.undoing, self.has_trained = ExitStack(), False
        self.steps = range(self.scores.step, self.scores.step + 1)  # the updates up to the latest pause
        seed_all(self.seed)
        self.module = self.population.blueprint.build_unseeded(settings, is_set_up=False)
        self.as_built = Snapshot(self.module)

    def fit(self) -> None:
        fit, trainer = self.group.fit, self.trainer
        is_resumed = self.scores.step > 0 or "resume" in self.extras
        if is_resumed and (self._is_stopped or self.extras.get("stopped_by_callback")):
            return
        if fit.feed.sampled:
            fit.feed.sampled.step = 0
        self.scores.watch(trainer, self.module, self.generators)
        self._set_given_weights()
        self._watch_the_loop()
        if is_resumed:
            self.resumption = Resumption(self.population, self.replica, fit, trainer)
        try:
            with self.undoing, self.draws.drawing, fit.feed.lent() as data:
                trainer.fit(self.module, **data, ckpt_path="the population" if is_resumed else None)
        except MisconfigurationException as error:
            raise InputError(f"trainer: {error}") from error
        if is_resumed and not self.has_trained:
            return
        self.scores.note_end()
        self._store_as_left()
        self._save_if_numbered()

    def _watch_the_loop(self) -> None:
        """No hook of a callback comes after validation and the schedulers, or after the module's own hook."""
        loop, strategy = self.trainer.fit_loop, self.trainer.strategy
        _call_around(loop, "on_run_start", after=self._after_train_start)
        _call_around(loop.epoch_loop, "on_run_start", self._before_epoch_start, self._after_epoch_start)
        _call_around(loop.epoch_loop, "on_advance_end", after=self._after_batch)
        _call_around(loop, "on_advance_end", after=self._after_epoch)
        _call_around(strategy, "save_checkpoint", before=self._add_population)
        vars(strategy).update(process_dataloader=self._loader_for_lightning)

    def _loader_for_lightning(self, loader: Any) -> Any:
        trainer, sampled = self.trainer, self.group.fit.feed.sampled
        if not trainer.training:
            return loader
        self.epoch_generators["iterator"] = self.generators.states()
        if is_shuffled(loader):
            order = SeededOrder(loader, trainer, self.seed)
            self.undoing.enter_context(patch.object(loader.batch_sampler, "sampler", order))
        if sampled and trainer.world_size > 1:  # Lightning itself divides a DataLoader
            trainer.callbacks.insert(0, loader := Shards(loader, sampled.sampler, trainer))  # type: ignore[attr-defined]
        return loader

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        for callback in trainer.checkpoint_callbacks if len(self.group.whole.population) > 1 else ():
            if isinstance(callback, ModelCheckpoint):
                callback.dirpath = best.folder_for(callback, self.group, self.replica)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        set_up = Snapshot(pl_module) if has_setup(pl_module) else self.as_built
        self.attributes = Attributes(pl_module, set_up, self.extras.get("attributes", {}))
        if self.group.fit.folder:
            self.attributes.refuse_iterators()
        if not self.resumption:
            self._set_given_weights()  # again, for the layers that `setup` has made

    def _set_given_weights(self) -> None:
        weights, given = weights_of(self.module), picked(self.population.given_weights, self.replica)
        for name in given.keys() & weights.keys():
            weights[name].detach().copy_(given[name])

    def _after_train_start(self) -> None:
        if self.resumption:
            self.resumption.after_train_start(self.generators)
        else:
            self.scores.note_updates()
            self.trainer.should_stop |= self._is_stopped

    def _before_epoch_start(self, *_: Any) -> None:
        if self.trainer.current_epoch and self._may_save_within_epoch:
            self.epoch_generators["iterator"] = self.generators.states()

    def _after_epoch_start(self) -> None:
        if self._may_save_within_epoch:
            self.epoch_generators["first batch"] = self.generators.states()
        if not self.has_trained:
            if self.resumption:
                self.epoch_generators |= self.resumption.after_epoch_start(self.generators)
            self.attributes.note_start()

    def on_train_batch_end(self, *_: Any) -> None:
        if not self.has_trained and self.replica == 0:  # so that no work is lost to what cannot be saved
            self.attributes.changes()
            if self.group.fit.folder:
                saving.check_loadable(self._resume_point())
        self.has_trained = True

    def _after_batch(self) -> None:
        if not (private.has_had_last_batch(self.trainer) or private.is_accumulating(self.trainer)):
            self._pause()

    def _after_epoch(self) -> None:
        """An epoch that the end of the run cut short gives no scores, and a longer run goes on within it."""
        if private.has_had_last_batch(self.trainer) or not self.trainer.fit_loop.epoch_loop.done:
            self.scores.note_epoch()
            self._pause()

    def _pause(self) -> None:
        group, trainer = self.group, self.trainer
        self.steps = range(self.steps.stop, trainer.global_step + 1)
        self.scores.note_updates()
        trainer.should_stop |= self._is_stopped
        if trainer.fit_loop.done:  # the hooks that are still to come may change what a longer run needs
            with suppress(InputError):
                self.last_point = self._resume_point() if group.fit.folder else None
            return
        if any(map(group.is_checkpoint_step, self.steps)):
            self._store_midway()
            self._save_if_numbered()
        is_signalled = trainer.strategy.reduce_boolean_decision(
            bool(group.fit.interruption.signal), all=False
        )
        if trainer.is_global_zero and (is_signalled or group.is_save_due):
            # What cannot be saved now, as in the middle of pruning, leaves the last checkpoint standing.
            with group.whole.autosave.timed(), suppress(InputError):
                self._store_midway()
                group.save()
        if is_signalled or group.is_publishing_due:
            group.publish(is_closing=is_signalled)
        if is_signalled:
            raise group.fit.interruption.error()
        if any(self.population.history.is_mark(step) or step % STEPS_OF_THE_BAR == 0 for step in self.steps):
            share = max(trainer.global_step / max(1, group.fit.max_steps), _share_of_time(trainer))
            group.show_progress((self.replica + min(1.0, share)) / len(self.population))

    @property
    def _is_stopped(self) -> bool:
        return bool(self.population.progress["stopped"][self.replica])

    @property
    def _may_save_within_epoch(self) -> bool:
        return (
            bool(self.group.fit.folder or self.trainer.checkpoint_callbacks)
            and self.trainer.num_training_batches > 1
        )

    def _resume_point(self) -> ResumePoint:
        generators = self.epoch_generators | {"now": self.generators.states()}
        return saving.resume_point(self.trainer, self.attributes, generators)

    def _store_midway(self) -> None:
        """The row gets the weights of Lightning's checkpoint, in which a callback may put averaged ones."""
        point, live = self._resume_point(), self.scores.stacked_weights()
        self.scores.note_updates()
        self.scores.score(is_due=False, with_parts=True)
        weights = {name: point.checkpoint["state_dict"].get(name, t) for name, t in live.items()}
        are_live = all(weights[name].equal(t.cpu()) for name, t in live.items())
        extras = saving.extras_for(point, self.trainer, self.group.fit.cadence)
        extras |= {"attributes": point.attributes, "unchecked": not (are_live and self._can_be_checked)}
        saving.store(self.population, self.replica, self.trainer, weights, extras)

    def _store_as_left(self) -> None:
        trainer, point = self.trainer, self.last_point
        extras = saving.extras_for(point, trainer, self.group.fit.cadence) if point else {}
        extras |= {"attributes": self.attributes.changes(), "unchecked": not self._can_be_checked}
        extras["stopped_by_callback"] = (
            trainer.should_stop and not self._is_stopped and _share_of_time(trainer) < 1
        )
        weights = self.scores.stacked_weights() | weights_of(self.module)
        saving.store(self.population, self.replica, trainer, weights, extras)

    @property
    def _can_be_checked(self) -> bool:
        """Whether whoever opens a checkpoint can expect the stored scores from the stored network."""
        is_fresh = self.scores.validated_step == self.trainer.global_step
        return scoring.has_judge(self.module) or (
            is_fresh and guards.validates_alone(self.module, self.group.fit)
        )

    def _save_if_numbered(self) -> None:
        if self.trainer.is_global_zero and any(map(self.group.is_checkpoint_step, self.steps)):
            self.group.save_step(self.trainer.global_step, torch.tensor([self.replica]))

    def _add_population(self, contents: dict[str, Any], *_: Any) -> None:
        """Makes a file from Lightning's ModelCheckpoint the checkpoint of a population of this network."""
        with suppress(InputError):  # then it is Lightning's alone
            self._store_midway()
            contents.update(checkpoint.contents(self.population.part(torch.tensor([self.replica]))))


class _KeepingLogger(DummyLogger):
    """Keeps one network's logs by step, for a sweep to pass on."""

    def __init__(self, rows: dict[int, dict[str, float]]) -> None:
        super().__init__()
        self.rows = rows

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        self.rows[int(step or 0)] = self.rows.get(int(step or 0), {}) | metrics


def _call_around(
    owner: Any,
    method: str,
    before: Callable[..., None] = lambda *_: None,
    after: Callable[[], None] = lambda: None,
) -> None:
    original = getattr(owner, method)

    def watched(*arguments: Any, **keywords: Any) -> None:
        before(*arguments)
        original(*arguments, **keywords)
        after()

    setattr(owner, method, watched)


def _share_of_time(trainer: Trainer) -> float:
    """How much of `max_time` has gone."""
    for timer in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
            return 1.0 if left <= 0 else timer.time_elapsed() / (timer.time_elapsed() + left)
    return 0.0
