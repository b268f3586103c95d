"""Runs that are set up as `train.py` would, but not trained, or trained into a bare folder."""

from gatelab.api.running import compose
from population_trainer.capture.recorder import record
from population_trainer.experiment.runs import checks, run


def setup_of(*overrides):
    setup = run.dry_run(compose(*overrides))
    checks.check(setup)
    return setup


def untrained(*overrides):
    return setup_of(*overrides).untrained()


def trace_of(*overrides):
    setup = setup_of(*overrides)
    return record(setup.untrained(), setup.fit)


def train_in(folder, *overrides, on_progress=lambda _: None):
    job = compose(*overrides)
    job.output = folder
    return run.train(job, on_progress=on_progress)[0]


def logarithmic_losses(population):
    """The part of the curve that does not depend on how long the run was first meant to be."""
    return population.curve("loss")[[step in population.snapshot_steps for step in population.curve_steps]]
