"""Runs a traced population inside `Trainer.fit`.

A backend makes every update of every network. Lightning is handed only the updates at which something is
logged or validated, and repeats each on the first network as a real `training_step`. So whatever the module
logs reaches the logger, and each of those steps also proves that the trace still matches the module.
Lightning always gets the samples as they were drawn, never merged rows.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from lightning import Callback, LightningModule, Trainer

from gatelab.data import Batch, GateDataModule
from gatelab.engine import counters, handover, sharing, vmap
from gatelab.engine.harness import LOGGED_POINTS, Harness, fit_from
from gatelab.engine.muting import Unsupported
from gatelab.engine.steps import under, within
from gatelab.engine.tracing import Trace
from gatelab.history import is_mark, next_mark
from gatelab.population import Population, Tensors, set_weights, weights_of

UNLOGGED_POINTS = 4  # with no logger, Lightning's steps only check the trace
FIRST_CHECKED_STEPS = 3
SLICE_SECONDS = 0.2  # how long a signal or the progress bar may have to wait
SMALL_UPDATE = 1_000_000  # operations; below it, PyTorch's threads only wait for each other


class Backend(Protocol):
    name: str
    device: torch.device

    def train(self, start: int, stop: int) -> None:
        """Run "update" for each step in range(start, stop), and "judge" after those that it is due."""

    def run(self, program: str, step: int) -> None: ...

    def read(self, prefixes: tuple[str, ...], networks: int | None = None) -> Tensors:
        """Copies of the arrays whose names start so, for the first `networks` or for all, on `device`."""


def fit(
    population: Population, harness: Harness, data: GateDataModule, trace: Trace, backend: Backend
) -> None:
    runner = Runner(population, harness, trace, backend)
    if not runner.is_finished:
        visits = Visits(runner, data)
        points = LOGGED_POINTS if harness.logger else UNLOGGED_POINTS
        # Lightning sees the visits as a single epoch, so it gets the limit in updates.
        trainer = harness.trainer([visits], points=points, max_steps=harness.max_steps, max_epochs=None)
        visits.trainer = trainer
        with _threads(1 if trace.unmerged["update"].operations < SMALL_UPDATE else runner.threads):
            fit_from(visits, trainer, visits.module, data)
    runner.store()


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Runner:
    """Advances the backend, pausing for the history, checkpoints, signals and the progress bar."""

    def __init__(self, population: Population, harness: Harness, trace: Trace, backend: Backend) -> None:
        self.population, self.harness, self.trace, self.backend = population, harness, trace, backend
        self.step = int(population.progress["steps"].max())
        program = trace.logging_program(vmap.decomposer)
        self.logging_program = program and program.to(backend.device)
        fixed = {name: t for name, t in trace.arrays.items() if name.startswith(sharing.READ_ONLY)}
        self.fixed = sharing.moved(fixed, backend.device) if program else {}
        self.unrecorded: list[tuple[int, Tensors]] = []
        self.slice, self.threads = 1, torch.get_num_threads()
        self._observe()

    @property
    def is_finished(self) -> bool:
        return self.step >= self.harness.max_steps or self.all_stopped

    def advance(self, stop: int) -> None:
        with _threads(self.threads):
            self._advance(stop)

    def _advance(self, stop: int) -> None:
        harness = self.harness
        while self.step < stop and not self.all_stopped:
            if harness.interruption.signal:
                self.store()
                harness.save(self.population)
                raise harness.interruption.error()
            pauses = [stop, self.step + self.slice, next_mark(self.step)]
            if every := harness.checkpoint_every:
                pauses.append((self.step // every + 1) * every)
            start, self.step, began = self.step, min(pauses), time.perf_counter()
            if start == 0 and "first_update" in self.trace.recorded:
                self.backend.run("first_update", 0)  # step 1 is a mark, so it is judged below
            else:
                self.backend.train(start, self.step)
            pace = (self.step - start) / (time.perf_counter() - began)
            self.slice = max(1, int(pace * SLICE_SECONDS))
            self._observe()
            if harness.is_checkpoint_step(self.step):
                self.store()
                harness.save(self.population, self.step)
            if harness.is_save_due:
                with harness.autosave.timed():
                    self.store()
                    harness.save(self.population)
            harness.on_progress(self.step / harness.max_steps if harness.has_limit else self.share_stopped)

    def _observe(self) -> None:
        history, networks = self.population.history, len(self.population)
        if is_mark(self.step):
            self._judge()
            scores = within("scores", self.backend.read(("scores/",)))
            history.snapshot(
                self.step, within("weights", self.backend.read(("weights/",), history.snapshot_networks))
            )
            if self.logging_program:
                arrays = self.fixed | self.backend.read(("weights/", "optimizer/"))
                scores |= vmap.run_once(self.logging_program, arrays, self.step)
            self.unrecorded.append((self.step, scores))
            if self.backend.device.type == "cpu":  # a GPU keeps its scores, so as not to wait for the host
                self._record()
        stopped = self.backend.read(("progress/stopped",))["progress/stopped"]
        self.all_stopped, self.share_stopped = bool(stopped.all()), int(stopped.sum()) / networks

    def _record(self) -> None:
        while self.unrecorded:
            self.population.history.record(*self.unrecorded.pop(0), len(self.population))

    def _judge(self) -> None:
        for program in ("judge", "judge_parts"):
            if program in self.trace.recorded:
                self.backend.run(program, self.step)

    def store(self) -> None:
        self._judge()
        self._record()
        population = self.population
        population.engine = self.backend.name
        for name in ("weights", "optimizer", "progress", "scores"):
            arrays = within(name, self.backend.read((f"{name}/",)))
            setattr(population, name, {key: values.cpu() for key, values in arrays.items()})
        for name, zero in self.trace.slots.counts.items():
            population.optimizer[name] = population.progress["steps"].to(zero.dtype)


class Visits(Callback):
    """Lightning's training loader, which skips ahead between batches, and the callback that checks them."""

    trainer: Trainer

    def __init__(self, runner: Runner, data: GateDataModule) -> None:
        self.runner, self.data = runner, data
        self.module = runner.population.trainable(0)
        self.epoch = data.train_dataloader()
        self.start, self.last = runner.step, runner.harness.max_steps

    def _steps(self) -> Iterator[int]:
        cadences: Any = self.trainer.log_every_n_steps, self.trainer.val_check_interval  # type: ignore[attr-defined]
        step = self.start
        while step < self.last:
            is_early = step < self.start + FIRST_CHECKED_STEPS
            step = step + 1 if is_early else min(self.last, *((step // n + 1) * n for n in cadences))
            yield step

    def __len__(self) -> int:
        """An upper bound. Without a length, Lightning would fetch each batch before the last was used."""
        return self.last - self.start

    def __iter__(self) -> Iterator[Batch]:
        for step in self._steps():
            self.runner.advance(step - 1)
            if self.runner.all_stopped:
                self.trainer.should_stop = True
                return
            tensors = self._hand_over()
            counters.seek(self.trainer, step - 1, step - 1, len(self.epoch))
            self.before, self.expected = tensors, self.replays.get(step, self.replays[0])(tensors)
            self.data.step = step - 1
            yield next(iter(self.epoch))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.runner.harness.interruption.listen()
        trace, device = self.runner.trace, pl_module.device
        recorded = trace.unmerged
        self.replays = {
            0: recorded["update"].to(device),
            1: recorded.get("first_update", recorded["update"]).to(device),
        }
        fixed = trace.example() | trace.unmerged_data
        self.fixed = {name: value.to(device) for name, value in fixed.items()}

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        for name, weight in under("weights", weights_of(self.module)).items():
            actual, wanted, before = (
                t.detach().double() for t in (weight, self.expected[name], self.before[name])
            )
            # Only the optimiser's rounding may differ: a hair of the update, or the last bits of a weight.
            if ((actual - wanted).abs() > 1e-3 * (wanted - before).abs().max() + 1e-6 * wanted.abs()).any():
                step = trainer.global_step
                raise Unsupported(f"update {step} differs from the traced one, so it depends on Python state")
        self.runner.advance(trainer.global_step)
        self._hand_over()

    def _hand_over(self) -> Tensors:
        """Puts the first network into Lightning's module and optimiser, and returns its arrays."""
        step, device = self.runner.step, self.module.device
        state = self.runner.backend.read(("weights/", "optimizer/"), 1)
        tensors = self.fixed | {name: values[0].to(device) for name, values in state.items()}
        set_weights(self.module, within("weights", tensors))
        counts = {name: zero + step for name, zero in self.runner.trace.slots.counts.items()}
        if step:
            handover.set_slots(self.module, self.trainer.optimizers[0], within("optimizer", tensors) | counts)
        handover.set_schedule(self.trainer, step)
        return tensors | {"step": torch.tensor(step, device=device)}
