"""The memory that a run or a sweep may take."""

from typing import NamedTuple

from population_trainer.errors import InputError

LIMIT = 8e9
PROGRAM = 1e9  # Python and the libraries, with a margin

JOB = 250_000  # of a sweep


class Need(NamedTuple):
    size: float
    what: str
    fix: str


def check_fits(subject: str, needs: list[Need]) -> None:
    if (total := PROGRAM + sum(need.size for need in needs)) > LIMIT:
        most = max(needs)
        raise InputError(
            f"This {subject} would need about {total / 1e9:,.1f} GB, which is over the limit of "
            f"{LIMIT / 1e9:g} GB. Of that, {most.size / 1e9:,.1f} GB is for {most.what}; {most.fix}."
        )
