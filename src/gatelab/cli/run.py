"""Trains one job and fills its folder. Single runs and the jobs of a sweep both go through here."""

import itertools
import warnings
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

from gatelab import checkpoint, engine, specs
from gatelab.cli import figures, provenance
from gatelab.cli.claiming import is_first_process
from gatelab.cli.job import Job
from gatelab.ledger import Ledger
from gatelab.opening import open_checkpoint
from gatelab.population import Population
from gatelab.results import board, folders, tables
from gatelab.results.networks import results_of


def logs_to_tensorboard(job: Job) -> bool:
    spec = job.config["logger"]
    return bool(spec) and issubclass(specs.target_of("logger", spec, object), TensorBoardLogger)


def _rerun_arguments(job: Job) -> list[str]:
    """A folded job's overrides hold only the first value of each folded key."""

    def whole(override: str) -> str:
        values = job.folded.get(folders.key_of(override))
        if values is None:
            return override
        is_range = isinstance(values[0], int) and values == list(range(values[0], values[0] + len(values)))
        text = f"range({values[0]},{values[-1] + 1})" if is_range else ",".join(map(str, values))
        return f"{override.partition('=')[0]}={text}"

    if job.folded:
        return ["-m", *job.flags, *map(whole, job.overrides)]
    return [*job.flags, *job.overrides]


def write_manifest(job: Job, folder: Path) -> None:
    folders.Manifest(
        command=provenance.command(_rerun_arguments(job)),
        overrides=job.overrides,
        versions=provenance.versions(),
        config=job.flat_config,
        keys=[key for key in job.folded if key != "seed"],
        seed_followers=job.seed_followers,
    ).write(folder / folders.RUN)


def go_on_if_interrupted(job: Job, folder: Path) -> None:
    """A sweep's job that is requeued or launched again starts from the newest checkpoint in its folder."""
    if checkpoint.newest(folder):
        job.start = open_checkpoint(folder)[0]


def harness_in(job: Job, folder: Path, on_progress: Callable[[float], None]) -> engine.Harness:
    """Lightning's CSVLogger deletes the metrics.csv that it finds, so an earlier attempt's is renamed."""
    harness = job.harness(folder, on_progress)
    if is_first_process() and isinstance(harness.logger, CSVLogger):
        metrics = Path(harness.logger.log_dir, "metrics.csv")
        if not (folder / folders.RUN).exists():
            Ledger(folder).check_replaceable(metrics, metrics.with_name("hparams.yaml"))
        elif metrics.exists():
            names = (metrics.with_stem(f"metrics_{number}") for number in itertools.count(1))
            metrics.rename(next(name for name in names if not name.exists()))
        with warnings.catch_warnings(action="ignore"):  # that it will delete files, of which none is left
            _ = harness.logger.experiment
    return harness


def train(job: Job, harness: engine.Harness) -> tuple[Population, pd.DataFrame]:
    population = engine.train(job.population(), harness, job.config["engine"])
    return population, results_of(population, folders.CHECKPOINT if harness.folder else "")


def train_into(
    job: Job, folder: Path, on_progress: Callable[[float], None] = lambda _: None
) -> tuple[Population, pd.DataFrame]:
    """A run that stands alone, with its own curves and figures."""
    is_continuing_here = (folder / folders.RESULTS).exists()  # then the old results stand until there are new
    harness = harness_in(job, folder, on_progress)
    if is_first_process() and not is_continuing_here:
        write_manifest(job, folder)
    population, results = train(job, harness)
    if is_first_process():
        if is_continuing_here:
            write_manifest(job, folder)
        tables.write_csv(results, folder / folders.RESULTS)
        events = Path(harness.logger.log_dir) if logs_to_tensorboard(job) else None  # type: ignore[union-attr, arg-type]
        if events:
            summary = tables.summarise(results, []).to_dict("records")[0]
            hparams = board.hparams_of(job.flat_config, [])
            board.write_run(events, population.curve_steps, board.curves_of(population), hparams, summary)
        if job.config["figures"]:
            figures.draw_run(population, results, job.config["replica"], folder, events)
    return population, results
