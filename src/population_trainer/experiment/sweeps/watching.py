"""Reads the progress, the curves and the failures that launched jobs leave in their folders."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Self

from population_trainer.core.system import terminal
from population_trainer.experiment.runs import folders
from population_trainer.experiment.runs.job import Job
from population_trainer.experiment.sweeps.charts import Charts
from population_trainer.experiment.sweeps.plan import Plan
from population_trainer.experiment.sweeps.worker import PROGRESS, PROGRESS_SECONDS


class Watcher:
    """As a context, it takes a last look at the end."""

    def __init__(self, plan: Plan, charts: Charts, launched: list[Job], bar: Callable[[float], None]) -> None:
        self.plan, self.charts, self.running, self.bar = plan, charts, list(launched), bar
        self.total, self.looked = len(plan.all_parts), time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.look()

    @property
    def _seconds_between_looks(self) -> float:
        return PROGRESS_SECONDS + len(self.running) / 1000

    def look(self) -> None:
        partial = 0.0
        for job in list(self.running):
            if failure := folders.failure_in(job.folder) or self.plan.failures.get(job.folder):
                terminal.say(f"Failed: {job.label or job.folder.name}: {failure}", "red")
            has_ended = failure or job.is_done
            self.charts.look_in(job.folder)  # only now, or its last curves could be missed
            if has_ended:
                self.running.remove(job)
            else:
                with suppress(OSError, ValueError):  # not started, or caught in the middle of writing
                    partial += float((job.folder / PROGRESS).read_text())
        self.bar((self.total - len(self.running) + partial) / self.total)
        self.looked = time.monotonic()

    def look_if_due(self) -> None:
        if time.monotonic() > self.looked + self._seconds_between_looks:
            self.look()

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """For jobs in other processes. One in this process could not fork while the thread lives."""
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.wait(self._seconds_between_looks):
                self.look()

        thread = threading.Thread(target=copy_context().run, args=[watch], daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()
