"""A run on its own: train, write the folder, and tell the user what happened."""

import math
import shutil
from contextlib import suppress
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from lightning.pytorch.utilities import rank_zero_only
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
    is_first_process = rank_zero_only.rank == 0  # type: ignore[attr-defined]
    if is_first_process:
        (folder / folders.RESULTS).unlink(missing_ok=True)  # of the run that this one continues
        run.write_manifest(job, folder)
    with terminal.progress_bar(
        "Training", is_first_process and job.config["trainer"].get("enable_progress_bar")
    ) as bar:
        harness = job.harness(folder, bar)
        try:
            population, results = run.train(job, harness)
        except Interrupted:
            if harness.folder and is_first_process:
                again = provenance.command([f"ckpt_path={terminal.short(harness.path())}"])
                terminal.say(f"Interrupted and saved. To go on: {again}")
            raise
    summary = tables.summarise(results, [])
    if is_first_process:
        tables.write_csv(results, folder / folders.RESULTS)
        if run.logs_to_tensorboard(job):
            run.write_curves(job, population, summary, Path(harness.logger.log_dir))  # type: ignore[union-attr, arg-type]
        describe.show_network(population, job.config["replica"])
        describe.show_verdict(population, results)
        terminal.say(f"Results: {terminal.short(folder)}")
    objective = summary[job.config["optimized_metric"]].astype(float).iloc[0]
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
