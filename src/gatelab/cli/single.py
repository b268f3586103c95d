"""A run on its own: train, write the folder, and tell the user what happened."""

import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gatelab.cli import describe, provenance, run, terminal
from gatelab.cli.checks import check
from gatelab.cli.job import Job
from gatelab.cli.resume import resumed
from gatelab.engine.interruption import Interrupted
from gatelab.errors import InputError
from gatelab.population import Population
from gatelab.results import folders, tables


def run_single(cfg: DictConfig) -> float:
    hydra: Any = HydraConfig.get()
    folder = Path(hydra.runtime.output_dir)
    with _removed_if_refused(folder, hydra):
        job = _checked_job(cfg, hydra, folder)
        population, results = _train(job, folder)
    if run.is_first_process():
        describe.show_network(population, job.config["replica"])
        describe.show_verdict(population, results)
        terminal.say(f"Results: {terminal.short(folder)}")
    objective = tables.summarise(results, [])[job.config["optimized_metric"]].astype(float).iloc[0]
    return math.inf if math.isnan(objective) else float(objective)


def _checked_job(cfg: DictConfig, hydra: DictConfig, folder: Path) -> Job:
    job = Job.of(cfg, hydra)
    if job.config["ckpt_path"] is not None:
        job = resumed(job)
        if hydra.output_subdir:
            OmegaConf.save(job.config, folder / hydra.output_subdir / "config.yaml")
    check(job)
    return job


def _train(job: Job, folder: Path) -> tuple[Population, pd.DataFrame]:
    is_shown = run.is_first_process() and job.config["trainer"].get("enable_progress_bar")
    try:
        with terminal.progress_bar("Training", is_shown) as bar:
            return run.train_into(job, folder, bar)
    except Interrupted:
        if run.is_first_process() and (saved := folder / folders.CHECKPOINT).exists():
            again = provenance.command([f"ckpt_path={terminal.short(saved)}"])
            terminal.say(f"Interrupted and saved. To go on: {again}")
        raise


@contextmanager
def _removed_if_refused(folder: Path, hydra: DictConfig) -> Iterator[None]:
    """A refused run leaves no folder, unless the user named it or it holds results."""
    try:
        yield
    except (InputError, OmegaConfBaseException):
        is_named = any(line.startswith("hydra.run.dir") for line in hydra.overrides.hydra)
        contents = {path.name for path in folder.iterdir()}
        if not is_named and contents <= {".hydra", f"{hydra.job.name}.log", folders.RUN}:
            shutil.rmtree(folder, ignore_errors=True)
        raise
