"""Hands the unfinished jobs to Hydra's launcher, and watches their folders while it waits."""

import copy
import itertools
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig

from population_trainer import forking, terminal
from population_trainer.configs.job import Job
from population_trainer.errors import message_of
from population_trainer.runs import folders
from population_trainer.runs.atomic import overwriting
from population_trainer.sweeps import division
from population_trainer.sweeps.capacity import Capacity, capacity_of
from population_trainer.sweeps.charts import CURVES, Charts
from population_trainer.sweeps.earlier import record_parts
from population_trainer.sweeps.plan import Plan, identity_of
from population_trainer.sweeps.worker import PROGRESS, PROGRESS_SECONDS, Assignment, Worker


def launch(plan: Plan, charts: Charts, context: HydraContext, config: DictConfig) -> None:
    for name in ("hydra", "hydra_plugins"):  # they list every job, which the progress bar replaces
        logging.getLogger(name).setLevel(logging.WARNING)
    capacity = capacity_of(config.hydra.launcher)
    if is_in_process := config.hydra.launcher._target_.endswith("BasicLauncher"):
        context = HydraContext(_Composed(plan), context.callbacks)  # type: ignore[arg-type]

    def launch_all(missing: list[Job], may_hand_back: bool) -> None:
        record_parts(plan)
        for part in missing:
            for name in (folders.ERROR, division.DIVIDED, CURVES):
                (part.folder / name).unlink(missing_ok=True)
        assignments = _assignments(plan, charts, capacity, set(missing), may_hand_back)
        is_shown = plan.jobs[0].config["trainer"].get("enable_progress_bar")

        def launch_batch(batch: list[Job], receive: Callable[..., None] | None = None) -> None:
            # Submitit writes the worker to a file for each job, so a worker knows only its own batch.
            own = {part.folder: assignments[part] for part in batch}
            worker = Worker(plan.jobs[0].project, own, capacity.threads, plan.command(), receive)
            launcher = Plugins.instance().instantiate_launcher(
                hydra_context=context, task_function=worker, config=config
            )
            _launch_batch(launcher, plan, batch)

        short = division.side_by_side(plan, missing) if is_in_process else []
        wait_for_forks = short and forking.fork(lambda job: launch_batch([job]), short)  # before any thread
        with terminal.progress_bar("Sweeping", is_shown) as bar:
            if wait_for_forks:
                with _watching(plan, charts, missing, bar):
                    wait_for_forks()
            missing = [job for job in missing if not _has_ended(job)]
            with _watching(plan, charts, missing, bar):
                queue = iter(missing)
                while batch := list(itertools.islice(queue, capacity.batch)):
                    launch_batch(batch, charts.receive if is_in_process else None)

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


def _launch_batch(launcher: Launcher, plan: Plan, batch: list[Job]) -> None:
    try:
        returns = launcher.launch(
            [_overrides(plan, job) for job in batch], initial_job_idx=plan.all_parts.index(batch[0])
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
def _watching(
    plan: Plan, charts: Charts, launched: list[Job], bar: Callable[[float], None]
) -> Iterator[None]:
    running, is_over = list(launched), threading.Event()
    total = len(plan.all_parts)

    def look() -> None:
        partial = 0.0
        for job in list(running):
            if failure := folders.failure_in(job.folder) or plan.failures.get(job.folder):
                terminal.say(f"Failed: {job.label or job.folder.name}: {failure}", "red")
            has_ended = failure or job.is_done
            charts.look_in(job.folder)  # only now, or its last curves could be missed
            if has_ended:
                running.remove(job)
            else:
                with suppress(OSError, ValueError):  # not started, or caught in the middle of writing
                    partial += float((job.folder / PROGRESS).read_text())
        bar((total - len(running) + partial) / total)

    def watch() -> None:
        while not is_over.wait(PROGRESS_SECONDS + len(running) / 1000):
            look()

    watcher = threading.Thread(target=copy_context().run, args=[watch], daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()
        look()
