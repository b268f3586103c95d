"""Training that the user did not ask for, such as to try advice. It must leave no trace."""

import copy
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import torch
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.utilities.seed import isolate_rng

from gatelab.project.gatelab_project import PROJECT
from population_trainer import Population
from population_trainer.capture.trace import Trace
from population_trainer.core.fit import Fit
from population_trainer.engines import choice
from population_trainer.engines.context import Observer, RunContext
from population_trainer.experiment.runs import run
from population_trainer.experiment.runs.job import Job, Setup

#: Trainer options that would write files, start processes or look at the clock.
LEFT_OUT = "profiler", "default_root_dir", "strategy", "num_nodes", "max_time"


def stored_job(population: Population, **limits: int) -> Job:
    """The job that trained it, in one process and with no files."""
    job = Job.stored_in(PROJECT, population)
    job.start = population  # so that a table comes from the checkpoint, and not from its file
    job.config = copy.deepcopy(job.config) | {"checkpoint_every": None}
    options = {name: value for name, value in job.config["trainer"].items() if name not in LEFT_OUT}
    device = {} if torch.cuda.is_available() else {"accelerator": "cpu"}
    job.config["trainer"] = options | device | {"devices": 1} | limits
    return job


def after_dry_run(job: Job) -> Setup:
    """The user's `train` is run only up to its `fit`, since it may save or print something afterwards."""
    setup = run.dry_run(job)
    fit = setup.fit
    # training.py itself may have added a logger, or a callback that saves.
    fit.logger = None
    for kept in (fit.callbacks, fit.watchers):
        kept[:] = [callback for callback in kept if not isinstance(callback, Checkpoint)]
    return setup


def train(
    start: Population, fit: Fit, engine: str, on_trace: Callable[[Trace], None] = lambda _: None
) -> Population:
    observer = Observer(on_trace=on_trace, on_progress=lambda _: None)
    return choice.train(start, fit, engine, RunContext(observer=observer))


@contextmanager
def unnoticed() -> Iterator[None]:
    silenced, nowhere = logging.root.manager.disable, io.StringIO()
    logging.disable()
    try:
        with (
            redirect_stdout(nowhere),
            redirect_stderr(nowhere),
            warnings.catch_warnings(action="ignore"),
            isolate_rng(include_cuda=False),
        ):
            yield
    finally:
        logging.disable(silenced)
