"""What a run or a sweep's job adds to a fit, so that the user's own `train` need not pass any of it on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from population_trainer.errors import InputError

if TYPE_CHECKING:
    from population_trainer.blueprint import Blueprint
    from population_trainer.fit import Fit
    from population_trainer.logs.publisher import Followed, Receiver
    from population_trainer.population import Population
    from population_trainer.tensors import Tensors
    from population_trainer.tracing.trace import Trace


@dataclass
class Surroundings:
    folder: Path | None = None  # without one, nothing is saved
    notes: dict[str, Any] = field(default_factory=dict)  # stored in checkpoints
    grid: dict[str, list[Any]] = field(default_factory=dict)  # the config keys that differ between networks
    drawn: list[str] = field(default_factory=list)  # those of them whose values a search drew together
    span: slice = field(default_factory=lambda: slice(None))  # the networks to train, in a part of a job
    start: "Population | None" = None  # if it resumes
    on_progress: Callable[[float], None] | None = None
    #: Called before anything is trained. It may raise, to check a run without making it.
    on_fit: "Callable[[Fit, Blueprint, Tensors], None]" = lambda *_: None
    on_trace: "Callable[[Trace], None]" = lambda _: None  # before each program is compiled
    on_step_down: Callable[[], None] = lambda: None  # to eager. It may raise, too.
    #: A sweep logs for its jobs. These are the settings that it follows, and what takes their curves.
    followed: "list[Followed]" = field(default_factory=list)
    on_curves: "Receiver" = lambda *_: None
    fits: int = 0
    networks: int = 0  # of the latest fit, in all its parts

    def own_part(self, settings: "Tensors") -> "Tensors":
        self.networks = len(settings["seed"])
        return {key: column[self.span].clone() for key, column in settings.items()}

    @property
    def resumes_next_fit(self) -> bool:
        return self.start is not None and self.start.notes.get("fit", 1) == self.fits + 1

    def begin_fit(self, fit: "Fit", blueprint: "Blueprint", settings: "Tensors") -> "Population | None":
        """The saved population, if this fit is the one that it was saved from."""
        is_resumed = self.resumes_next_fit
        self.fits += 1
        self.notes = self.notes | {"fit": self.fits}
        self.on_fit(fit, blueprint, settings)
        if self.start is None or not is_resumed:
            return None
        saved = self.start.settings
        # A file from ModelCheckpoint holds just one of the run's networks.
        if saved.keys() != settings.keys() or not all(
            (t == settings[key]).any() if len(t) == 1 else t.sort()[0].equal(settings[key].sort()[0])
            for key, t in saved.items()
        ):
            raise InputError(
                "ckpt_path: it holds other seeds or settings than this run trains; start a new run."
            )
        return self.start


_CURRENT: ContextVar[Surroundings | None] = ContextVar("surroundings", default=None)


def current() -> Surroundings:
    return _CURRENT.get() or Surroundings()


@contextmanager
def surrounded_by(surroundings: Surroundings) -> Iterator[None]:
    token = _CURRENT.set(surroundings)
    try:
        yield
    finally:
        _CURRENT.reset(token)
