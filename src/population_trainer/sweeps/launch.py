"""Hands the unfinished jobs to Hydra's launcher, and watches their folders while it waits."""

import itertools
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig

from population_trainer import terminal
from population_trainer.configs.job import Job
from population_trainer.errors import message_of
from population_trainer.runs import folders
from population_trainer.runs.atomic import overwriting
from population_trainer.sweeps.plan import Plan, identity_of
from population_trainer.sweeps.worker import PROGRESS, PROGRESS_SECONDS, Worker

LARGEST_ARRAY = 1000  # Slurm refuses an array of over 1,001 jobs, unless it is configured otherwise


def launch(plan: Plan, context: HydraContext, config: DictConfig) -> None:
    missing = [job for job in plan.jobs if not job.is_done]
    done = (
        f", of which {len(plan.jobs) - len(missing):,} were done before"
        if len(missing) < len(plan.jobs)
        else ""
    )
    terminal.say(
        f"Sweep: {plan.networks:,} networks in {len(plan.jobs):,} job{'s' * (len(plan.jobs) > 1)}{done}."
    )
    for job in missing:
        (job.folder / folders.ERROR).unlink(missing_ok=True)
    for name in ("hydra", "hydra_plugins"):  # they list every job, which the progress bar replaces
        logging.getLogger(name).setLevel(logging.WARNING)

    # joblib limits its workers' threads itself. Submitit does not, and locally it starts all jobs at once.
    options = config.hydra.launcher
    threads = (options.cpus_per_task or 1) if "cpus_per_task" in options else None
    at_once = LARGEST_ARRAY if threads else len(plan.jobs)
    if threads and options._target_.endswith("LocalLauncher"):
        at_once = max(1, (os.cpu_count() or 1) // threads)
    if options._target_.endswith("BasicLauncher"):
        context = HydraContext(_Composed(plan), context.callbacks)  # type: ignore[arg-type]

    def launcher_for(batch: list[Job]) -> Launcher:
        """Submitit writes the worker to a file for each job, so a worker knows only its own batch."""
        identities = {job.folder: identity_of(job) for job in batch}
        worker = Worker(plan.jobs[0].project, plan.jobs[0].folded, identities, threads)
        return Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=worker, config=config
        )

    is_shown = plan.jobs[0].config["trainer"].get("enable_progress_bar")
    with terminal.progress_bar("Sweeping", is_shown) as bar, _watching(plan, bar):
        queue = iter(missing)
        while batch := list(itertools.islice(queue, at_once)):
            _launch_batch(launcher_for(batch), plan, batch)


class _Composed:
    """Hands the local launcher the job configs. Composing one again takes as long as training it."""

    def __init__(self, plan: Plan) -> None:
        self.configs = {
            tuple(_overrides(plan, job)): config
            for job, config in zip(plan.jobs, plan.hydra_configs, strict=True)
        }

    def load_sweep_config(self, _master: DictConfig, overrides: list[str]) -> DictConfig:
        return self.configs[tuple(overrides)]


def _overrides(plan: Plan, job: Job) -> list[str]:
    """With the job's folder spelled out, so that it does not depend on which others are launched."""
    places = {"hydra.sweep.dir": plan.folder, "hydra.sweep.subdir": job.folder.relative_to(plan.folder)}
    quoted = [f"{key}={QuotedString(str(path), Quote.double).with_quotes()}" for key, path in places.items()]
    return [*job.overrides, *quoted]


def _has_ended(job: Job) -> bool:
    return job.is_done or bool(folders.failure_in(job.folder))


def _launch_batch(launcher: Launcher, plan: Plan, batch: list[Job]) -> None:
    try:
        returns = launcher.launch(
            [_overrides(plan, job) for job in batch], initial_job_idx=plan.jobs.index(batch[0])
        )
        errors = [result._return_value if result.status == JobStatus.FAILED else None for result in returns]
    except Exception as error:
        errors = [error] * len(batch)
        if len(batch) > 1:  # it was too large for the cluster, or one process died and took it along
            middle = len(batch) // 2
            for half in (batch[:middle], batch[middle:]):
                if rest := [job for job in half if not _has_ended(job)]:
                    _launch_batch(launcher, plan, rest)
    for job, failure in zip(batch, errors, strict=True):
        if failure and not _has_ended(job):
            plan.failures[job.folder] = " ".join(message_of(failure).split())
            with suppress(OSError), overwriting(job.folder / folders.ERROR) as file:  # a full disk
                file.write(plan.failures[job.folder].encode())


@contextmanager
def _watching(plan: Plan, bar: Callable[[float], None]) -> Iterator[None]:
    running, is_over = list(plan.jobs), threading.Event()

    def look() -> None:
        partial = 0.0
        for job in list(running):
            if failure := folders.failure_in(job.folder) or plan.failures.get(job.folder):
                terminal.say(f"Failed: {job.label or job.folder.name}: {failure}", "red")
            if failure or job.is_done:
                running.remove(job)
            else:
                with suppress(OSError, ValueError):  # not started, or caught in the middle of writing
                    partial += float((job.folder / PROGRESS).read_text())
        bar((len(plan.jobs) - len(running) + partial) / len(plan.jobs))

    def watch() -> None:
        while not is_over.wait(PROGRESS_SECONDS + len(running) / 1000):
            look()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()
        look()
