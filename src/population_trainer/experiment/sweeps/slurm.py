"""What Hydra's Submitit launchers leave undone: asking Slurm for memory, and telling its failures apart."""

import copy
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, partialmethod
from typing import Any
from unittest.mock import patch

from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig, read_write

from population_trainer.core.errors import InputError
from population_trainer.core.system import terminal
from population_trainer.experiment.runs import folders, memory, run
from population_trainer.experiment.runs.job import Job
from population_trainer.experiment.sweeps.capacity import kind_of
from population_trainer.experiment.sweeps.plan import Plan

SPARE_GB = 2  # for what the estimate leaves out, such as a GPU's libraries
MEMORY_KEYS = "mem_gb", "mem_per_cpu", "mem_per_gpu"
MEMORY_OPTIONS = {"mem", "mem_per_cpu", "mem_per_gpu"}  # of sbatch
MEMORY_VARIABLES = {"SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"}
#: How sbatch refuses an array that is over MaxArraySize, or over a limit on the jobs that may wait.
TOO_MANY = r"Invalid job array specification|(Max|Grp)SubmitJob"


class TooManyJobs(InputError):
    """Slurm may take a shorter array."""


class Cancelled(InputError):
    """Someone ended this job with scancel."""


def with_memory(config: DictConfig, plan: Plan, missing: list[Job]) -> DictConfig:
    """The sweep's config, in which each Slurm job asks for what the largest needs."""
    if kind_of(config.hydra.launcher) != "SlurmLauncher" or not missing or _sets_memory(config.hydra):
        return config
    launched, needs = set(missing), []
    for job in plan.jobs:
        if spans := [
            part.span or (plan.sizes[job].networks,) for part in plan.parts[job] if part in launched
        ]:
            networks = min(max(len(range(*span)) for span in spans), plan.sizes[job].fitting)
            needs.append(
                memory.estimated_by(partial(job.project.check, run.dry_run(job).of(slice(networks))))
            )
    config = copy.deepcopy(config)
    with read_write(config.hydra):
        config.hydra.launcher.mem_gb = math.ceil(max(needs) / 2**30) + SPARE_GB
    return config


def _sets_memory(hydra: DictConfig) -> bool:
    """Typing `mem_gb=null` counts too, for a cluster that allows no request."""
    options = {option.replace("-", "_") for option in hydra.launcher.additional_parameters}
    return bool(
        any(hydra.launcher[key] is not None for key in MEMORY_KEYS)
        or "hydra.launcher.mem_gb" in map(folders.key_of, hydra.overrides.hydra)
        or MEMORY_OPTIONS & options
        or MEMORY_VARIABLES & os.environ.keys()
    )


@contextmanager
def waiting_for_every_job(launcher: Launcher) -> Iterator[None]:
    """A Submitit launcher would raise at the first job that dies, and forget those that still run."""
    if not hasattr(launcher, "_EXECUTOR"):
        yield
        return
    import submitit  # an optional extra

    with patch.object(submitit.Job, "results", partialmethod(_results_or_failure, submitit.Job.results)):
        try:
            yield
        except submitit.core.utils.FailedJobError as error:
            raise _refusal(error) from error


def _refusal(error: Exception) -> InputError:
    reasons = " ".join(str(error).replace("sbatch: error: ", "").split()).rstrip(".")
    if re.search(TOO_MANY, reasons):
        return TooManyJobs(f"Slurm takes no more jobs ({reasons}); wait until some of yours have ended.")
    keys = [key for key in ("partition", "account", "qos", "constraint") if key in reasons.lower()]
    keys += ["mem_gb"] * ("memory" in reasons.lower())
    where = " and ".join(f"hydra.launcher.{key}" for key in keys) or "the keys under hydra.launcher"
    return InputError(f"Slurm refused the jobs ({reasons}); check {where}.")


def _results_or_failure(job: Any, results: Callable[[Any], list[JobReturn]]) -> list[JobReturn]:
    job.wait()
    # Submitit would wait 15 seconds for each result, also where none can come.
    if job.paths.result_pickle.exists() or job.state == "COMPLETED":
        with suppress(RuntimeError):  # Submitit's own errors, which hold the whole log
            return results(job)
    return [JobReturn(status=JobStatus.FAILED, _return_value=_failure_of(job))]


def _failure_of(job: Any) -> InputError:
    if job.state.startswith("CANCELLED"):
        return Cancelled(f"Slurm job {job.job_id} was cancelled.")
    if job.state.startswith("OUT_OF_ME"):
        return InputError(f"Slurm job {job.job_id} ran out of memory; raise hydra.launcher.mem_gb.")
    logs = terminal.short(job.paths.folder)
    return InputError(f"Job {job.job_id} ended without a result ({job.state}); its logs are in {logs}.")
