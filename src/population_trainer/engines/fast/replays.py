"""Runs a traced group inside `Trainer.fit`.

A backend makes every update of every network. Lightning is handed only the updates at which something is
logged or validated, and repeats each on the first network as a real `training_step`. So whatever the module
logs reaches the logger, and each of those steps also proves that the trace still matches the module.
Lightning always gets the samples as they were drawn, never merged rows.
"""

import copy
import inspect
import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch
from lightning import Callback, LightningDataModule, LightningModule, Trainer

from population_trainer.capture import run_ahead
from population_trainer.capture.data_arrays import flattened
from population_trainer.capture.rewrites import plain_attention
from population_trainer.capture.trace import Trace, first_inputs
from population_trainer.core import lightning_internals, metrics
from population_trainer.core.data.source import DataSource
from population_trainer.core.draws import SeededRandomOps
from population_trainer.core.errors import Unsupported
from population_trainer.core.fit import LOGGED_POINTS
from population_trainer.core.loop import handover, scheduling
from population_trainer.core.loop.limits import UNKNOWN_LENGTH
from population_trainer.core.system.threads import using_threads
from population_trainer.core.tensors import Tensors, add_prefix, picked, set_weights, strip_prefix, weights_of
from population_trainer.engines.fast.runner import Backend, Runner
from population_trainer.engines.group import Group

UNLOGGED_POINTS = 4  # with no logger, Lightning's steps only check the trace
FIRST_CHECKED_STEPS = 3
LARGE_UPDATE = 10_000_000  # operations; above it, a replay costs about as much as five updates
UPDATES_FOR_A_REPLAY = 50
NETWORKS_IN_THE_CACHE = 100_000  # with more, each pause reads them all from memory again
UPDATES_FOR_A_PAUSE = 200
SMALL_UPDATE = 1_000_000  # operations; below it, PyTorch's threads only wait for each other


def fit(group: Group, trace: Trace, backend: Backend) -> None:
    runner = Runner(group, trace, backend)
    if not runner.is_finished:
        replays = Replays(runner)
        is_small = trace.unmerged["update"].operations < SMALL_UPDATE
        # Adam would magnify the different rounding of fused attention where the true gradient is zero.
        with using_threads(1 if is_small else runner.threads), plain_attention(), replays.drawing:
            try:
                replays.trainer.fit(replays.module, datamodule=_with_loader(group.fit.data_source, replays))
            finally:  # the user's callbacks keep the Trainer, and through it would keep the backend's memory
                del replays.runner, replays.trace
    runner.store()
    group.hand_back()


def _with_loader(data_source: DataSource, loader: Any) -> LightningDataModule:
    """`fit` takes a loader or a data module, not both, and users' code may read `trainer.datamodule`."""
    data, val = (
        copy.copy(data_source.data),
        data_source.loader("val_dataloader") if data_source.sampled else data_source.probed.val,
    )
    vars(data).update(dict.fromkeys(("prepare_data", "setup", "teardown"), lambda stage="": None))
    vars(data).update(train_dataloader=lambda: loader, val_dataloader=lambda: [] if val is None else val)
    return data


class Replays(Callback):
    """Lightning's training loader, which skips ahead between batches, and the callback that checks them."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.trace, fit = runner, runner.trace, runner.fit
        self.start, self.last = runner.step, fit.max_steps
        self.module = runner.population.trainable(0)
        self.key, self.drawing = self.trace.arrays["keys/draws"][0].cpu(), ExitStack()
        fit.data_source.serve(picked(runner.population.settings, 0))
        self._leave_epochs_to_the_backend()
        points = LOGGED_POINTS if fit.logger and runner.group.has_first else UNLOGGED_POINTS
        logging = fit.logging_interval(points)
        logging *= 1 if fit.options.get("log_every_n_steps") else self._thinning(logging)
        validation = fit.options.get("val_check_interval")
        if (
            not isinstance(validation, int) or fit.cadence.accumulated > 1
        ):  # some of those that Lightning would make
            validation = fit.validation_interval * math.ceil(logging / fit.validation_interval)
        self.cadences = logging, validation
        # Lightning sees the replays as a single epoch, so it gets everything in updates.
        in_updates = {"min_epochs": None, "check_val_every_n_epoch": None}
        self.trainer = fit.trainer(
            [self],
            runner.group.has_first,
            with_watchers=False,
            **in_updates | fit.own_options(runner.population.settings_of(0)),
            max_steps=self.last,
            num_sanity_val_steps=0,
            log_every_n_steps=logging,
            val_check_interval=validation,
        )

    def _thinning(self, interval: int) -> int:
        """By default there are fewer replays where they would slow the run."""
        networks = len(self.runner.population)
        if self.trace.unmerged["update"].operations > LARGE_UPDATE:
            return math.ceil(UPDATES_FOR_A_REPLAY / (interval * networks))
        return math.ceil(UPDATES_FOR_A_PAUSE / interval) if networks > NETWORKS_IN_THE_CACHE else 1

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
        # It may change the weights, so it is called before they are compared.
        self.end_batch = module.on_train_batch_end
        vars(module).update(on_train_batch_end=lambda *_: None)
        if self.epoch_scores:
            vars(module).update(log=log_steps_only)

    def _steps(self) -> Iterator[int]:
        step = self.start
        while step < self.last:
            is_early = step < self.start + FIRST_CHECKED_STEPS
            step = step + 1 if is_early else min(self.last, *((step // n + 1) * n for n in self.cadences))
            yield step

    def __len__(self) -> int:
        """Never reached. Without a length, Lightning would fetch each batch before the last was used."""
        return UNKNOWN_LENGTH

    def __iter__(self) -> Iterator[Any]:
        sampler, cadence = self.trace.sampler, self.runner.fit.cadence
        for step in self._steps():
            self.runner.advance(update := step - 1)
            if self.runner.all_stopped:
                self.trainer.should_stop = True
                return
            self.before = self._hand_over()
            metrics.set_states(self.module, strip_prefix("metrics", self.before))
            self.expected = self.programs[self.trace.update_at(update)](self.before)
            window = cadence.window(update, sampler.has_short_batch)
            for self.count, is_short in window:
                self.ends_update = self.count == window[-1][0]
                # Validation goes by the count of batches, which here stands for that of updates.
                lightning_internals.seek(
                    self.trainer, update, update * self.ends_update, cadence.epoch_of(update)
                )
                lightning_internals.start_epoch_at(self.trainer, self.count % cadence.batches)
                yield sampler.batch(self.trace.first_data, torch.tensor(self.count), is_short)

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self.ends_update:  # also the last of an epoch, which Lightning does not know for one
            lightning_internals.start_epoch_at(trainer, self.runner.fit.cadence.accumulated)
        self._draw_at(self.count)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._draw_at(trainer.global_step, is_validation=True)

    def _draw_at(self, moment: int, is_validation: bool = False) -> None:
        if self.trace.draws:  # the mode slows each op
            self.drawing.enter_context(SeededRandomOps(self.key, torch.tensor(moment), is_validation))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.drawing.close()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trace, device = self.trace, pl_module.device
        if not scheduling.traced_factor(trainer.lr_scheduler_configs):
            trainer.lr_scheduler_configs.clear()  # `_hand_over` sets what they would
        self.programs = {name: p.to(device) for name, p in trace.unmerged.items() if "update" in name}
        inputs = first_inputs(trace.arrays) | flattened(trace.first_data)
        self.fixed = {name: t.to(device) for name, t in inputs.items()}

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *given: Any) -> None:
        self.drawing.close()
        self.end_batch(*given)
        if not self.ends_update:
            return
        step = trainer.global_step
        found = add_prefix("weights", weights_of(self.module))
        is_coarse = self.trace.unmerged["update"].rounds_to_bfloat16
        if is_coarse:  # Muon magnifies one last bit to a good part of an update, but not in its momentum
            found |= add_prefix("optimizer", handover.slots_of(self.module, trainer.optimizers[0]))
        for name in filter(self.expected.__contains__, found):
            share = 1 if is_coarse and name.startswith("weights/") else 1e-3
            actual, wanted, before = (
                t.detach().double() for t in (found[name], self.expected[name], self.before[name])
            )
            # Only the optimiser's rounding may differ: a hair of the update, or the last bits of a weight.
            if ((actual - wanted).abs() > share * (wanted - before).abs().max() + 1e-6 * wanted.abs()).any():
                raise Unsupported(f"update {step} differs from the traced one, so it depends on Python state")
        self.runner.advance(step)
        self._hand_over()
        if self.epoch_scores and step >= self.runner.fit.cadence.updates and step % self.cadences[0] == 0:
            scores = self.runner.backend.read(self.epoch_scores, [0])
            values = {name.removeprefix("scores/"): float(scores[name]) for name in self.epoch_scores}
            trainer.loggers[0].log_metrics(values, step)

    def _hand_over(self) -> Tensors:
        """Puts the first network into Lightning's module and optimiser, and returns its arrays."""
        step, device = self.runner.step, self.module.device
        state = self.runner.backend.read(("weights/", "optimizer/", "metrics/"), [0])
        state |= {
            name: t for name, t in self.runner.given.items() if name.startswith(("rates", run_ahead.TABLES))
        }
        tensors = self.fixed | {name: values[0].to(device) for name, values in state.items()}
        tensors["step"] = torch.tensor(step, device=device)
        set_weights(self.module, strip_prefix("weights", tensors))
        counts = {name: zero + step for name, zero in self.trace.step_counts.items()}
        if step:
            handover.set_slots(
                self.module, self.trainer.optimizers[0], strip_prefix("optimizer", tensors) | counts
            )
        handover.set_schedule(self.trainer, step, self.runner.fit.cadence)
        options = run_ahead.values_at(tensors, tensors["step"])
        if self.trace.plateau:
            options = {f"{group}/lr": rate for group, rate in enumerate(tensors["rates"])}
        for name, value in options.items():
            run_ahead.set_option(self.trainer.optimizers[0], name, value.item())
        return tensors
