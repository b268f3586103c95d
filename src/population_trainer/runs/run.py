"""Takes a job through the user's `train`, and fills its folder. Every run and every job of a sweep does."""

import io
import itertools
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import pandas as pd
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from omegaconf import OmegaConf

from population_trainer import checkpoint
from population_trainer.blueprint import Blueprint
from population_trainer.configs import checks, keys, targets
from population_trainer.configs.job import Job, Setup
from population_trainer.data.feed import under_data_seed
from population_trainer.errors import InputError
from population_trainer.fit import Fit
from population_trainer.population import Population
from population_trainer.runs import board, folders, provenance, tables
from population_trainer.runs.claiming import is_first_process
from population_trainer.runs.ledger import Ledger
from population_trainer.runs.opening import open_checkpoint
from population_trainer.surroundings import Surroundings, surrounded_by
from population_trainer.swept import ReadOutsideNetwork
from population_trainer.tensors import Tensors

Progress = Callable[[float], None]


def logs_to_tensorboard(job: Job) -> bool:
    return bool(job.config["logger"]) and targets.builds(job.config["logger"], TensorBoardLogger, "logger")


def _call_train(
    job: Job, on_setup: Callable[[Setup], None], around: Surroundings, is_logged: bool
) -> Population:
    logger = job.config["logger"] if is_logged else None
    if logger and "save_dir" in targets.parameters_of("logger", logger):
        logger = {"save_dir": str(job.folder)} | logger
    cfg = job.cfg(is_restored=job.start is not None, logger=logger, engine=job.engine or job.config["engine"])
    sizes = set()

    def as_it_stands() -> dict[str, Any]:
        return dict(keys.leaves(OmegaConf.to_container(cfg)))

    def on_fit(fit: Fit, blueprint: Blueprint, settings: Tensors) -> None:
        sizes.add(len(settings["seed"]))
        if job.span and len(sizes) > 1:
            fix = "so its jobs cannot be divided; use the default launcher, or hydra/sweeper=basic."
            raise InputError(f"training.py fits populations of different sizes, {fix}")
        if job.span:  # in place, since the trainer goes on with this dictionary
            settings |= {key: column[slice(*job.span)].clone() for key, column in settings.items()}
        job.edits = {
            key: value for key, value in as_it_stands().items() if repr(given.get(key, ...)) != repr(value)
        }
        job.kept = job.kept if job.start else job.project.kept_of(blueprint)
        around.notes |= job.notes
        on_setup(Setup(job, fit, blueprint, settings))

    given = as_it_stands()
    around.grid, around.start, around.on_fit = job.grid, job.start, on_fit
    with surrounded_by(around), under_data_seed():
        population = job.project.train(cfg)
    if not isinstance(population, Population):
        raise InputError("training.py: train must return the population that PopulationTrainer.fit gives.")
    return population


class _Rehearsed(BaseException):
    pass


def rehearse(job: Job) -> Setup:
    """Runs the user's `train` up to its `fit`, with no logger and no output."""

    def stop(setup: Setup) -> None:
        raise _Rehearsed(setup)

    try:
        with redirect_stdout(io.StringIO()):
            _call_train(job, stop, Surroundings(job.output), is_logged=False)
    except _Rehearsed as rehearsed:
        return rehearsed.args[0]
    raise InputError("training.py: train must call PopulationTrainer.fit.")


def train(
    job: Job,
    on_setup: Callable[[Setup], None] = checks.check,
    on_progress: Progress | None = None,
    is_logged: bool = False,
    on_step_down: Callable[[], None] = lambda: None,
) -> tuple[Population, pd.DataFrame]:
    around = Surroundings(job.output, on_progress=on_progress, on_step_down=on_step_down)
    try:
        population = _call_train(job, on_setup, around, is_logged)
    except ReadOutsideNetwork as read:
        fix = "read it before the call of fit, or take it from population.results()."
        raise InputError(
            f"training.py reads {read} after fit, but it differs between the networks; {fix}"
        ) from None
    is_saved = job.output is not None and (job.folder / folders.CHECKPOINT).exists()
    return population, job.project.results_of(population).assign(checkpoint=folders.CHECKPOINT * is_saved)


def train_into(job: Job, on_progress: Progress | None = None) -> tuple[Population, pd.DataFrame]:
    """A run that stands alone, with its own curves and figures."""
    is_continuing_here = (
        job.folder / folders.RESULTS
    ).exists()  # then the old results stand until there are new
    setups = []

    def begin(setup: Setup) -> None:
        checks.check(setup)
        setups.append(setup)
        if is_first_process():
            make_room_for_logs(setup)
            if not is_continuing_here:
                write_manifest(setup)

    population, results = train(job, begin, on_progress, is_logged=True)
    if is_first_process():
        if is_continuing_here:
            write_manifest(setups[-1])
        tables.write_csv(results, job.folder / folders.RESULTS)
        logger = setups[-1].fit.logger
        events = Path(logger.log_dir) if isinstance(logger, TensorBoardLogger) else None
        if events:
            summary = tables.summarise(results, []).to_dict("records")[0]
            hparams = board.hparams_of(job.project.hparams_of(job.flat_config))
            board.write_run(events, population.curve_steps, board.curves_of(population), hparams, summary)
        if job.config["figures"]:
            job.project.draw_run(job, population, results, events)
    return population, results


def go_on_if_interrupted(job: Job) -> None:
    """A sweep's job that is requeued or launched again starts from the newest checkpoint in its folder."""
    if job.output and checkpoint.newest(job.folder):
        job.start = open_checkpoint(job.project, job.folder)


def make_room_for_logs(setup: Setup) -> None:
    """Lightning's CSVLogger deletes the metrics.csv that it finds, so an earlier attempt's is renamed."""
    logger: Logger | None = setup.fit.logger
    if isinstance(logger, CSVLogger) and (folder := setup.job.output):
        metrics = Path(logger.log_dir, "metrics.csv")
        if not (folder / folders.RUN).exists():
            Ledger(folder).check_replaceable(metrics, metrics.with_name("hparams.yaml"))
        elif metrics.exists():
            names = (metrics.with_stem(f"metrics_{number}") for number in itertools.count(1))
            metrics.rename(next(name for name in names if not name.exists()))
        with warnings.catch_warnings(action="ignore"):  # that it will delete files, of which none is left
            _ = logger.experiment


def write_manifest(setup: Setup) -> None:
    job = setup.job
    folders.Manifest(
        command=provenance.command(_rerun_arguments(job)),
        overrides=job.overrides,
        versions=provenance.versions(),
        config=job.flat_config,
        keys=[key for key in (*job.folded, *setup.blueprint.keywords) if key != "seed"],
        seed_followers=job.readers_of("seed"),
    ).write(job.folder / folders.RUN)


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
