"""Runs and checkpoints from Python or a notebook, with the overrides of the command line."""

from pathlib import Path
from typing import Any, NamedTuple

import hydra
import pandas as pd
from omegaconf import open_dict

from gatelab.project import CONF
from gatelab.project.arguments import rewritten
from gatelab.project.gatelab_project import PROJECT
from population_trainer import Population
from population_trainer.configs.job import Job
from population_trainer.errors import refuse
from population_trainer.runs import run
from population_trainer.runs.opening import Classes, open_checkpoint
from population_trainer.runs.resume import resumed


class Trained(NamedTuple):
    population: Population
    results: pd.DataFrame  # as in results.csv


def compose(*overrides: str) -> Job:
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        cfg = hydra.compose("train", rewritten(list(overrides), [CONF]), return_hydra_config=True)
    with open_dict(cfg):
        settings = cfg.pop("hydra")
    job = Job.of(PROJECT, cfg, settings)
    if settings.sweeper.params and "hydra.mode=RUN" not in overrides:
        fix = "it is a sweep; run it with train.py, or add hydra.mode=RUN to train one setting."
        raise refuse("experiment", job.choices["experiment"], fix)
    return job if job.config["ckpt_path"] is None else resumed(job)


def train(*overrides: str) -> Trained:
    """Trains as `train.py` would, but prints nothing and writes nothing."""
    return Trained(*run.train(compose(*overrides), on_progress=lambda _: None))


def load_population(path: str | Path, classes: Classes | None = None) -> Population:
    """Every network of a checkpoint, or of the newest one in a run's folder."""
    return open_checkpoint(PROJECT, path, classes)


def load(path: str | Path, replica: int = 0, classes: Classes | None = None) -> Any:
    """One network of a checkpoint, as an ordinary module in evaluation mode."""
    return open_checkpoint(PROJECT, path, classes, only=replica).module(replica)
