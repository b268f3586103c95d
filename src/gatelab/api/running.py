"""Runs from Python or a notebook, with the overrides of the command line."""

from typing import NamedTuple

import hydra
import pandas as pd
from omegaconf import open_dict

from gatelab.api.analysed_project import ANALYSED_PROJECT
from gatelab.project import CONF
from gatelab.project.arguments import rewritten
from population_trainer.core.errors import refuse
from population_trainer.engines.trained import TrainedPopulation
from population_trainer.experiment.runs import run
from population_trainer.experiment.runs.job import Job
from population_trainer.experiment.runs.resume import resumed


class Trained(NamedTuple):
    population: TrainedPopulation
    results: pd.DataFrame  # as in results.csv


def compose(*overrides: str) -> Job:
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        cfg = hydra.compose("train", rewritten(list(overrides), [CONF]), return_hydra_config=True)
    with open_dict(cfg):
        settings = cfg.pop("hydra")
    job = Job.of(ANALYSED_PROJECT, cfg, settings)
    if settings.sweeper.params and "hydra.mode=RUN" not in overrides:
        fix = "it is a sweep; run it with train.py, or add hydra.mode=RUN to train one setting."
        raise refuse("experiment", job.choices["experiment"], fix)
    return job if job.config["ckpt_path"] is None else resumed(job)


def train(*overrides: str) -> Trained:
    """Trains as `train.py` would, but prints nothing and writes nothing."""
    population, results = run.train(compose(*overrides), on_progress=lambda _: None)
    return Trained(TrainedPopulation.of(population), results)
