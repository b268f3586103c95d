"""What a run or a sweep's job adds to a fit, so that the user's own `train` need not pass any of it on."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from population_trainer.capture.trace import Trace
from population_trainer.core.building.factory import NetworkFactory
from population_trainer.core.fit import Fit
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors
from population_trainer.engines.logs.publisher import Followed, Receiver


@dataclass(frozen=True)
class Observer:
    """Hears how a fit goes. Any of these may raise to end it."""

    #: Before anything is trained. It gives the notes that checkpoints are to keep.
    on_fit: Callable[[Fit, NetworkFactory, Tensors], dict[str, Any]] = lambda *_: {}
    on_trace: Callable[[Trace], None] = lambda _: None  # before it is compiled
    on_step_down: Callable[[], None] = lambda: None  # to eager
    on_progress: Callable[[float], None] | None = None  # in place of the progress bar
    on_curves: Receiver = lambda *_: None  # of the settings that are followed


@dataclass(frozen=True)
class RunContext:
    folder: Path | None = None  # without one, nothing is saved
    grid: dict[str, list[Any]] = field(default_factory=dict)  # the config keys that differ between networks
    drawn: list[str] = field(default_factory=list)  # those of them whose values a search drew together
    span: slice = field(default_factory=lambda: slice(None))  # the networks to train, in a part of a job
    start: Population | None = None  # if it resumes
    followed: list[Followed] = field(default_factory=list)  # the settings whose curves a sweep logs
    observer: Observer = Observer()
    fit_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))  # `train` may fit twice

    def saved_by(self, fit_number: int) -> Population | None:
        """The population to resume, if it was saved by this call of `fit`."""
        is_its_own = self.start is not None and self.start.notes.get("fit", 1) == fit_number
        return self.start if is_its_own else None


_CURRENT: ContextVar[RunContext | None] = ContextVar("run context", default=None)


def current_context() -> RunContext:
    return _CURRENT.get() or RunContext()


def is_in_run() -> bool:
    return _CURRENT.get() is not None


@contextmanager
def running_in(context: RunContext) -> Iterator[None]:
    token = _CURRENT.set(context)
    try:
        yield
    finally:
        _CURRENT.reset(token)
