"""Takes a network out of its Lightning fit, into its row of the population and into checkpoints."""

from contextlib import suppress
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Timer
from torch import Tensor

from population_trainer.capture import guards
from population_trainer.core import checkpoint, metrics, scoring
from population_trainer.core.building.factory import has_setup
from population_trainer.core.errors import InputError
from population_trainer.core.loop import handover, scheduling
from population_trainer.core.population import WholeModule
from population_trainer.core.state.copying import copy_of
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.tensors import Tensors, weights_of
from population_trainer.engines.eager.attributes import Attributes
from population_trainer.engines.eager.resuming import ResumePoint, copied
from population_trainer.engines.eager.scores import Scores


class Saver:
    def __init__(self, scores: Scores, as_built: Snapshot) -> None:
        self.scores, self.as_built = scores, as_built
        self.trainer, self.module = scores.trainer, scores.module
        self.group, self.population, self.replica = scores.group, scores.population, scores.replica
        self.saved = self.population.extras.get(self.replica, {})  # by an earlier fit
        #: Even without a folder, since the user may save the population afterwards.
        self.is_resumable = self.group.fit.options.get("enable_checkpointing", True)
        self.last_point: ResumePoint | None = None
        self.is_numbered = False  # whether the latest pause is due a checkpoint of its own

    def note_set_up(self) -> None:
        set_up = Snapshot(self.module) if has_setup(self.module) else self.as_built
        self.attributes = Attributes(self.module, set_up, self.saved.get("attributes", {}))
        if self.group.fit.folder:
            self.attributes.refuse_iterators()

    @property
    def may_save_within_epoch(self) -> bool:
        is_saved = self.is_resumable or self.trainer.checkpoint_callbacks
        return bool(is_saved) and self.trainer.num_training_batches > 1

    def try_saving_first_batch(self, *_: Any) -> None:
        """So that no work is lost to what cannot be saved."""
        if self.trainer.fit_loop.total_batch_idx == 0 and self.replica == 0 and self.group.fit.folder:
            self._resume_point().check_loadable()

    def save_if_due(self, steps: range) -> None:
        """After these updates. After a signal it saves and raises."""
        group, trainer = self.group, self.trainer
        self.is_numbered = any(map(group.is_checkpoint_step, steps))
        if trainer.fit_loop.done:  # the hooks that are still to come may change what a longer run needs
            with suppress(InputError):
                self.last_point = self._resume_point() if self.is_resumable else None
            return
        if self.is_numbered:
            self._store_midway()
            self._save_numbered()
        is_signalled = trainer.strategy.reduce_boolean_decision(bool(group.fit.interruption.signal), False)
        is_due = trainer.is_global_zero and (is_signalled or group.is_save_due)
        # In the middle of pruning a network has other weights, and the last checkpoint stays.
        if is_due and not self._other_than_built(weights_of(self.module)):
            with group.whole.autosave.timed():
                self._store_midway()
                group.save()
        if is_signalled:
            group.publish(is_closing=True)
            raise group.fit.interruption.error()

    def add_population(self, contents: dict[str, Any], *_: Any) -> None:
        """Makes a file from Lightning's ModelCheckpoint the checkpoint of a population of this network."""
        with suppress(InputError):  # then it is Lightning's alone
            self._store_midway()
            contents.update(checkpoint.contents(self.population.part(torch.tensor([self.replica]))))

    def store_as_left(self) -> None:
        is_stopped = (
            self.trainer.should_stop and not self.scores.is_stopped and share_of_time(self.trainer) < 1
        )
        extras: dict[str, Any] = {"stopped_by_callback": is_stopped}
        try:
            self._check_same_weights(weights_of(self.module))
            extras["attributes"] = self.attributes.changes()
        except InputError:
            if self.group.fit.folder:
                raise
            extras["whole_module"] = WholeModule(copy_of(self.module))
        self._store(self.scores.stacked_weights(), self.last_point, extras)
        if self.is_numbered:
            self._save_numbered()

    def _store_midway(self) -> None:
        """The row gets the weights of Lightning's checkpoint, in which a callback may put averaged ones."""
        point, live = self._resume_point(), self.scores.stacked_weights()
        self.scores.note_updates()
        self.scores.score(is_due=False, with_parts=True)
        weights = {name: point.checkpoint["state_dict"].get(name, t) for name, t in live.items()}
        are_scored = all(t.cpu().equal(weights[name].cpu()) for name, t in live.items())
        self._store(weights, point, {"attributes": point.attributes, "unchecked": not are_scored})

    def _store(self, weights: Tensors, point: ResumePoint | None, extras: dict[str, Any]) -> None:
        population, module, slots = self.population, self.module, self._stackable_slots()
        states = module.state_dict().items()
        extras["extra_state"] = copied(
            {name: state for name, state in states if name.endswith("_extra_state")}
        )
        if not self._gives_its_scores_again:
            extras["unchecked"] = True
        extras["needs_eager"] = not (point and slots is not None and self._is_in_step(point))
        if point:
            extras |= {"resume": vars(point), "callbacks": point.checkpoint["callbacks"]}
        population.put_one(self.replica, "weights", weights)
        population.put_one(self.replica, "metrics", metrics.states_of(module))
        population.put_one(self.replica, "optimizer", {} if "whole_module" in extras else slots or {})
        population.extras.pop(self.replica, None)
        if extras := {name: value for name, value in extras.items() if value}:
            population.extras[self.replica] = extras

    def _save_numbered(self) -> None:
        if self.trainer.is_global_zero:
            self.group.save_step(self.trainer.global_step, torch.tensor([self.replica]))

    def _resume_point(self) -> ResumePoint:
        point = ResumePoint.of_fit(self.trainer, self.attributes.changes(), self.scores.generators)
        saved = point.checkpoint["state_dict"]
        self._check_same_weights({name: t for name, t in weights_of(self.module).items() if name in saved})
        return point

    def _other_than_built(self, weights: Tensors) -> list[str]:
        """A checkpoint's networks are built again, and then get their weights."""
        return sorted({*weights, *self.population.weights} - self.scores.stacked_weights().keys())

    def _check_same_weights(self, weights: Tensors) -> None:
        for name in self._other_than_built(weights):
            raise InputError(
                f"Training adds, removes or resizes {name}, which a checkpoint cannot hold; make it at its "
                "full size in __init__ or in setup, or set trainer.enable_checkpointing=false."
            )

    def _stackable_slots(self) -> Tensors | None:
        slots = handover.slots_of(self.module, optimizers := self.trainer.optimizers)
        return slots if len(optimizers) == 1 and all(isinstance(t, Tensor) for t in slots.values()) else None

    def _is_in_step(self, point: ResumePoint) -> bool:
        """Whether a fast engine can work out the batch and the rate from the step alone."""
        configs = self.trainer.lr_scheduler_configs
        has_plain_schedule = not configs or scheduling.traced_factor(configs) is not None
        return has_plain_schedule and point.batches == self.group.fit.cadence.batches_before(point.step)

    @property
    def _gives_its_scores_again(self) -> bool:
        """Whether whoever opens a checkpoint can expect the stored scores from the stored network."""
        if scoring.has_judge(self.module):
            return True
        is_fresh = self.scores.validated_step == self.trainer.global_step
        return is_fresh and guards.validates_alone(self.module, self.group.fit)


def share_of_time(trainer: Trainer) -> float:
    """How much of `max_time` has gone."""
    for timer in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
            return 1.0 if left <= 0 else timer.time_elapsed() / (timer.time_elapsed() + left)
    return 0.0
