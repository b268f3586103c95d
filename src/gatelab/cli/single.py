"""A run on its own: train, write the folder, and tell the user what happened."""

import math
import shutil
from contextlib import suppress
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from gatelab.cli import describe, provenance, run, terminal
from gatelab.cli.job import Job
from gatelab.cli.resume import resumed
from gatelab.engine.interruption import Interrupted
from gatelab.errors import InputError
from gatelab.results import folders, tables


def run_single(cfg: DictConfig) -> float:
    hydra = HydraConfig.get()
    folder = Path(hydra.runtime.output_dir)
    job = _checked_job(cfg, hydra, folder)  # type: ignore[arg-type]
    is_shown = run.is_first_process() and job.config["trainer"].get("enable_progress_bar")
    try:
        with terminal.progress_bar("Training", is_shown) as bar:
            population, results = run.train_into(job, folder, bar)
    except Interrupted:
        if run.is_first_process() and (saved := folder / folders.CHECKPOINT).exists():
            again = provenance.command([f"ckpt_path={terminal.short(saved)}"])
            terminal.say(f"Interrupted and saved. To go on: {again}")
        raise
    if run.is_first_process():
        describe.show_network(population, job.config["replica"])
        describe.show_verdict(population, results)
        terminal.say(f"Results: {terminal.short(folder)}")
    objective = tables.summarise(results, [])[job.config["optimized_metric"]].astype(float).iloc[0]
    return math.inf if math.isnan(objective) else float(objective)


def _checked_job(cfg: DictConfig, hydra: DictConfig, folder: Path) -> Job:
    try:
        job = Job.of(cfg, hydra)
        if job.config["ckpt_path"] is not None:
            job = resumed(job)
            if hydra.output_subdir:
                OmegaConf.save(job.config, folder / hydra.output_subdir / "config.yaml")
        for error in job.check().values():
            raise error
    except InputError:
        # A refused run leaves no folder behind, unless there is more in it than Hydra has just put there.
        if {path.name for path in folder.iterdir()} <= {".hydra", f"{hydra.job.name}.log"}:
            with suppress(OSError):
                shutil.rmtree(folder)
        raise
    return job
