"""The reference engine: an ordinary `Trainer.fit` for each network."""

import copy
import sys
from contextlib import ExitStack, suppress
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, Timer
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from population_trainer import checkpoint as checkpoints
from population_trainer import draws, limits, metrics, scheduling, scoring
from population_trainer.backends import best, forks, handover
from population_trainer.backends.attributes import Attributes
from population_trainer.backends.eager_scores import LoggedNames, Recorder, Validator, on_device
from population_trainer.backends.group import Group
from population_trainer.backends.sharding import Shards
from population_trainer.backends.threads import using_threads
from population_trainer.data.feed import UNKNOWN_LENGTH
from population_trainer.errors import InputError, Unsupported, refuse
from population_trainer.fit import Fit
from population_trainer.history import is_logarithmic
from population_trainer.population import Population, blank
from population_trainer.seeding import seed_all
from population_trainer.state.saving import is_shared
from population_trainer.state.snapshot import Snapshot
from population_trainer.tensors import Tensors, picked, weights_of
from population_trainer.tracing import private

SMALL_NETWORK = 10_000  # weights
FEWEST_DIVIDED_UPDATES = 2000


def fit(group: Group, processes: int) -> None:
    population = group.population = group.population.part(torch.arange(len(group.population)))
    population.engine = "eager"
    _check_nothing_is_shared(group.whole.population)
    with using_threads(1 if _is_small(population) else torch.get_num_threads()):
        forks.divide(_fit_in_turn, group, processes)
    group.hand_back()


def _is_small(population: Population) -> bool:
    """Then a network gets one thread, alone as in company, so its rounding is the same in both."""
    return sum(values[0].numel() for values in population.weights.values()) <= SMALL_NETWORK


def processes_for(population: Population, fit: Fit, updates: float) -> int:
    """Forking is safe only on Linux and on the CPU. Numbered checkpoints need the networks in order."""
    can_fork = sys.platform == "linux" and not fit.gpus and fit.options["devices"] == 1
    is_worth_it = _is_small(population) and updates >= FEWEST_DIVIDED_UPDATES and not fit.checkpoint_every
    return min(torch.get_num_threads(), len(population)) if can_fork and is_worth_it else 1


def _fit_in_turn(group: Group, replicas: Tensor) -> None:
    population = group.population
    for replica in replicas.tolist():
        group.fit.feed.serve(picked(population.settings, replica))
        network = OneNetwork(group, replica)
        if group.fit.folder:
            network.attributes.refuse_iterators()
        network.observe_unnoticed()
        if network.has_more_to_do:
            with isolate_rng(), network.drawing:
                network.fit_with_lightning()
        # The next network must find globals and class attributes as a run of its own would.
        if group.whole.finished + replica + 1 < len(group.whole.population):
            network.attributes.built.restore()


def _check_nothing_is_shared(population: Population) -> None:
    """Only a run that is resumed has saved attributes before its first network is trained."""
    saved = [path for extras in population.extras.values() for path in extras.get("attributes", ())]
    if len(population) > 1 and (shared := next(filter(is_shared, saved), None)):
        raise InputError(
            f"ckpt_path: training changed {shared}, which all networks share, so they cannot be resumed "
            "together; keep it on self, and train again."
        )


class OneNetwork(Callback):
    """Starts a fit from one network's row of the population, scores it, and writes it back."""

    def __init__(self, group: Group, replica: int) -> None:
        self.group, self.fit, self.population, self.replica = group, group.fit, group.population, replica
        population, settings = self.population, self.population.settings_of(replica)
        self.extras, self.seed = population.extras.get(replica, {}), settings["seed"]
        self.module = population.blueprint.build(settings)
        self.attributes = Attributes(self.module, self.extras.get("attributes", {}))
        population.load_into(self.module, replica)
        self.logged, self.validator = (
            LoggedNames(),
            Validator(population.trainable(replica), self.fit, self.seed),
        )
        self.judge_names: list[str] | None = None
        self.step = self.saved_step = int(population.progress["steps"][replica])
        # A validation adds to its metrics, so a step is never scored after Lightning has validated it.
        self.validated_step = self.step or None
        self.batches = self.batches_at_step = self.extras.get(
            "batches", self.fit.cadence.batches_before(self.step)
        )
        self.is_first_batch, self.drawing = True, ExitStack()
        self.key = draws.key_of(torch.tensor(self.seed))
        self.paced: list[Any] = []  # plateau schedulers that step with each validation

    @property
    def has_more_to_do(self) -> bool:
        """Lightning itself counts the epochs."""
        limit = limits.limit_of(self.fit.options, "max_steps")
        is_stopped = self.population.progress["stopped"][self.replica] or self.extras.get(
            "stopped_by_callback"
        )
        return not is_stopped and (limit is None or self.step < limit)

    @property
    def is_at_mark(self) -> bool:
        return self.population.history.is_mark(self.step)

    def fit_with_lightning(self) -> None:
        fit = self.fit
        is_first = self.group.has_first and self.replica == 0
        own = fit.own_options(self.population.settings_of(self.replica))
        if self.replica in self.group.firsts and not (is_first and fit.logger):
            own["logger"] = Recorder(self.population.logs.setdefault(self.replica, {}))
        trainer = fit.trainer([self.logged, self], is_first, **own)
        savers = [callback for callback in _callbacks(trainer) if isinstance(callback, ModelCheckpoint)]
        for callback in savers if len(self.group.whole.population) > 1 else ():
            callback.dirpath = best.folder_for(callback, self.group, self.replica)
        loader = fit.feed.resumable(self.seed, self.batches)
        if trainer.world_size > 1 and fit.feed.sampled:
            _callbacks(trainer).insert(0, loader := Shards(loader, fit.feed.sampled.sampler))
        elif trainer.world_size > 1:  # Lightning divides a DataLoader among its processes itself
            loader = fit.feed.train_loader()
        fit.run_lightning(trainer, self.module, loader)
        is_validated = self.step in (self.validated_step, self.logged.validated_at)
        if (
            not is_validated
            and is_overridden("validation_step", self.module)
            and (val := fit.feed.val_loader())
        ):
            trainer.loggers = []
            results = trainer.validate(self.module, val, verbose=False)
            logged = {
                name: torch.tensor(value)
                for part in results
                for name, value in part.items()
                if name != "step"
            }
            self._note_validation(logged)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.fit.interruption.listen()
        if self.step:
            self._restore(trainer)
            private.seek(trainer, self.step, self.batches, self.batches // _epoch_length(trainer))
        plateaus = [config for config in trainer.lr_scheduler_configs if config.reduce_on_plateau]
        for config in (config for config in plateaus if self.validator.may_log(str(config.monitor))):
            with suppress(Unsupported):  # then validations come at unequal distances
                period = self.fit.plateau_period(config)
                if period and period != scheduling.period_of(config, self.fit.cadence):
                    config.frequency = UNKNOWN_LENGTH
                    self.paced.append(config)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        self.drawing.close()  # the last batch may have been skipped
        if self.is_first_batch:
            private.start_epoch_at(trainer, self.batches % _epoch_length(trainer) + 1)
            self.is_first_batch = False
            if self.extras.get("at_batch_start"):  # the hooks up to here had run before it was saved
                self.population.load_into(self.module, self.replica)
            if self.step:  # on_train_start commonly resets them
                metrics.set_states(self.module, picked(self.population.metrics, self.replica))
            self.attributes.note_start()
        self._note_epoch(trainer)
        # Saving waits until here, where validation and the schedulers have finished with the last update.
        if self.batches == self.batches_at_step:
            self._save_if_due(trainer, at_batch_start=True)
            if trainer.is_global_zero and self.group.is_save_due:
                with self.group.whole.autosave.timed():
                    self._store(trainer, at_batch_start=True)
                    self.group.save()
            if self.group.is_publishing_due:
                self.group.publish()
            if trainer.strategy.reduce_boolean_decision(bool(self.fit.interruption.signal), all=False):
                self._store(trainer, at_batch_start=True)
                if trainer.is_global_zero:
                    self.group.save()
                    self.group.publish(is_closing=True)
                raise self.fit.interruption.error()
        # Whatever `Draws` leaves to a generator then depends on the seed and the step alone, too.
        seed_all(hash((self.seed, self.batches, trainer.global_rank)) % 2**32)
        moment = self.batches * trainer.world_size + trainer.global_rank
        self.drawing.enter_context(draws.Draws(self.key, torch.tensor(moment)))

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        self.drawing.close()
        self.batches += 1
        if trainer.global_step == self.step:  # gradients are still accumulating
            return
        if self.step == 0:  # so that what cannot be saved is refused before any work is lost
            self.attributes.changes()
        if self.is_at_mark:
            logged = scoring.as_scores(self.logged.latest(trainer, "step"), self.judge_names or [])
            self.population.history.record(self.step, _as_row(logged), len(self.population), self.replica)
        self.step, self.batches_at_step = trainer.global_step, self.batches
        is_whole = is_logarithmic(self.step) or self.step == self.fit.max_steps
        if self.is_at_mark:
            self.population.history.note_time(self.step)
            if not is_whole:  # whether this is a mark depends on the run's length
                self.observe_unnoticed()
        if is_whole or self.step % self.fit.verdicts.interval == 0:
            self.observe(is_whole)
            trainer.should_stop |= bool(self.population.progress["stopped"][self.replica])
            share = min(1.0, max(self.step / max(1, self.fit.max_steps), _share_of_time(trainer)))
            self.group.show_progress((self.replica + share) / len(self.population))

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.drawing.close()
        self.drawing.enter_context(draws.Draws(self.key, torch.tensor(self.step), is_validation=True))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.drawing.close()
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            for config in self.paced:
                if config.monitor not in trainer.callback_metrics:
                    names = ", ".join(self.logged.names["validation"])
                    raise refuse(
                        "monitor", config.monitor, f"validation does not log it; use one of {names}."
                    )
                pl_module.lr_scheduler_step(config.scheduler, trainer.callback_metrics[config.monitor])
            self._note_validation(self.logged.latest(trainer, "validation"))
            trainer.should_stop |= bool(self.population.progress["stopped"][self.replica])

    def _note_validation(self, logged: Tensors) -> None:
        self._put_scores(scores := scoring.as_scores(logged, self.judge_names))
        self.validated_step = self.step
        if self.judge_names is None and not self.validator.is_usable:
            self._note_progress(scores)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.drawing.close()
        self._note_epoch(trainer)
        self._store(trainer)
        self._save_if_due(trainer)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict) -> None:
        """Makes a file from Lightning's ModelCheckpoint the checkpoint of a population of this network."""
        self._store(trainer)
        checkpoint.update(checkpoints.contents(self.population.part(torch.tensor([self.replica]))))

    def observe_unnoticed(self) -> None:
        """Scores where an unbroken run might not, so a module that counts its calls must not count this."""
        before = Snapshot(self.module)
        self.observe(is_whole=True)
        before.restore()

    def observe(self, is_whole: bool) -> None:
        """Gives the verdict, and with `is_whole` the other scores too."""
        module, scores = self.module, {}
        if scoring.has_judge(module):
            draw = on_device(self.fit.feed.judged(), module)
            scores = scoring.judged(module, draw.parts["table"])
            self.judge_names = list(scores)
            self._note_progress(scores)
            if is_whole and self.fit.feed.sampled and self.fit.feed.sampled.sampler.is_split:
                scores |= scoring.part_scores(module, draw)
        needs_validation = is_whole or self.judge_names is None
        if (
            needs_validation
            and self.validated_step != self.step
            and (logged := self._validated()) is not None
        ):
            scores, self.validated_step = scoring.as_scores(logged, self.judge_names) | scores, self.step
            if self.judge_names is None:
                self._note_progress(scores)
        if not self.population.progress["stopped"][self.replica]:
            self.population.progress["steps"][self.replica] = self.step
        self._put_scores(scores)
        if is_logarithmic(self.step):
            self.population.history.snapshot(self.step, _as_row(weights_of(module)), self.replica)

    def _validated(self) -> Tensors | None:
        if self.validator.is_usable and self.step and self.attributes.changes():
            self.validator.is_usable = False  # its twin would not have them
        return self.validator.scores(self.module, self.step)

    def _note_progress(self, scores: Tensors) -> None:
        verdicts, before = self.fit.verdicts, picked(self.population.progress, self.replica)
        needed = scores if self.judge_names is not None else verdicts.needed_of(scores)
        on_host = {name: score.cpu() for name, score in needed.items()}
        self._put("progress", verdicts.progress(on_host, before, torch.tensor(self.step)))

    def _note_epoch(self, trainer: Trainer) -> None:
        """As on the other engines, only a whole epoch gives scores."""
        if self.logged.names["epoch"] and self.batches % _epoch_length(trainer) == 0:
            self._put_scores(scoring.as_scores(self.logged.latest(trainer, "epoch"), self.judge_names or []))

    def _put_scores(self, scores: Tensors) -> None:
        self._put("scores", scores)
        if self.is_at_mark:
            row = picked(self.population.scores, slice(self.replica, self.replica + 1))
            self.population.history.record(self.step, row, len(self.population), self.replica)

    def _put(self, part: str, row: Tensors) -> None:
        stacked = getattr(self.population, part)
        for name, value in row.items():
            if name not in stacked:
                stacked[name] = blank(part, value, len(self.population))
            stacked[name][self.replica] = value.detach()

    def _store(self, trainer: Trainer, at_batch_start: bool = False) -> None:
        self.observe_unnoticed()
        self._put("weights", weights_of(self.module))
        self._put("metrics", metrics.states_of(self.module))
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
            self._put("optimizer", slots[0])
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        if not is_stackable or (schedulers and not scheduling.traced_factor(trainer.lr_scheduler_configs)):
            extras["optimizers"] = [optimizer.state_dict() for optimizer in trainer.optimizers]
            extras["schedulers"] = [scheduler.state_dict() for scheduler in schedulers]
        extras["extra_state"] = {
            k: v for k, v in self.module.state_dict().items() if k.endswith("_extra_state")
        }
        extras["callbacks"] = {c.state_key: c.state_dict() for c in _callbacks(trainer) if c.state_dict()}
        is_usual = self.batches_at_step == self.fit.cadence.batches_before(self.step)
        extras["batches"] = None if is_usual else self.batches_at_step
        self.module.on_save_checkpoint(extras["module"])
        self.population.extras.pop(self.replica, None)
        if extras := {name: value for name, value in extras.items() if value}:
            self.population.extras[self.replica] = private.tree_map(_copied, extras)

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
            handover.set_schedule(trainer, self.step, self.fit.cadence)
            if "rates" in self.extras:  # a fast engine has stood in for ReduceLROnPlateau
                trainer.lr_scheduler_configs[0].scheduler.load_state_dict(self.extras["schedulers"][0])
                for group, rate in zip(trainer.optimizers[0].param_groups, self.extras["rates"], strict=True):
                    group["lr"] = rate
        for callback in _callbacks(trainer):
            if state := self.extras.get("callbacks", {}).get(callback.state_key):
                callback.load_state_dict(state)
        if "module" in self.extras:
            self.module.on_load_checkpoint(self.extras["module"])

    def _save_if_due(self, trainer: Trainer, at_batch_start: bool = False) -> None:
        if self.step != self.saved_step and self.group.is_checkpoint_step(self.step):
            self._store(trainer, at_batch_start)
            self.saved_step = self.step
            if trainer.is_global_zero:
                self.group.save_step(self.step, torch.tensor([self.replica]))


def _epoch_length(trainer: Trainer) -> int:
    return int(min(trainer.num_training_batches, UNKNOWN_LENGTH))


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
