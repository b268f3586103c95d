"""A run on its own: train, write the folder, and tell the user what happened."""

from contextlib import chdir
from pathlib import Path
from typing import Any

import pandas as pd
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from gatelab.atomic import replacing
from gatelab.cli import describe, provenance, run, terminal
from gatelab.cli.checks import check
from gatelab.cli.claiming import is_first_process
from gatelab.cli.job import Job
from gatelab.cli.resume import resumed
from gatelab.engine.interruption import Interrupted
from gatelab.errors import InputError
from gatelab.population import Population
from gatelab.results import folders, tables


def run_single(cfg: DictConfig) -> float:
    hydra: Any = HydraConfig.get()
    folder = Path(hydra.runtime.output_dir)
    with chdir(hydra.runtime.cwd):  # the paths that were typed start there, whatever hydra.job.chdir says
        job = _checked_job(cfg, hydra, folder)
    population, results = _train(job, folder)
    if is_first_process():
        describe.show_network(population, job.config["replica"])
        describe.show_verdict(population, results)
        terminal.say(f"Results: {terminal.short(folder)}")
    return tables.metric_of(results, job.config["optimized_metric"])


def _checked_job(cfg: DictConfig, hydra: DictConfig, folder: Path) -> Job:
    job = Job.of(cfg, hydra)
    if job.config["ckpt_path"] is not None:
        job = resumed(job)
        if hydra.output_subdir:
            with replacing(folder / hydra.output_subdir / "config.yaml") as file:
                file.write(OmegaConf.to_yaml(job.config).encode())
    elif hydra.sweeper.params and not job.is_in_sweep:
        job.flags.append("hydra.mode=RUN")  # without it the command would start the preset's sweep
    check(job)
    if job.is_in_sweep and (folder / folders.RUN).exists():
        if folders.Manifest.read(folder / folders.RUN).overrides != job.overrides:
            raise InputError(
                "hydra.sweep.subdir gives several jobs one folder; include ${hydra.job.num} in it."
            )
        run.go_on_if_interrupted(job, folder)
    return job


def _train(job: Job, folder: Path) -> tuple[Population, pd.DataFrame]:
    is_shown = is_first_process() and job.config["trainer"].get("enable_progress_bar")
    try:
        with terminal.progress_bar("Training", is_shown) as bar:
            return run.train_into(job, folder, bar)
    except Interrupted:
        if is_first_process() and (saved := folder / folders.CHECKPOINT).exists():
            again = provenance.command([*job.flags, f"ckpt_path={terminal.short(saved)}"])
            terminal.say(f"Interrupted and saved. To go on: {again}")
        raise
