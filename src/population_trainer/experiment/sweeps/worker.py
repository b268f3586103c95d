"""One job or part, in whichever process the launcher gives it. It reports through files in its folder."""

import logging
import pickle
import time
import traceback
from collections.abc import Callable
from contextlib import chdir, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, read_write

from population_trainer.core import checkpoint
from population_trainer.core.errors import InputError, message_of
from population_trainer.core.statistics import tables
from population_trainer.core.system.atomic import overwriting
from population_trainer.engines.logs.publisher import Followed
from population_trainer.experiment.runs import folders, run
from population_trainer.experiment.runs.job import Job, Project, Setup
from population_trainer.experiment.sweeps.charts import CURVES
from population_trainer.experiment.sweeps.division import DIVIDED
from population_trainer.experiment.sweeps.plan import identity_of

PROGRESS = ".progress"
PROGRESS_SECONDS = 0.25


@dataclass
class Assignment:
    number: int  # of the job in the sweep
    identity: str
    span: tuple[int, int] | None
    folded: dict[str, list[Any]]
    drawn: list[str]
    followed: list[Followed]
    engine: str | None
    may_hand_back: bool  # on the eager engine, its networks would be better spread over more workers


class _HandedBack(BaseException):
    pass


@dataclass
class Worker:
    project: Project
    assignments: dict[Path, Assignment]  # by folder
    threads: int | None
    command: str  # of the sweep
    #: Takes a folder's curves, if the worker is in the sweep's own process.
    receive: Callable[..., None] | None = None
    #: Is called there whenever the job has noted its progress.
    on_progress: Callable[[], None] | None = None

    def __call__(self, cfg: DictConfig) -> None:
        hydra: Any = HydraConfig.get()
        folder = Path(hydra.runtime.output_dir)
        logging.getLogger("population_trainer").setLevel(logging.WARNING)
        if self.threads:
            torch.set_num_threads(self.threads)
        # A job from an earlier attempt may still be running on a cluster.
        # The paths that were typed start in the working folder, whatever hydra.job.chdir says.
        with FileLock(folder / folders.LOCK), chdir(hydra.runtime.cwd):
            try:
                if not (folder / folders.RESULTS).exists() and not (folder / DIVIDED).exists():
                    self._train(self._job(cfg, hydra, folder), folder)
            except _HandedBack:
                (folder / DIVIDED).touch()
            except Exception as error:
                with suppress(OSError), overwriting(folder / folders.ERROR) as file:
                    file.write(f"{' '.join(message_of(error).split())}\n\n{traceback.format_exc()}".encode())
                raise
            finally:
                (folder / PROGRESS).unlink(missing_ok=True)

    def _job(self, cfg: DictConfig, hydra: DictConfig, folder: Path) -> Job:
        assignment = self.assignments[folder]
        with read_write(hydra):  # the launcher counts what it was given, and a config may read this
            hydra.job.num = assignment.number
        job = Job.of(self.project, cfg, hydra, assignment.folded)
        job.output, job.span, job.engine = folder, assignment.span, assignment.engine
        job.drawn = assignment.drawn
        run.go_on_if_interrupted(job)
        job.kept = job.start.notes["kept"] if job.start else {}
        return job

    def _train(self, job: Job, folder: Path) -> None:
        reported = time.monotonic()

        def report(share: float) -> None:
            nonlocal reported
            if time.monotonic() > reported + PROGRESS_SECONDS:
                reported = time.monotonic()
                (folder / PROGRESS).write_text(str(share))
                if self.on_progress:
                    self.on_progress()

        def begin(setup: Setup) -> None:
            if identity_of(job) != self.assignments[folder].identity:
                raise InputError(
                    "The source, a config file or the table has changed since the sweep started."
                )
            run.write_manifest(setup, self.command if job.drawn else None)

        def hand_back() -> None:
            if self.assignments[folder].may_hand_back and not checkpoint.newest(folder):
                raise _HandedBack

        _, results = run.train(
            job,
            begin,
            on_progress=report,
            on_step_down=hand_back,
            followed=self.assignments[folder].followed,
            on_curves=partial(self.receive or _leave_curves, folder),
        )
        tables.write_csv(results, folder / folders.RESULTS)  # last, because it marks the job as done


def _leave_curves(folder: Path, *message: Any) -> None:
    with overwriting(folder / CURVES) as file:
        pickle.dump(message, file)
