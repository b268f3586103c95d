"""Runs from Python or a notebook, with the overrides of the command line."""

from typing import NamedTuple

import hydra
import pandas as pd
from omegaconf import open_dict

from gatelab.cli import run
from gatelab.cli.app import CONF
from gatelab.cli.arguments import rewritten
from gatelab.cli.checks import check
from gatelab.cli.job import Job
from gatelab.cli.resume import resumed
from gatelab.errors import refuse
from gatelab.population import Population


class Trained(NamedTuple):
    population: Population
    results: pd.DataFrame  # as in results.csv


def compose(*overrides: str) -> Job:
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        cfg = hydra.compose("train", rewritten(list(overrides), [CONF]), return_hydra_config=True)
    with open_dict(cfg):
        settings = cfg.pop("hydra")
    job = Job.of(cfg, settings)
    if settings.sweeper.params and "hydra.mode=RUN" not in overrides:
        fix = "it is a sweep; run it with train.py, or add hydra.mode=RUN to train one setting."
        raise refuse("experiment", job.choices["experiment"], fix)
    job = job if job.config["ckpt_path"] is None else resumed(job)
    check(job)
    return job


def train(*overrides: str) -> Trained:
    """Trains as `train.py` would, but prints nothing and writes nothing."""
    job = compose(*overrides)
    if job.config["checkpoint_every"] is not None:
        raise refuse(
            "checkpoint_every", job.config["checkpoint_every"], "this writes no files; use train.py."
        )
    return Trained(*run.train(job, job.harness(None)))
