"""One module, fitted by PopulationTrainer and by a stock `lightning.Trainer`."""

import lightning
import torch
from plain_modules import clouds
from torch.utils.data import DataLoader

from gatelab import PopulationTrainer
from population_trainer.core.loop.trainers import quiet_lightning

QUIET = {"enable_progress_bar": False, "accelerator": "cpu"}
VAL = DataLoader(clouds(20, seed=1), 16)


def fit(module, train=None, val=VAL, grid=None, weights=None, **options):
    train = DataLoader(clouds(22), 8) if train is None else train
    return PopulationTrainer(**QUIET | options).fit(module, train, val, grid=grid, weights=weights)


def stock(make_module, seed, train, val, **options):
    with quiet_lightning():
        lightning.seed_everything(seed, verbose=False)
        trainer = lightning.Trainer(
            logger=False, enable_model_summary=False, **{"enable_checkpointing": False} | QUIET | options
        )
        trainer.fit(module := make_module(), train, val)
    return module, trainer.callback_metrics


def assert_as_stock(make_module, engine="compiled", train=None, **options):
    """In float64, so that the tolerance can be tight. Gives the population."""
    train, options = train or DataLoader(clouds(22), 8), {"precision": "64-true"} | options
    population = fit(make_module, train, replicas=2, engine=engine, **options)
    expected, _ = stock(make_module, 1, train, VAL, num_sanity_val_steps=0, **options)
    torch.testing.assert_close(population.module(1).state_dict(), expected.state_dict(), rtol=1e-8, atol=1e-9)
    return population
