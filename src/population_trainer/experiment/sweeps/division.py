"""Divides jobs into parts, so that each fits in memory and all of a launcher's workers have some.

A part is a run of consecutive networks of its job. It has the job's very config, so nothing that the user's
code reads depends on the division. Parts are only ever divided further, and only while they hold no saved
work, so each network belongs to exactly one through any number of attempts.
"""

import itertools
import math

from filelock import FileLock, Timeout

from population_trainer.core import checkpoint
from population_trainer.core.system import forking
from population_trainer.core.system.ledger import Ledger
from population_trainer.engines.choice import EAGER_SECONDS_PER_UPDATE
from population_trainer.engines.eager import SMALL_NETWORK
from population_trainer.experiment.runs import folders
from population_trainer.experiment.runs.job import Job
from population_trainer.experiment.sweeps.capacity import Capacity
from population_trainer.experiment.sweeps.dry_runs import Size
from population_trainer.experiment.sweeps.plan import MAX_JOBS, Plan

#: This file tells a worker that its folder's networks are left to smaller parts.
DIVIDED = ".divided"
SECONDS_PER_PARAMETER_UPDATE = 1e-8  # on a fast engine; only the order of magnitude matters
SECONDS_OF_A_SHORT_JOB = 40  # by that estimate, which is high for the smallest networks
SMALL_JOB = 1_000_000  # weights of all its networks
SECONDS_WORTH_A_PART = 10  # each part starts, traces and compiles on its own


def divide(plan: Plan, capacity: Capacity) -> None:
    """Before anything is launched. A job gets workers for its share of the work, and more if it is long."""
    missing = [(job, part) for job in plan.jobs for part in plan.parts[job] if not part.is_done]
    seconds = {
        part: len(_span(plan, job, part)) * _seconds_each(job, plan.sizes[job]) for job, part in missing
    }
    total = sum(seconds.values())
    for job, part in missing:
        size, networks = plan.sizes[job], len(_span(plan, job, part))
        by_share = round(capacity.workers * seconds[part] / total)
        by_length = min(int(seconds[part] / SECONDS_WORTH_A_PART), spread_of(plan, capacity, job, part))
        by_memory = 1
        if networks > size.fitting:
            side_by_side = capacity.workers if capacity.shares_memory else 1
            by_memory = math.ceil(networks / max(1, size.fitting // side_by_side))
        count = min(networks, max(by_share, by_length, by_memory))
        if (count > 1 or part.span) and plan.needs_eager(job):  # it will be told so, and not hand back
            count = max(count, spread_of(plan, capacity, job, part))
        _cut(plan, job, part, count)


def side_by_side(plan: Plan, missing: list[Job]) -> list[Job]:
    """Those that the sweep's own process should give to forks of itself, the longest first."""
    short = [job for job in missing if job in plan.sizes and _is_short(job, plan.sizes[job])]
    short.sort(key=lambda job: -_seconds_of(job, plan.sizes[job]))
    return short if len(short) > 1 and forking.can_fork() else []


def _is_short(job: Job, size: Size) -> bool:
    is_small = size.parameters <= SMALL_NETWORK and size.networks * size.parameters <= SMALL_JOB
    is_on_cpu = job.config["trainer"].get("accelerator") == "cpu"
    return is_small and is_on_cpu and _seconds_of(job, size) <= SECONDS_OF_A_SHORT_JOB


def spread_handed_back(plan: Plan, capacity: Capacity) -> list[Job]:
    """Divides the parts that turned out to need the eager engine, and gives what is now to be launched."""
    return [
        piece
        for job in plan.jobs
        for part in list(plan.parts[job])
        if (part.folder / DIVIDED).exists() and not part.is_done
        for piece in _cut(plan, job, part, spread_of(plan, capacity, job, part))
    ]


def spread_of(plan: Plan, capacity: Capacity, job: Job, part: Job) -> int:
    """Into how many a part is cut if its job is to be on all workers."""
    networks, workers = len(_span(plan, job, part)), min(capacity.workers, MAX_JOBS // len(plan.jobs))
    return math.ceil(networks / math.ceil(plan.sizes[job].networks / workers))


def _span(plan: Plan, job: Job, part: Job) -> range:
    return range(*part.span or (plan.sizes[job].networks,))


def _seconds_of(job: Job, size: Size) -> float:
    return size.networks * _seconds_each(job, size)


def _seconds_each(job: Job, size: Size) -> float:
    overhead = EAGER_SECONDS_PER_UPDATE if job.config["engine"] == "eager" else 0
    return max(1, size.updates) * (overhead + max(1, size.parameters) * SECONDS_PER_PARAMETER_UPDATE)


def _cut(plan: Plan, job: Job, part: Job, count: int) -> list[Job]:
    if count < 2 or not _retire(part):
        return [part]
    span, parts = _span(plan, job, part), plan.parts[job]
    edges = [span.start + len(span) * k // count for k in range(count + 1)]
    pieces = [job.part(start, stop) for start, stop in itertools.pairwise(edges)]
    place = parts.index(part)
    parts[place : place + 1] = pieces
    return pieces


def _retire(part: Job) -> bool:
    """False if it has saved work, or if a worker of an earlier attempt is still at it on a cluster."""
    part.folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(part.folder / folders.LOCK, blocking=False):
            if part.is_done or checkpoint.newest(part.folder):
                return False
            (part.folder / DIVIDED).touch()
            (part.folder / folders.ERROR).unlink(missing_ok=True)
            Ledger(part.folder).remove(folders.RUN)  # or else it would be listed as unfinished
    except Timeout:
        return False
    return True
