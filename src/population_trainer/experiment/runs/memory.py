"""The memory that a run or a sweep may take."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from population_trainer.core.errors import InputError

LIMIT = 8e9
PROGRAM = 1e9  # Python and the libraries, with a margin

JOB = 250_000  # of a sweep

_CHECKED: ContextVar[list[float]] = ContextVar("checked")


class Need(NamedTuple):
    size: float
    what: str
    fix: str


def check_fits(subject: str, needs: list[Need]) -> None:
    total = PROGRAM + sum(need.size for need in needs)
    _CHECKED.get([]).append(total)
    if total > LIMIT:
        most = max(needs)
        raise InputError(
            f"This {subject} would need about {total / 1e9:,.1f} GB, which is over the limit of "
            f"{LIMIT / 1e9:g} GB. Of that, {most.size / 1e9:,.1f} GB is for {most.what}; {most.fix}."
        )


def estimated_by(check: Callable[[], object]) -> float:
    """The bytes that `check` gives to `check_fits`, or the limit for a module that it cannot estimate."""
    totals: list[float] = []
    token = _CHECKED.set(totals)
    try:
        check()
    finally:
        _CHECKED.reset(token)
    return max(totals, default=LIMIT)
