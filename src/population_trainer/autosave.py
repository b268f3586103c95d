"""Decides when a run saves itself, so that a crash loses little and saving costs little."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

SECONDS = 30.0
LARGEST_SHARE = 0.05  # of the run's time


class Autosave:
    def __init__(self) -> None:
        self._due_at = monotonic() + SECONDS

    @property
    def is_due(self) -> bool:
        return monotonic() >= self._due_at

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Put all the work of one save inside this."""
        began = monotonic()
        yield
        self._due_at = began + max(SECONDS, (monotonic() - began) / LARGEST_SHARE)
