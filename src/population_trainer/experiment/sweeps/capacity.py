"""How much a launcher runs side by side."""

import os
from dataclasses import dataclass

from omegaconf import DictConfig

LARGEST_ARRAY = 1000  # Slurm refuses an array of over 1,001 jobs, unless it is configured otherwise


@dataclass
class Capacity:
    workers: int
    shares_memory: bool = True  # the workers are on this machine
    threads: int | None = None  # of each, unless the launcher limits them itself
    batch: int | None = None  # the most jobs to give it at a time


def kind_of(launcher: DictConfig) -> str:
    """The name of its class."""
    return launcher._target_.rpartition(".")[2]


def capacity_of(launcher: DictConfig) -> Capacity:
    kind, cores = kind_of(launcher), os.cpu_count() or 1
    if kind == "BasicLauncher":
        return Capacity(1)
    if kind == "JoblibLauncher":
        import joblib  # an optional extra

        return Capacity(joblib.effective_n_jobs(launcher.n_jobs or 1))
    if "cpus_per_task" not in launcher:  # not Submitit's, so it is unknown
        return Capacity(cores)
    threads = launcher.cpus_per_task or 1
    if kind == "LocalLauncher":  # which starts all that it is given at once
        workers = max(1, cores // threads)
        return Capacity(workers, threads=threads, batch=workers)
    workers = launcher.get("array_parallelism") or LARGEST_ARRAY
    return Capacity(workers, shares_memory=False, threads=threads, batch=LARGEST_ARRAY)
