"""Advances a backend, pausing for the history, validation, checkpoints, signals and the progress bar."""

import time
from functools import cache, partial
from typing import Any

import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from population_trainer.capture import sharing
from population_trainer.capture.arrays import BEFORE_END
from population_trainer.capture.data_arrays import replaced
from population_trainer.capture.graphs import Program
from population_trainer.capture.journals import APPENDED, Item
from population_trainer.capture.trace import Trace
from population_trainer.core.data.sampler import NetworkData
from population_trainer.core.history import LAST_STEP, is_logarithmic
from population_trainer.core.system.threads import using_threads
from population_trainer.core.tensors import Tensors, add_prefix, picked, strip_prefix
from population_trainer.engines.best import BestCheckpoints
from population_trainer.engines.fast import vmap
from population_trainer.engines.fast.backend import Backend
from population_trainer.engines.fast.first_networks import FirstNetworks
from population_trainer.engines.fast.reports import Reports
from population_trainer.engines.fast.watchers import Watchers
from population_trainer.engines.group import Group

SLICE_SECONDS = 0.2  # how long a signal or the progress bar may have to wait
CHANGING = "weights", "optimizer", "metrics", "progress", "scores"


class Runner:
    """`step` counts the turns so far, and `updates` is Lightning's `global_step`."""

    def __init__(self, group: Group, trace: Trace, backend: Backend) -> None:
        self.group, self.fit, self.trace, self.backend = group, group.fit, trace, backend
        self.population, self.schedule = group.population, trace.schedule
        for extras in self.population.extras.values():  # eager's, which this run will outdate
            extras.pop("resume", None)
            extras.pop("unchecked", None)
        self.updates = int(self.population.progress["steps"].max())
        turns = [extras.pop("turns", 0) for extras in self.population.extras.values()]
        is_counted = self.schedule.clock.pace is None  # then several turns may end on the same update
        self.step = max(turns, default=0) if is_counted else self.schedule.turns_for(self.updates)
        self.is_judged = False  # at this step, by the backend as it trained
        self.reports = Reports(trace, backend, self.fit)
        # A validation may add to its metrics, so a step is never reported twice, even across a checkpoint.
        self.reports.step = self.step if self.step and trace.validates_in_turn else None
        self.logging_program = cache(partial(_logging_program, trace, backend.device))
        #: The arrays that no program changes, as they now stand, and copies of them on the backend's device.
        self.given = {name: t for name, t in trace.arrays.items() if name.startswith(sharing.READ_ONLY)}
        self.given_on_device: Tensors = {}
        self.given_by_turn: Tensors = {}  # those of them that the host writes
        self.appended: list[
            tuple[tuple[Item, ...], Tensors]
        ] = []  # since the last time that they were stored
        self.unrecorded: list[tuple[int, Tensors]] = []
        self.slice, self.threads = 1, torch.get_num_threads()
        self.watchers = Watchers(trace, self.fit, self.population)
        self.is_watched = bool(trace.plateau or self.fit.watchers)
        self.best_checkpoints = [
            BestCheckpoints(c, group) for c in self.fit.watchers if isinstance(c, ModelCheckpoint)
        ]
        self.firsts = FirstNetworks(trace, self.fit, group.firsts) if len(group.firsts) else None
        self.structure = trace.structure_at(self.step)
        self.before_end: Tensors = {}
        self._write(self.watchers.rates() | trace.tables_at(self.step, is_first=True))
        if "start" in trace.recorded and not self.step:
            backend.run("start", 0)
        self._observe(self.updates - 1)
        self._count_stopped()

    @property
    def is_finished(self) -> bool:
        return self.step >= self.schedule.last or self.all_stopped

    @property
    def first_data(self) -> NetworkData:
        return replaced(self.trace.first_data, picked(self.given_by_turn, 0))

    def advance(self, stop: int) -> None:
        with using_threads(self.threads):
            while self.step < stop and not self.all_stopped:
                if self.fit.interruption.signal:
                    self.store()
                    self.group.save()
                    self.group.publish(is_closing=True)
                    raise self.fit.interruption.error()
                earlier = self.updates
                self._train_until(min(stop, self._next_pause()))
                self._observe(earlier)
                self._react()
                self._save_if_due(earlier)
                if self.group.is_publishing_due:
                    self._gather_scores()
                    self.group.publish()
                has_limit = self.schedule.last < LAST_STEP
                self.group.show_progress(self.step / self.schedule.last if has_limit else self.share_stopped)

    def finish(self) -> None:
        """A longer run goes on from before the last hooks, so what those replace is kept."""
        if "end" in self.trace.recorded:
            self.before_end = self.backend.read(tuple(self.trace.recorded["end"].outputs))
            self.backend.run("end", self.step)
            self.is_judged = False
        self.structure = self.trace.last_structure or self.structure
        self.store()

    def _next_pause(self) -> int:
        mark = self.schedule.turns_for(self.population.history.next_mark(self.updates))
        saving = self.fit.checkpoint_every
        pauses = [self.schedule.turns_for((self.updates // saving + 1) * saving)] if saving else []
        watching = self.is_watched and self.fit.validation_interval
        cadences = watching, self.firsts and self.firsts.interval, *self.trace.windows
        pauses += [(self.step // every + 1) * every for every in cadences if every]
        return min(self.step + self.slice, self.reports.next_pause(self.step, mark), *pauses)

    def _train_until(self, stop: int) -> None:
        start, trace, began = self.step, self.trace, time.perf_counter()
        if (plain := trace.first_where(lambda turn: bool(turn.after or turn.items), start, stop)) > start:
            self.backend.train(start, stop := plain, trace.variants(start, stop))
            self.slice = max(1, int((stop - start) / (time.perf_counter() - began) * SLICE_SECONDS))
        else:
            turn, stop = trace.turn_at(start), start + 1
            self.backend.run(turn.update, start)
            if turn.after:
                self.reports.run(turn.after, start, reported=stop)
            if turn.items:
                self.appended.append((turn.items, self.backend.read((APPENDED, "progress/stopped"))))
            if stop % trace.interval == 0:
                self.backend.run("judge", stop)
        self.step, self.updates = stop, self.schedule.updates_after(stop)
        self.is_judged, self.structure = stop % trace.interval == 0, trace.structure_at(stop)

    def _react(self) -> None:
        """What Lightning's callbacks and ReduceLROnPlateau do after a validation."""
        if self.is_watched and self.step % self.fit.validation_interval == 0:
            self._score()
            self.reports.hold()
            arrays = sharing.moved(self.backend.read(("watched/", "progress/")), sharing.CPU)
            self._write(self.watchers.after_validation(self.step, self.updates, arrays))
            gather_once = cache(self._gather)
            for kept in self.best_checkpoints:
                kept.after_validation(
                    self.updates, self.fit.cadence.epoch_of(self.step - 1), arrays, gather_once
                )
            self._count_stopped()

    def _write(self, arrays: Tensors) -> None:
        self.backend.write(arrays)
        given = {name: t for name, t in arrays.items() if name.startswith(sharing.READ_ONLY)}
        self.given |= given
        self.given_by_turn |= given
        self.given_on_device |= sharing.moved(given, self.backend.device) if self.given_on_device else {}

    def _save_if_due(self, earlier: int) -> None:
        if (every := self.fit.checkpoint_every) and self.updates // every > earlier // every:
            self.store()
            self.group.save_step(self.updates)
        if self.group.is_save_due:
            with self.group.whole.autosave.timed():
                self.store()
                self.group.save()

    def _observe(self, earlier: int) -> None:
        """After the updates since that one."""
        history = self.population.history
        self._write(self.trace.tables_at(self.step))
        marks, mark = [], earlier
        while (mark := history.next_mark(mark) if mark >= 0 else 0) <= self.updates:
            marks.append(mark)
        if self.reports.is_due(self.step, is_mark=bool(marks)):
            self._score()
            self.reports.hold()
        for mark in marks:
            self._judge()
            history.note_time(mark)
            scores = strip_prefix("scores", self.backend.read(("scores/",)) | self.reports.held)
            self.unrecorded.append((mark, scores | self._logged()))
            if self.backend.device.type == "cpu":  # a GPU keeps its scores, so as not to wait for the host
                self._record()
            if is_logarithmic(mark) and history.snapshot_networks:
                weights = self.backend.read(("weights/",), list(range(history.snapshot_networks)))
                history.snapshot(mark, strip_prefix("weights", weights))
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
        self.all_stopped, self.has_first_stopped = self.share_stopped == 1, bool(stopped[0])

    def _logged(self) -> Tensors:
        """What the next update would log."""
        if not (program := self.logging_program(self.trace.turn_at(self.step).update)):
            return {}
        self.given_on_device = self.given_on_device or sharing.moved(self.given, self.backend.device)
        state = self.backend.read(tuple(f"{part}/" for part in CHANGING))
        return vmap.run_once(program, self.given_on_device | state, self.step)

    def _judge(self) -> None:
        if not self.is_judged:
            self.backend.run("judge", self.step)
        self.is_judged = True

    def _score(self) -> None:
        self._judge()
        self.reports.report(self.step)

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
        self._judge() if self.reports.is_costly else self._score()
        self._record()
        self._read_into_population("progress", "scores")
        if self.firsts:
            self.firsts.store(self.population)

    def _gather(self) -> None:
        self._score()
        self._gather_scores()
        self._read_into_population("weights", "optimizer", "metrics")
        population = self.population
        population.engine = self.backend.name
        population.metrics |= add_prefix(BEFORE_END, sharing.moved(self.before_end, sharing.CPU))
        pace, steps = self.schedule.clock.pace, population.progress["steps"]
        for name, count in self.trace.step_counts.items():
            population.optimizer[name] = count * (
                steps // pace if pace else torch.full_like(steps, self.step)
            )
        if self.trace.has_own_state or self.trace.validates_in_turn:
            self._note_own_state()
        self.watchers.store()

    def _note_own_state(self) -> None:
        own: dict[str, Any] = {"turns": self.step} if self.trace.has_own_state else {}
        changes = self.trace.attributes[self.structure]
        if changes or any(name.startswith("state/self") for name in self.population.metrics):
            own["attributes"] = changes  # `Population.load_into` adds each network's own values
        if self.trace.validates_in_turn:
            own["unchecked"] = True
        for network in range(len(self.population)):
            self.population.extras.setdefault(network, {}).update(own)
        self.store_lists()

    def store_lists(self) -> None:
        while self.appended:
            items, arrays = self.appended.pop(0)
            is_stopped = arrays["progress/stopped"].tolist()
            for item in items:
                for network, value in enumerate(item.for_each_network(arrays, len(self.population))):
                    if not is_stopped[network]:
                        lists = self.population.extras.setdefault(network, {}).setdefault("lists", {})
                        lists.setdefault(item.path, []).append(value)


def _logging_program(trace: Trace, device: torch.device, update: str) -> Program | None:
    program = trace.recorded[update]
    return (
        trace.logs_of(program, "logged", vmap.decomposer).to(device)
        if strip_prefix("logged", program.results)
        else None
    )
