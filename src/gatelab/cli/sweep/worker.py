"""One job of a sweep, in whichever process the launcher gives it. It reports through files in its folder."""

import logging
import time
import traceback
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from gatelab.atomic import overwriting
from gatelab.cli import run
from gatelab.cli.app import message_of
from gatelab.cli.job import Job
from gatelab.cli.sweep.plan import identity_of
from gatelab.errors import InputError
from gatelab.results import folders, tables

PROGRESS = ".progress"
PROGRESS_SECONDS = 0.25


@dataclass
class Worker:
    folded: dict[str, list[Any]]
    identities: dict[Path, str]  # by job folder
    threads: int | None

    def __call__(self, cfg: DictConfig) -> None:
        hydra: Any = HydraConfig.get()
        folder = Path(hydra.runtime.output_dir)
        logging.getLogger("gatelab").setLevel(logging.WARNING)
        if self.threads:
            torch.set_num_threads(self.threads)
        # A job from an earlier attempt may still be running on a cluster.
        with FileLock(folder / folders.LOCK):
            try:
                if not (folder / folders.RESULTS).exists():
                    self._train(self._job(cfg, hydra, folder), folder)
            except Exception as error:
                with suppress(OSError), overwriting(folder / folders.ERROR) as file:
                    file.write(f"{' '.join(message_of(error).split())}\n\n{traceback.format_exc()}".encode())
                raise
            finally:
                (folder / PROGRESS).unlink(missing_ok=True)

    def _job(self, cfg: DictConfig, hydra: DictConfig, folder: Path) -> Job:
        with chdir(hydra.runtime.cwd):  # the paths that were typed start there, whatever hydra.job.chdir says
            job = Job.of(cfg, hydra, self.folded)
            if identity_of(job) != self.identities[folder]:
                raise InputError(
                    "The source, a config file or the table has changed since the sweep started."
                )
            run.go_on_if_interrupted(job, folder)
        return job

    def _train(self, job: Job, folder: Path) -> None:
        reported = time.monotonic()

        def report(share: float) -> None:
            nonlocal reported
            if time.monotonic() > reported + PROGRESS_SECONDS:
                reported = time.monotonic()
                (folder / PROGRESS).write_text(str(share))

        harness = run.harness_in(job, folder, report)
        run.write_manifest(job, folder)
        if run.logs_to_tensorboard(job):  # the sweep writes a run for each setting instead
            harness.logger = None
        _, results = run.train(job, harness)
        tables.write_csv(results, folder / folders.RESULTS)  # last, because it marks the job as done
