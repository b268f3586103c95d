"""A run on its own: train, write the folder, and tell the user what happened."""

from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from gatelab.api.analysed_project import ANALYSED_PROJECT
from population_trainer.core.errors import InputError
from population_trainer.core.population import Population
from population_trainer.core.statistics import tables
from population_trainer.core.system import terminal
from population_trainer.core.system.atomic import replacing
from population_trainer.core.system.interruption import Interrupted
from population_trainer.experiment.runs import folders, provenance, ranking, run
from population_trainer.experiment.runs.claiming import is_first_process
from population_trainer.experiment.runs.job import Job
from population_trainer.experiment.runs.resume import resumed


def run_single(cfg: DictConfig) -> float:
    hydra: Any = HydraConfig.get()
    folder = Path(hydra.runtime.output_dir)
    with chdir(hydra.runtime.cwd):  # the paths that were typed start there, whatever hydra.job.chdir says
        job = _job_in(cfg, hydra, folder)
        results = _train(job)
    if is_first_process():
        terminal.say(f"Results: {terminal.short(folder)}")
    return tables.metric_of(results, job.config)


def _show(job: Job, population: Population, results: pd.DataFrame) -> None:
    if "diagnosis" not in results:
        return ranking.show_scores(results, job.config)
    from gatelab.analysis import description, kept_remarks  # only here, since they need the stock parts

    kept_remarks.keep(description.show_run(population, results, job.config["replica"]), results, job.folder)
    ranking.show_test_scores(results, population.scores)


def _job_in(cfg: DictConfig, hydra: DictConfig, folder: Path) -> Job:
    job = Job.of(ANALYSED_PROJECT, cfg, hydra)
    if job.config["ckpt_path"] is not None:
        job = resumed(job)
        if hydra.output_subdir:
            with replacing(folder / hydra.output_subdir / "config.yaml") as file:
                file.write(OmegaConf.to_yaml(job.config).encode())
    elif hydra.sweeper.params and not job.is_in_sweep:
        job.flags.append("hydra.mode=RUN")  # without it the command would start the preset's sweep
    job.output = folder
    if job.is_in_sweep and (folder / folders.RUN).exists():
        if folders.Manifest.read(folder / folders.RUN).overrides != job.overrides:
            raise InputError(
                "hydra.sweep.subdir gives several jobs one folder; include ${hydra.job.num} in it."
            )
        run.go_on_if_interrupted(job)
    return job


def _train(job: Job) -> pd.DataFrame:
    try:
        return run.train_into(job, show=partial(_show, job))
    except Interrupted:
        if is_first_process() and (saved := job.folder / folders.CHECKPOINT).exists():
            again = provenance.command([*job.flags, f"ckpt_path={terminal.short(saved)}"])
            terminal.say(f"Interrupted and saved. To go on: {again}")
        raise
