"""Advances a backend, pausing for the history, validation, checkpoints, signals and the progress bar."""

import time
from functools import cache, partial
from typing import Protocol

import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor

from population_trainer.capture import sharing
from population_trainer.capture.graphs import Program
from population_trainer.capture.trace import Trace
from population_trainer.core.building.factory import splitting_on_errors
from population_trainer.core.errors import stepping_down_on_errors
from population_trainer.core.history import is_logarithmic
from population_trainer.core.system.threads import using_threads
from population_trainer.core.tensors import Tensors, strip_prefix
from population_trainer.engines.best import BestCheckpoints
from population_trainer.engines.fast import vmap
from population_trainer.engines.fast.first_networks import FirstNetworks
from population_trainer.engines.fast.watchers import Watchers
from population_trainer.engines.group import Group

SLICE_SECONDS = 0.2  # how long a signal or the progress bar may have to wait
CHANGING = "weights", "optimizer", "metrics", "progress", "scores"


class Backend(Protocol):
    name: str
    device: torch.device

    def train(self, start: int, stop: int, variants: Tensor | None = None) -> None:
        """Run an update for each step in range(start, stop), and "judge" after those that it is due.

        `variants` has each step's place among the update programs, if there are several.
        """

    def run(self, program: str, step: int) -> None: ...

    def read(self, prefixes: tuple[str, ...], networks: list[int] | None = None) -> Tensors:
        """Copies of the arrays whose names start so, for some `networks` in order or for all, on `device`."""

    def write(self, arrays: Tensors) -> None:
        """Replaces some arrays. One that all networks shared must still be the same for all."""


class Runner:
    def __init__(self, group: Group, trace: Trace, backend: Backend) -> None:
        self.group, self.fit, self.trace, self.backend = group, group.fit, trace, backend
        self.population = group.population
        for extras in self.population.extras.values():  # eager's, which this run will outdate
            extras.pop("resume", None)
            extras.pop("unchecked", None)
        self.step = int(self.population.progress["steps"].max())
        # A validation adds to its metrics, so a step is never reported twice, even across a checkpoint.
        self.reported = self.step if self.step and trace.validation_has_state else None
        self.is_judged = False  # at this step, by the backend as it trained
        self.logging_program = cache(partial(_logging_program, trace, backend.device))
        #: The arrays that no program changes, as they now stand, and copies of them on the backend's device.
        self.given = {name: t for name, t in trace.arrays.items() if name.startswith(sharing.READ_ONLY)}
        self.given_on_device: Tensors = {}
        self.unrecorded: list[tuple[int, Tensors]] = []
        self.slice, self.threads = 1, torch.get_num_threads()
        self.watchers = Watchers(trace, self.fit, self.population)
        self.is_watched = bool(trace.plateau or self.fit.watchers)
        self.best_checkpoints = [
            BestCheckpoints(c, group) for c in self.fit.watchers if isinstance(c, ModelCheckpoint)
        ]
        self.firsts = FirstNetworks(trace, self.fit, group.firsts) if len(group.firsts) else None
        self._write(self.watchers.rates() | self._tables())
        self._observe()
        self._count_stopped()

    @property
    def is_finished(self) -> bool:
        return self.step >= self.fit.max_steps or self.all_stopped

    def advance(self, stop: int) -> None:
        with using_threads(self.threads):
            while self.step < stop and not self.all_stopped:
                if self.fit.interruption.signal:
                    self.store()
                    self.group.save()
                    self.group.publish(is_closing=True)
                    raise self.fit.interruption.error()
                self._train_until(min(stop, self._next_pause()))
                self._observe()
                self._react()
                self._save_if_due()
                if self.group.is_publishing_due:
                    self._gather_scores()
                    self.group.publish()
                self.group.show_progress(
                    self.step / self.fit.max_steps if self.fit.has_limit else self.share_stopped
                )

    def _next_pause(self) -> int:
        validation = (self.trace.validation_has_state or self.is_watched) and self.fit.validation_interval
        window = self.trace.run_ahead and self.trace.run_ahead.window
        cadences = self.fit.checkpoint_every, validation, window, self.firsts and self.firsts.interval
        regular = [(self.step // every + 1) * every for every in cadences if every]
        return min(self.step + self.slice, self.population.history.next_mark(self.step), *regular)

    def _train_until(self, stop: int) -> None:
        start, self.step, began = self.step, stop, time.perf_counter()
        if start == 0 and "first_update" in self.trace.recorded:
            self.backend.run("first_update", 0)  # step 1 is a mark, so it is judged next
        else:
            self.backend.train(start, stop, self.trace.update_paths.between(start, stop))
            self.is_judged = stop % self.trace.interval == 0
        self.slice = max(1, int((stop - start) / (time.perf_counter() - began) * SLICE_SECONDS))

    def _react(self) -> None:
        """What Lightning's callbacks and ReduceLROnPlateau do after a validation."""
        if self.is_watched and self.step % self.fit.validation_interval == 0:
            self._score()
            arrays = sharing.moved(self.backend.read(("watched/", "progress/")), sharing.CPU)
            self._write(self.watchers.after_validation(self.step, arrays))
            gather_once = cache(self._gather)
            for kept in self.best_checkpoints:
                kept.after_validation(self.step, arrays, gather_once)
            self._count_stopped()

    def _write(self, arrays: Tensors) -> None:
        self.backend.write(arrays)
        given = {name: t for name, t in arrays.items() if name.startswith(sharing.READ_ONLY)}
        self.given |= given
        self.given_on_device |= sharing.moved(given, self.backend.device) if self.given_on_device else {}

    def _tables(self) -> Tensors:
        """The schedulers' values for the window of steps that holds this one."""
        if not (run_ahead := self.trace.run_ahead):
            return {}
        with splitting_on_errors(run_ahead.group_settings), stepping_down_on_errors("the scheduler"):
            return run_ahead.tables_at(self.step)

    def _save_if_due(self) -> None:
        if self.group.is_checkpoint_step(self.step):
            self.store()
            self.group.save_step(self.step)
        if self.group.is_save_due:
            with self.group.whole.autosave.timed():
                self.store()
                self.group.save()

    def _observe(self) -> None:
        history = self.population.history
        if self.trace.run_ahead and self.step % self.trace.run_ahead.window == 0:
            self._write(self._tables())
        if history.is_mark(self.step):
            self._score()
            history.note_time(self.step)
            self.unrecorded.append(
                (self.step, strip_prefix("scores", self.backend.read(("scores/",))) | self._logged())
            )
            if self.backend.device.type == "cpu":  # a GPU keeps its scores, so as not to wait for the host
                self._record()
            if is_logarithmic(self.step) and history.snapshot_networks:
                weights = self.backend.read(("weights/",), list(range(history.snapshot_networks)))
                history.snapshot(self.step, strip_prefix("weights", weights))
        elif self.trace.validation_has_state and self.step % self.fit.validation_interval == 0:
            self._score()
        if self.firsts and self.step and self.step % self.firsts.interval == 0:
            changing = self.backend.read(self.firsts.changing, self.firsts.networks.tolist())
            self.firsts.note(self.step, self.given, changing)
            if self.firsts.is_full:
                self._gather_scores()
        if self.fit.judging.can_stop:
            self._count_stopped()

    def _count_stopped(self) -> None:
        stopped = self.backend.read(("progress/stopped",))["progress/stopped"]
        self.share_stopped = int(stopped.sum()) / len(stopped)
        self.all_stopped = self.share_stopped == 1

    def _logged(self) -> Tensors:
        """What the next update would log."""
        if not (program := self.logging_program(self.trace.update_at(self.step))):
            return {}
        self.given_on_device = self.given_on_device or sharing.moved(self.given, self.backend.device)
        state = self.backend.read(tuple(f"{part}/" for part in CHANGING))
        return vmap.run_once(program, self.given_on_device | state, self.step)

    def _score(self) -> None:
        if self.reported != self.step:
            for program in ("report",) if self.is_judged else ("judge", "report"):
                if program in self.trace.recorded:
                    self.backend.run(program, self.step)
        self.reported = self.step

    def _record(self) -> None:
        while self.unrecorded:
            self.population.history.record(*self.unrecorded.pop(0), len(self.population))

    def store(self) -> None:
        self._gather()
        for kept in self.best_checkpoints:
            kept.write()

    def _read_into_population(self, *parts: str) -> None:
        for name in parts:
            arrays = strip_prefix(name, self.backend.read((f"{name}/",)))
            setattr(self.population, name, {key: values.cpu() for key, values in arrays.items()})

    def _gather_scores(self) -> None:
        self._score()
        self._record()
        self._read_into_population("progress", "scores")
        if self.firsts:
            self.firsts.store(self.population)

    def _gather(self) -> None:
        self._gather_scores()
        self._read_into_population("weights", "optimizer", "metrics")
        population = self.population
        population.engine = self.backend.name
        for name, zero in self.trace.step_counts.items():
            population.optimizer[name] = population.progress["steps"].to(zero.dtype)
        self.watchers.store()


def _logging_program(trace: Trace, device: torch.device, update: str) -> Program | None:
    program = trace.logging_program(vmap.decomposer, update)
    return program and program.to(device)
