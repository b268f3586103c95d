"""Takes a job through the user's `train`, and fills its folder. Every run and every job of a sweep does."""

import io
from collections.abc import Callable, Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from omegaconf import OmegaConf

from population_trainer.core import checkpoint
from population_trainer.core.building.factory import NetworkFactory
from population_trainer.core.data.variants import under_data_seed
from population_trainer.core.errors import InputError
from population_trainer.core.fit import Fit
from population_trainer.core.grid.swept import CannotFold
from population_trainer.core.population import Population
from population_trainer.core.statistics import tables
from population_trainer.core.system import pool, terminal
from population_trainer.core.system.ledger import Ledger
from population_trainer.core.tensors import Tensors
from population_trainer.engines.context import Observer, RunContext, running_in
from population_trainer.engines.logs.board import Board
from population_trainer.engines.logs.publisher import Followed
from population_trainer.experiment import loggers
from population_trainer.experiment.configs import keys
from population_trainer.experiment.runs import checks, folders, provenance
from population_trainer.experiment.runs.claiming import is_first_process
from population_trainer.experiment.runs.job import Job, Setup
from population_trainer.experiment.runs.opening import open_checkpoint

Progress = Callable[[float], None]
Show = Callable[[Population, pd.DataFrame], None]


def _call_train(
    job: Job, on_setup: Callable[[Setup], None], is_logged: bool, context: RunContext
) -> Population:
    logger = job.config["logger"] if is_logged else None
    logger = logger and loggers.placed(
        logger, job.folder, job.folder.name if not job.is_in_sweep else _label(job)
    )
    cfg = job.cfg(is_restored=job.start is not None, logger=logger, engine=job.engine or job.config["engine"])
    sizes = set()

    def as_it_stands() -> dict[str, Any]:
        return dict(keys.leaves(OmegaConf.to_container(cfg)))

    def on_fit(fit: Fit, factory: NetworkFactory, settings: Tensors) -> dict[str, Any]:
        sizes.add(fit.networks)
        if job.span and len(sizes) > 1:
            fix = "so its jobs cannot be divided; use the default launcher, or hydra/sweeper=basic."
            raise InputError(f"training.py fits populations of different sizes, {fix}")
        job.edits = {
            key: value for key, value in as_it_stands().items() if repr(given.get(key, ...)) != repr(value)
        }
        job.kept = job.kept if job.start else job.project.kept_of(factory)
        on_setup(Setup(job, fit, factory, settings))
        return job.notes | {"name": _label(job)}

    given = as_it_stands()
    span, observer = slice(*job.span or [None]), replace(context.observer, on_fit=on_fit)
    context = replace(context, grid=job.grid, drawn=job.drawn, span=span, start=job.start, observer=observer)
    with running_in(context), under_data_seed():
        population = job.project.train(cfg)
    if not isinstance(population, Population):
        raise InputError("training.py: train must return the population that PopulationTrainer.fit gives.")
    return population


class _DryRunEnded(BaseException):
    pass


def dry_run(job: Job) -> Setup:
    """Runs the user's `train` up to its `fit`, with no logger and no output."""

    def stop(setup: Setup) -> None:
        raise _DryRunEnded(setup)

    try:
        with redirect_stdout(io.StringIO()):
            _call_train(job, stop, False, RunContext(job.output))
    except _DryRunEnded as after_dry_run:
        return after_dry_run.args[0]
    raise InputError("training.py: train must call PopulationTrainer.fit.")


def train(
    job: Job,
    on_setup: Callable[[Setup], None] = checks.check,
    is_logged: bool = False,
    followed: Sequence[Followed] = (),
    **hooks: Any,
) -> tuple[Population, pd.DataFrame]:
    """`hooks` are fields of `Observer`, such as `on_progress`."""
    context = RunContext(job.output, followed=list(followed), observer=Observer(**hooks))
    try:
        population = _call_train(job, on_setup, is_logged, context)
    except CannotFold as read:
        fix = "read it before the call of fit, or take it from population.results()."
        raise InputError(
            f"training.py reads {read} after fit, but it differs between the networks; {fix}"
        ) from None
    is_saved = job.output is not None and (job.folder / folders.CHECKPOINT).exists()
    with terminal.silenced() if context.observer.on_progress else nullcontext():  # a test has a bar too
        results = job.project.results_of(population)
    return population, results.assign(checkpoint=folders.CHECKPOINT * is_saved)


def train_into(job: Job, on_progress: Progress | None = None, show: Show | None = None) -> pd.DataFrame:
    """A run that stands alone, with its own curves and figures. Those are drawn while it is shown."""
    is_continuing_here = job.is_done  # then the old results stand until there are new
    setups: list[Setup] = []

    def begin(setup: Setup) -> None:
        checks.check(setup)
        if is_first_process():
            if (logger := setup.fit.logger) and all(logger is not earlier.fit.logger for earlier in setups):
                _begin_logging(logger, setup)
            if not is_continuing_here:
                write_manifest(setup)
            setups.append(setup)

    results = None
    try:
        population, results = train(job, begin, is_logged=True, on_progress=on_progress)
    finally:
        if setups and (logger := setups[-1].fit.logger):
            if results is not None and isinstance(logger, Board):
                logger.log_hyperparams({"identical": tables.are_identical(results)})
            loggers.end(logger, is_finished=results is not None)
    if is_first_process():
        if is_continuing_here:
            write_manifest(setups[-1])
        events = Path(logger.log_dir) if isinstance(logger, TensorBoardLogger) else None
        drawings = (
            job.project.drawings_of_run(job, population, results, events) if job.config["figures"] else []
        )
        with pool.in_background(drawings):
            tables.write_csv(results, job.folder / folders.RESULTS)
            if show:
                show(population, results)
    return results


def _label(job: Job) -> str:
    """A resumed run keeps the one that it had, whatever is typed now."""
    notes = job.start.notes if job.start else {}
    overrides = notes.get("overrides", job.overrides)
    shown = [line for line in overrides if folders.key_of(line) not in folders.NOT_SETTINGS - {"seed"}]
    return notes.get("name") or ",".join(shown) or "defaults"


def _begin_logging(logger: Logger, setup: Setup) -> None:
    job = setup.job
    if isinstance(logger, CSVLogger) and not (job.folder / folders.RUN).exists():
        Ledger(job.folder).check_replaceable(
            *(Path(logger.log_dir, n) for n in ("metrics.csv", "hparams.yaml"))
        )
    step = int(job.start.progress["steps"].max()) if job.start else 0
    loggers.begin(logger, hparams_of(job, {}, _label(job), len(setup.settings["seed"])), step)


def hparams_of(job: Job, swept: dict[str, Any], name: str, networks: int) -> dict[str, Any]:
    """What a logger gets of the config."""
    config = folders.Manifest("", [], {}, job.flat_config | swept)
    typed = [
        key for key in map(folders.key_of, job.overrides) if key not in ("ckpt_path", "logger", "figures")
    ]
    shown = (
        {key: config.value_of(key) for key in ("seed", *typed)}
        | job.project.hparams_of(config.config)
        | swept
    )
    return {"setting": name, "networks": networks} | {k: v for k, v in shown.items() if not k.endswith("_")}


def go_on_if_interrupted(job: Job) -> None:
    """A sweep's job that is requeued or launched again starts from the newest checkpoint in its folder."""
    if job.output and checkpoint.newest(job.folder):
        job.start = open_checkpoint(job.project, job.folder)


def write_manifest(setup: Setup, command: str | None = None) -> None:
    job = setup.job
    folders.Manifest(
        command=command or provenance.command(_rerun_arguments(job)),
        overrides=job.overrides,
        versions=provenance.versions(),
        config=job.flat_config,
        keys=[key for key in (*job.folded, *setup.factory.keywords) if key != "seed"],
        seed_followers=job.readers_of("seed"),
    ).write(job.folder / folders.RUN)


def _rerun_arguments(job: Job) -> list[str]:
    """A folded job's overrides hold only the first value of each folded key."""

    def as_typed(values: list[Any]) -> str:
        is_range = isinstance(values[0], int) and values == list(range(values[0], values[0] + len(values)))
        return f"range({values[0]},{values[-1] + 1})" if is_range else ",".join(map(str, values))

    if job.folded:
        swept = {key: as_typed(values) for key, values in job.folded.items()}
        return ["-m", *job.flags, *folders.pinned(job.overrides, swept)]
    return [*job.flags, *job.overrides]
