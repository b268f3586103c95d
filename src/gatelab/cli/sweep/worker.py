"""One job of a sweep, in whichever process the launcher gives it. It reports through files in its folder."""

import logging
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from gatelab import checkpoint
from gatelab.atomic import replacing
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
        with FileLock(folder / ".lock"):
            try:
                if not (folder / folders.RESULTS).exists():
                    self._train(Job.of(cfg, hydra, self.folded), folder)
            except Exception as error:
                with suppress(OSError), replacing(folder / folders.ERROR) as file:
                    file.write(f"{' '.join(message_of(error).split())}\n\n{traceback.format_exc()}".encode())
                raise
            finally:
                (folder / PROGRESS).unlink(missing_ok=True)

    def _train(self, job: Job, folder: Path) -> None:
        if identity_of(job) != self.identities[folder]:
            raise InputError("The source, a config file or the table has changed since the sweep started.")
        run.write_manifest(job, folder)
        if (folder / folders.CHECKPOINT).exists():  # it was interrupted
            job.start = checkpoint.read(folder)[0]
        reported = time.monotonic()

        def report(share: float) -> None:
            nonlocal reported
            if time.monotonic() > reported + PROGRESS_SECONDS:
                reported = time.monotonic()
                (folder / PROGRESS).write_text(str(share))

        harness = job.harness(folder, report)
        if run.logs_to_tensorboard(job):  # the sweep writes a run for each setting instead
            harness.logger = None
        _, results = run.train(job, harness)
        tables.write_csv(results, folder / folders.RESULTS)  # last, because it marks the job as done
