"""Decides when a run saves or shows itself, so that it is never far behind and this costs little."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

SECONDS = 30.0
LARGEST_SHARE = 0.05  # of the run's time


class Autosave:
    def __init__(self, seconds: float | None = None) -> None:
        self.seconds = SECONDS if seconds is None else seconds
        self._due_at = monotonic() + self.seconds

    @property
    def is_due(self) -> bool:
        return monotonic() >= self._due_at

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Put all the work of one save inside this."""
        began = monotonic()
        yield
        self._due_at = began + max(self.seconds, (monotonic() - began) / LARGEST_SHARE)
