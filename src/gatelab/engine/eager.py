"""The reference engine: an ordinary `Trainer.fit` for each network in turn."""

import copy
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor
from torch.utils._pytree import tree_map

from gatelab import checkpoint as checkpoints
from gatelab.data import Batch, GateDataModule
from gatelab.engine import counters, handover, judging, limits
from gatelab.engine.attributes import Attributes
from gatelab.engine.harness import Harness, fit_from
from gatelab.engine.muting import is_users_own
from gatelab.engine.sharding import Shards
from gatelab.errors import InputError
from gatelab.history import is_mark
from gatelab.population import Population, Tensors, weights_of
from gatelab.schedules import Scheduler
from gatelab.state.saving import is_shared
from gatelab.state.snapshot import Snapshot


def fit(population: Population, harness: Harness, data: GateDataModule) -> None:
    population.engine = "eager"
    _check_nothing_is_shared(population)
    for replica in range(len(population)):
        population.serve(data, replica)
        keeper = Keeper(population, replica, harness, data)
        if harness.folder:
            keeper.attributes.refuse_iterators()
        keeper.observe_unnoticed()
        if keeper.has_more_to_do:
            with isolate_rng():
                _fit_one(keeper, harness, data)
        # The next network must find globals and class attributes as a run of its own would.
        if replica + 1 < len(population):
            keeper.attributes.built.restore()


def _check_nothing_is_shared(population: Population) -> None:
    saved = [path for extras in population.extras.values() for path in extras.get("attributes", ())]
    if len(population) > 1 and (shared := next(filter(is_shared, saved), None)):
        raise InputError(
            f"ckpt_path: training changed {shared}, which all networks share, so they cannot be resumed "
            "together; keep it on self, and train again."
        )


def _fit_one(keeper: "Keeper", harness: Harness, data: GateDataModule) -> None:
    trainer = harness.trainer([keeper], logged=keeper.replica == 0)
    if trainer.world_size == 1:
        return trainer.fit(keeper.module, datamodule=data)
    shards = Shards(data, is_summed=keeper.module.objective.reduction == "sum")
    _callbacks(trainer).insert(0, shards)
    fit_from(shards, trainer, keeper.module, data)


class Keeper(Callback):
    """Starts a fit from one network's row of the population, judges it, and writes it back."""

    def __init__(self, population: Population, replica: int, harness: Harness, data: GateDataModule) -> None:
        self.population, self.replica, self.harness, self.data = population, replica, harness, data
        self.extras = population.extras.get(replica, {})
        self.module = population.recipe.build_module(population.settings_of(replica))
        self.attributes = Attributes(self.module, self.extras.get("attributes", {}))
        population.load_into(self.module, replica)
        self.seed = int(population.settings["seed"][replica])
        self.step = self.saved_step = int(population.progress["steps"][replica])
        self.batches = self.batches_at_step = data.step = self.extras.get("batches", self.step)
        self.interval = judging.judging_interval(population.recipe, data)
        self.is_first_batch = True

    @property
    def has_more_to_do(self) -> bool:
        """Lightning itself counts the epochs."""
        limit = limits.limit_of(self.harness.options, "max_steps")
        is_stopped = self.population.progress["stopped"][self.replica] or self.extras.get(
            "stopped_by_callback"
        )
        return not is_stopped and (limit is None or self.step < limit)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.harness.interruption.listen()
        if self.step:
            self._restore(trainer)
            counters.seek(trainer, self.step, self.batches, int(trainer.num_training_batches))

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if self.is_first_batch:
            counters.start_epoch_at(trainer, self.batches % int(trainer.num_training_batches) + 1)
            self.is_first_batch = False
            if self.extras.get("at_batch_start"):  # the hooks up to here had run before it was saved
                self.population.load_into(self.module, self.replica)
            self.attributes.note_start()
        # Saving waits until here, where validation and the schedulers have finished with the last update.
        if self.batches == self.batches_at_step:
            self._save_if_due(trainer, at_batch_start=True)
            if trainer.is_global_zero and self.harness.is_save_due:
                with self.harness.autosave.timed():
                    self._store(trainer, at_batch_start=True)
                    self.harness.save(self.population)
            if trainer.strategy.reduce_boolean_decision(bool(self.harness.interruption.signal), all=False):
                self._store(trainer, at_batch_start=True)
                if trainer.is_global_zero:
                    self.harness.save(self.population)
                raise self.harness.interruption.error()
        # Dropout and the like then depend on the seed and the step alone, which makes resuming exact.
        seed_everything(hash((self.seed, self.batches, trainer.global_rank)) % 2**32, verbose=False)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        self.batches += 1
        if trainer.global_step == self.step:  # gradients are still accumulating
            return
        if self.step == 0:  # so that what cannot be saved is refused before any work is lost
            self.attributes.changes()
        if is_mark(self.step):
            logged = {name: value for name, value in trainer.callback_metrics.items() if is_users_own(name)}
            self.population.history.record(self.step, _as_row(logged), len(self.population), self.replica)
        self.step, self.batches_at_step = trainer.global_step, self.batches
        if self.step % self.interval == 0 or is_mark(self.step):
            self.observe(self.step)
            trainer.should_stop |= bool(self.population.progress["stopped"][self.replica])
            share = min(1.0, max(self.step / max(1, self.harness.max_steps), _share_of_time(trainer)))
            self.harness.on_progress((self.replica + share) / len(self.population))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._store(trainer)
        self._save_if_due(trainer)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict) -> None:
        """Makes a file from Lightning's ModelCheckpoint a gatelab checkpoint too."""
        self._store(trainer)
        checkpoint.update(checkpoints.contents(self.population, self.harness.config))

    def observe_unnoticed(self) -> None:
        """Judges where an unbroken run might not, so a module that counts its calls must not count this."""
        before = Snapshot(self.module)
        self.observe(self.step, is_final=True)
        before.restore()

    def observe(self, step: int, is_final: bool = False) -> None:
        population, history = self.population, self.population.history
        place: Any = self.module.device, self.module.dtype
        parts = {name: Batch(*(t.to(*place) for t in part)) for name, part in self.data.served.parts.items()}
        draw = self.data.served._replace(parts=parts)
        before = {
            name: values[self.replica].to(self.module.device) for name, values in population.progress.items()
        }
        scores, progress = judging.judge(
            self.module, draw, before, torch.tensor(step), population.recipe, self.interval
        )
        if self.data.is_split and (is_final or is_mark(step)):
            scores |= judging.part_scores(self.module, draw)
        self._put(population.progress, progress)
        self._put(population.scores, scores)
        if is_mark(step):
            history.record(step, _as_row(scores), len(population), self.replica)
            history.snapshot(step, _as_row(weights_of(self.module)), self.replica)

    def _put(self, stacked: Tensors, row: Tensors) -> None:
        for name, value in row.items():
            if name not in stacked:
                stacked[name] = torch.zeros(len(self.population), *value.shape, dtype=value.dtype)
            stacked[name][self.replica] = value.detach()

    def _store(self, trainer: Trainer, at_batch_start: bool = False) -> None:
        self.observe_unnoticed()
        self._put(self.population.weights, weights_of(self.module))
        extras: dict[str, Any] = {"module": {}, "at_batch_start": at_batch_start}
        extras["attributes"] = {
            path: change
            for path, change in self.attributes.changes().items()
            if not (trainer.validating and path.endswith(".training"))
        }
        is_stopped = self.population.progress["stopped"][self.replica]
        extras["stopped_by_callback"] = trainer.should_stop and not is_stopped and _share_of_time(trainer) < 1
        slots = [handover.slots_of(self.module, optimizer) for optimizer in trainer.optimizers]
        is_stackable = len(slots) == 1 and all(isinstance(value, Tensor) for value in slots[0].values())
        if is_stackable:
            self._put(self.population.optimizer, slots[0])
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        if not is_stackable or not all(isinstance(scheduler, Scheduler) for scheduler in schedulers):
            extras["optimizers"] = [optimizer.state_dict() for optimizer in trainer.optimizers]
            extras["schedulers"] = [scheduler.state_dict() for scheduler in schedulers]
        extras["extra_state"] = {
            k: v for k, v in self.module.state_dict().items() if k.endswith("_extra_state")
        }
        extras["callbacks"] = {c.state_key: c.state_dict() for c in _callbacks(trainer) if c.state_dict()}
        extras["batches"] = self.batches_at_step if self.batches_at_step != self.step else None
        self.module.on_save_checkpoint(extras["module"])
        self.population.extras.pop(self.replica, None)
        if extras := {name: value for name, value in extras.items() if value}:
            self.population.extras[self.replica] = tree_map(_copied, extras)

    def _restore(self, trainer: Trainer) -> None:
        self.population.load_into(self.module, self.replica)  # again, since a setup hook may have reset it
        if "optimizers" in self.extras:
            schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
            states = [*self.extras["optimizers"], *self.extras.get("schedulers", [])]
            owners: list[Any] = [*trainer.optimizers, *schedulers]
            for owner, state in zip(owners, states, strict=True):
                owner.load_state_dict(state)
        else:
            slots = {name: values[self.replica] for name, values in self.population.optimizer.items()}
            handover.set_slots(self.module, trainer.optimizers[0], slots)
            handover.set_schedule(trainer, self.step)
        for callback in _callbacks(trainer):
            if state := self.extras.get("callbacks", {}).get(callback.state_key):
                callback.load_state_dict(state)
        if "module" in self.extras:
            self.module.on_load_checkpoint(self.extras["module"])

    def _save_if_due(self, trainer: Trainer, at_batch_start: bool = False) -> None:
        """Networks pass a step one after another, so each adds itself to that step's checkpoint."""
        if self.step == self.saved_step or not self.harness.is_checkpoint_step(self.step):
            return
        self._store(trainer, at_batch_start)
        self.saved_step = self.step
        if not trainer.is_global_zero:
            return
        population, path = self.population, self.harness.path(self.step)
        if self.replica and path.exists():
            population = checkpoints.read(path)[0]
            population.take(self.replica, self.population)
        self.harness.save(population, self.step)


def _callbacks(trainer: Trainer) -> list[Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]


def _share_of_time(trainer: Trainer) -> float:
    """How much of `max_time` has gone."""
    for timer in _callbacks(trainer):
        if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
            return 1.0 if left <= 0 else timer.time_elapsed() / (timer.time_elapsed() + left)
    return 0.0


def _copied(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, Tensor) else copy.deepcopy(value)


def _as_row(tensors: Tensors) -> Tensors:
    return {name: value.detach().cpu()[None] for name, value in tensors.items()}
