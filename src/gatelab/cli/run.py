"""Trains one job and fills its folder. Single runs and the jobs of a sweep both go through here."""

from pathlib import Path

import pandas as pd
from lightning.pytorch.loggers import TensorBoardLogger

from gatelab import engine, specs
from gatelab.cli import provenance
from gatelab.cli.job import Job
from gatelab.population import Population
from gatelab.results import board, folders
from gatelab.results.networks import results_of


def logs_to_tensorboard(job: Job) -> bool:
    spec = job.config["logger"]
    return bool(spec) and issubclass(specs.target_of("logger", spec, object), TensorBoardLogger)


def write_manifest(job: Job, folder: Path, identity: str = "") -> None:
    folders.Manifest(
        command=provenance.command(job.overrides),
        overrides=job.overrides,
        versions=provenance.versions(),
        config=job.flat_config,
        keys=[key for key in job.folded if key != "seed"],
        identity=identity,
    ).write(folder / folders.RUN)


def train(job: Job, harness: engine.Harness) -> tuple[Population, pd.DataFrame]:
    population = engine.train(job.population(), harness, job.config["engine"])
    return population, results_of(population, folders.CHECKPOINT if harness.folder else "")


def write_curves(job: Job, population: Population, summary: pd.DataFrame, folder: Path) -> None:
    hparams = board.hparams_of(job.flat_config, [])
    board.write_run(
        folder, population.curve_steps, board.curves_of(population), hparams, summary.to_dict("records")[0]
    )
