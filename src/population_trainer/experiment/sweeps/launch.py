"""Hands the unfinished jobs to Hydra's launcher."""

import copy
import itertools
import logging
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

import torch
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig

from population_trainer.core.errors import InputError, message_of
from population_trainer.core.system import terminal
from population_trainer.core.system.atomic import overwriting
from population_trainer.core.system.interruption import Interruption
from population_trainer.core.system.pool import Pool
from population_trainer.experiment.runs import folders
from population_trainer.experiment.runs.job import Job
from population_trainer.experiment.sweeps import division, slurm
from population_trainer.experiment.sweeps.capacity import Capacity, capacity_of, kind_of
from population_trainer.experiment.sweeps.charts import CURVES, Charts
from population_trainer.experiment.sweeps.earlier import record_parts
from population_trainer.experiment.sweeps.plan import Plan, identity_of
from population_trainer.experiment.sweeps.watching import Watcher
from population_trainer.experiment.sweeps.worker import Assignment, Worker


def launch(plan: Plan, charts: Charts, context: HydraContext, config: DictConfig) -> None:
    for name in ("hydra", "hydra_plugins"):  # they list every job, which the progress bar replaces
        logging.getLogger(name).setLevel(logging.WARNING)
    capacity = capacity_of(config.hydra.launcher)
    if is_in_process := kind_of(config.hydra.launcher) == "BasicLauncher":
        context = HydraContext(_Composed(plan), context.callbacks)  # type: ignore[arg-type]

    def launch_all(missing: list[Job], may_hand_back: bool) -> None:
        record_parts(plan)
        for part in missing:
            for name in (folders.ERROR, division.DIVIDED, CURVES):
                (part.folder / name).unlink(missing_ok=True)
        assignments = _assignments(plan, charts, capacity, set(missing), may_hand_back)
        is_shown = plan.jobs[0].config["trainer"].get("enable_progress_bar")
        with_memory = slurm.with_memory(config, plan, missing)

        def launch_batch(batch: list[Job], *in_this_process: Callable[..., None]) -> None:
            # Submitit writes the worker to a file for each job, so a worker knows only its own batch.
            own = {part.folder: assignments[part] for part in batch}
            worker = Worker(plan.jobs[0].project, own, capacity.threads, plan.command(), *in_this_process)
            launcher = Plugins.instance().instantiate_launcher(
                hydra_context=context, task_function=worker, config=with_memory
            )
            _launch_batch(launcher, plan, batch)

        with (
            terminal.progress_bar("Sweeping", is_shown) as bar,
            Watcher(plan, charts, missing, bar) as watcher,
        ):
            if not is_in_process:
                with watcher.in_background():
                    return _in_batches(launch_batch, missing, capacity)
            if short := division.side_by_side(plan, missing):
                pool = Pool(lambda job, _: launch_batch([job]), short, torch.get_num_threads())
                with Interruption() as interruption, pool:
                    pool.wait(interruption, watcher.look_if_due)
                watcher.look()
            for job in itertools.filterfalse(_has_ended, missing):
                launch_batch([job], charts.receive, watcher.look_if_due)
                watcher.look_if_due()

    division.divide(plan, capacity)
    missing = [part for part in plan.all_parts if not part.is_done]
    _announce(plan, len(missing))
    charts.read_finished()
    launch_all(missing, may_hand_back=True)
    if eager := division.spread_handed_back(plan, capacity):
        terminal.say(f"Some networks need the eager engine, so they are spread over {len(eager):,} parts.")
        launch_all(eager, may_hand_back=False)


def _announce(plan: Plan, missing: int) -> None:
    networks, jobs, parts = sum(s.networks for s in plan.sizes.values()), len(plan.jobs), len(plan.all_parts)
    divided = f", divided into {parts:,} parts" if parts > jobs else ""
    done = f", of which {parts - missing:,} were done before" if missing < parts else ""
    terminal.say(f"Sweep: {networks:,} networks in {jobs:,} job{'s' * (jobs > 1)}{divided}{done}.")


def _assignments(
    plan: Plan, charts: Charts, capacity: Capacity, missing: set[Job], may_hand_back: bool
) -> dict[Job, Assignment]:
    assignments = {}
    for number, job in enumerate(plan.jobs):
        parts = [part for part in plan.parts[job] if part in missing]
        engine = "eager" if parts and parts != [job] and plan.needs_eager(job) else None
        for part in parts:
            can_spread = may_hand_back and division.spread_of(plan, capacity, job, part) > 1
            assignments[part] = Assignment(
                number,
                identity_of(job),
                part.span,
                job.folded,
                job.drawn,
                charts.followed[job],
                engine,
                can_spread,
            )
    return assignments


class _Composed:
    """Hands the local launcher the job configs. Composing one again takes as long as training it."""

    def __init__(self, plan: Plan) -> None:
        self.configs = {
            tuple(job.overrides): config for job, config in zip(plan.jobs, plan.hydra_configs, strict=True)
        }

    def load_sweep_config(self, _master: DictConfig, overrides: list[str]) -> DictConfig:
        *own, _folder, subfolder = overrides
        config = copy.deepcopy(self.configs[tuple(own)])  # the parts of a job share it
        config.hydra.sweep.subdir = OverridesParser.create().parse_override(subfolder).value()
        return config


def _overrides(plan: Plan, job: Job) -> list[str]:
    """With the job's folder spelled out, so that it does not depend on which others are launched."""
    places = {"hydra.sweep.dir": plan.folder, "hydra.sweep.subdir": job.folder.relative_to(plan.folder)}
    quoted = [f"{key}={QuotedString(str(path), Quote.double).with_quotes()}" for key, path in places.items()]
    return [*job.overrides, *quoted]


def _has_ended(job: Job) -> bool:
    return job.is_done or bool(folders.failure_in(job.folder)) or (job.folder / division.DIVIDED).exists()


def _in_batches(launch_batch: Callable[[list[Job]], None], jobs: list[Job], capacity: Capacity) -> None:
    while batch := jobs[: capacity.batch]:
        try:
            launch_batch(batch)
        except slurm.TooManyJobs:
            if len(batch) == 1:
                raise
            capacity.batch = len(batch) // 2
        else:
            jobs = jobs[len(batch) :]


def _launch_batch(launcher: Launcher, plan: Plan, batch: list[Job]) -> None:
    """A job's own failure is noted in its folder. One of the launcher ends the sweep."""
    overrides, first = [_overrides(plan, job) for job in batch], plan.all_parts.index(batch[0])
    try:
        with slurm.waiting_for_every_job(launcher):
            errors = list(map(_error_of, launcher.launch(overrides, initial_job_idx=first)))
    except BrokenProcessPool as error:  # one of joblib's processes died, and took the others along
        errors = [error] * len(batch)
        if len(batch) > 1:
            middle = len(batch) // 2
            for half in (batch[:middle], batch[middle:]):
                if rest := [job for job in half if not _has_ended(job)]:
                    _launch_batch(launcher, plan, rest)
    except InputError:
        raise
    except Exception as error:
        if type(launcher).__name__ != "BasicLauncher":  # which is given one job at a time
            raise InputError(f"hydra/launcher: {message_of(error)}") from error
        errors = [error]
    for job, failure in zip(batch, errors, strict=True):
        if failure and not _has_ended(job):
            plan.failures[job.folder] = " ".join(message_of(failure).split())
            with suppress(OSError), overwriting(job.folder / folders.ERROR) as file:  # a full disk
                file.write(plan.failures[job.folder].encode())
    if any(isinstance(failure, slurm.Cancelled) for failure in errors):
        raise InputError("Jobs were cancelled in Slurm, so no more are submitted.")


def _error_of(result: JobReturn) -> Exception | None:
    return result._return_value if result.status == JobStatus.FAILED else None
