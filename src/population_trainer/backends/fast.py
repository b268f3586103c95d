"""Runs a traced group inside `Trainer.fit`.

A backend makes every update of every network. Lightning is handed only the updates at which something is
logged or validated, and repeats each on the first network as a real `training_step`. So whatever the module
logs reaches the logger, and each of those steps also proves that the trace still matches the module.
Lightning always gets the samples as they were drawn, never merged rows.
"""

import inspect
import math
from collections.abc import Iterator
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from population_trainer import metrics
from population_trainer.backends import handover
from population_trainer.backends.group import Group
from population_trainer.backends.runner import Backend, Runner
from population_trainer.backends.threads import using_threads
from population_trainer.errors import Unsupported
from population_trainer.fit import LOGGED_POINTS
from population_trainer.tensors import Tensors, picked, set_weights, under, weights_of, within
from population_trainer.tracing import private
from population_trainer.tracing.steps import flattened
from population_trainer.tracing.trace import Trace

UNLOGGED_POINTS = 4  # with no logger, Lightning's steps only check the trace
FIRST_CHECKED_STEPS = 3
SMALL_UPDATE = 1_000_000  # operations; below it, PyTorch's threads only wait for each other


def fit(group: Group, trace: Trace, backend: Backend) -> None:
    runner = Runner(group, trace, backend)
    if not runner.is_finished:
        replays = Replays(runner)
        with using_threads(1 if trace.unmerged["update"].operations < SMALL_UPDATE else runner.threads):
            group.fit.run_lightning(replays.trainer, replays.module, replays)
    runner.store()
    group.hand_back()


class Replays(Callback):
    """Lightning's training loader, which skips ahead between batches, and the callback that checks them."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.trace, fit = runner, runner.trace, runner.fit
        self.start, self.last = runner.step, fit.max_steps
        self.module = runner.population.trainable(0)
        fit.feed.serve(picked(runner.population.settings, 0))
        self._leave_epochs_to_the_backend()
        points = LOGGED_POINTS if fit.logger and runner.group.has_first else UNLOGGED_POINTS
        logging = fit.logging_interval(points)
        validation = fit.options.get("val_check_interval")
        if not isinstance(validation, int):  # some of those that Lightning would make
            validation = fit.validation_interval * math.ceil(logging / fit.validation_interval)
        self.cadences = logging, validation
        # Lightning sees the replays as a single epoch, so it gets everything in updates.
        in_updates = {"max_epochs": None, "min_epochs": None, "check_val_every_n_epoch": None}
        self.trainer = fit.trainer(
            [self],
            runner.group.has_first,
            **in_updates,
            max_steps=self.last,
            log_every_n_steps=logging,
            val_check_interval=validation,
        )

    def _leave_epochs_to_the_backend(self) -> None:
        """Lightning sees only some updates, so what it would log for an epoch would be wrong."""
        module, log = self.module, self.module.log

        def log_steps_only(*arguments: Any, **keywords: Any) -> None:
            given = inspect.signature(log).bind(*arguments, **keywords).arguments
            if not (self.trainer.training and given.get("on_epoch")):
                log(**given)
            elif given.get("on_step") is not False:
                log(**given | {"name": f"{given['name']}_step", "on_epoch": False})

        self.epoch_scores = tuple(
            name for name in self.trace.recorded["update"].outputs if name.startswith("scores/")
        )
        vars(module).update(on_train_epoch_start=lambda: None, on_train_epoch_end=lambda: None)
        if self.epoch_scores:
            vars(module).update(log=log_steps_only)

    def _steps(self) -> Iterator[int]:
        step = self.start
        while step < self.last:
            is_early = step < self.start + FIRST_CHECKED_STEPS
            step = step + 1 if is_early else min(self.last, *((step // n + 1) * n for n in self.cadences))
            yield step

    def __len__(self) -> int:
        """An upper bound. Without a length, Lightning would fetch each batch before the last was used."""
        return self.last - self.start

    def __iter__(self) -> Iterator[Any]:
        sampler = self.trace.sampler
        for step in self._steps():
            self.runner.advance(step - 1)
            if self.runner.all_stopped:
                self.trainer.should_stop = True
                return
            self.before, update = self._hand_over(), self.trace.update_at(step - 1)
            metrics.set_states(self.module, within("metrics", self.before))
            private.seek(self.trainer, step - 1, step - 1, sampler.batches_per_epoch)
            self.expected = self.programs[update](self.before)
            yield sampler.batch(self.trace.draw, torch.tensor(step - 1), is_short=update == "update/short")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.runner.fit.interruption.listen()
        trace, device = self.trace, pl_module.device
        self.programs = {name: p.to(device) for name, p in trace.unmerged.items() if "update" in name}
        self.fixed = {name: t.to(device) for name, t in (trace.example() | flattened(trace.draw)).items()}

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        step = trainer.global_step
        for name, weight in under("weights", weights_of(self.module)).items():
            actual, wanted, before = (
                t.detach().double() for t in (weight, self.expected[name], self.before[name])
            )
            # Only the optimiser's rounding may differ: a hair of the update, or the last bits of a weight.
            if ((actual - wanted).abs() > 1e-3 * (wanted - before).abs().max() + 1e-6 * wanted.abs()).any():
                raise Unsupported(f"update {step} differs from the traced one, so it depends on Python state")
        self.runner.advance(step)
        self._hand_over()
        if (
            self.epoch_scores
            and step >= self.trace.sampler.batches_per_epoch
            and step % self.cadences[0] == 0
        ):
            scores = self.runner.backend.read(self.epoch_scores, 1)
            values = {name.removeprefix("scores/"): float(scores[name]) for name in self.epoch_scores}
            trainer.loggers[0].log_metrics(values, step)

    def _hand_over(self) -> Tensors:
        """Puts the first network into Lightning's module and optimiser, and returns its arrays."""
        step, device = self.runner.step, self.module.device
        state = self.runner.backend.read(("weights/", "optimizer/", "metrics/"), 1)
        tensors = self.fixed | {name: values[0].to(device) for name, values in state.items()}
        set_weights(self.module, within("weights", tensors))
        counts = {name: zero + step for name, zero in self.trace.slots.counts.items()}
        if step:
            handover.set_slots(self.module, self.trainer.optimizers[0], within("optimizer", tensors) | counts)
        handover.set_schedule(self.trainer, step)
        return tensors | {"step": torch.tensor(step, device=device)}
