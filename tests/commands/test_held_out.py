"""Weights from an earlier run are never scored on held-out rows that they were trained on."""

import shutil
from functools import partial

import pytest
import torch
from building import setup_of, train_in
from fitting import QUIET
from lightning import LightningDataModule
from plain_modules import Classifier, clouds
from torch.utils.data import DataLoader, TensorDataset

import gatelab
from population_trainer.core.errors import InputError

QUICK = "logger=none", "replicas=3", "trainer.max_steps=1", "engine=vmap"
PARITY = *QUICK, "data=parity", "data.bits=6"
REFUSED = "trained on rows that are held out here"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    train_in(folder := tmp_path_factory.mktemp("first"), *PARITY, "data.val_size=0.25")
    return folder


@pytest.mark.parametrize(
    "change", ["data.test_size=0.25", "data.seed=1", "data.val_size=0.5", "data.seed=1 data.signed=true"]
)
def test_another_split_is_refused(first, change):
    with pytest.raises(InputError, match=f"{REFUSED}.*data.val_size=0.25 data.test_size=0 data.seed=null"):
        setup_of(*PARITY, "data.val_size=0.25", f"weights={first}", *change.split())


@pytest.mark.parametrize(
    "change", ["data.noise=0.1", "seed=1 replicas=2", "data.val_size=4 data.test_size=4"]
)
def test_rows_that_were_held_out_before_may_be_held_out_again(first, change):
    after = setup_of(*PARITY, "data.val_size=0.25", f"weights={first}", *change.split()).untrained()
    before = gatelab.load_population(first).data(int(after.settings["seed"][0])).rows.parts["train"].x
    assert not (after.data(0).rows.parts["val"].x[:, None] == before).all(2).any()


def test_a_chain_remembers_runs_that_are_gone_even_after_resuming(tmp_path):
    train_in(tmp_path / "all", *PARITY)
    train_in(tmp_path / "idle", *PARITY, f"weights={tmp_path / 'all'}", "trainer.max_steps=0")
    shutil.rmtree(tmp_path / "all")
    train_in(tmp_path / "again", f"ckpt_path={tmp_path / 'idle'}", "trainer.max_steps=0")
    with pytest.raises(InputError, match=REFUSED):
        setup_of(*PARITY, "data.val_size=0.25", f"weights={tmp_path / 'again'}")


def test_a_table_that_is_too_large_to_list_keeps_its_split(tmp_path):
    large = *QUICK, "data=parity", "data.bits=22", "data.samples=50"
    train_in(tmp_path, *large)
    assert setup_of(*large, f"weights={tmp_path}", "data.val_size=500")
    for change in ("data.seed=1", "data.test_size=10"):
        with pytest.raises(InputError, match=REFUSED):
            setup_of(*large, f"weights={tmp_path}", change)


class Standardised(LightningDataModule):
    def __init__(self, trained=30, seed=0):
        super().__init__()
        x, y = clouds(40, seed).tensors
        x = (x - x[:trained].mean(0)) / x[:trained].std(0)
        self.train, self.val = (
            TensorDataset(x[:trained], y[:trained]),
            TensorDataset(x[trained:], y[trained:]),
        )

    def train_dataloader(self):
        return DataLoader(self.train, 8, shuffle=True, drop_last=True)

    def val_dataloader(self):
        return DataLoader(self.val, 8)


def test_a_users_data_module_is_checked_by_its_rows(tmp_path):
    own = "~data", f"++data._target_={__name__}.Standardised", "module._target_=plain_modules.Classifier"
    population = train_in(tmp_path, *QUICK, *own, "++data.trained=30")
    fit = partial(gatelab.PopulationTrainer(3, max_steps=0, **QUIET).fit, Classifier)
    for source in (population, tmp_path):
        with pytest.raises(InputError, match=f"{REFUSED}.*data.trained=30"):
            fit(datamodule=Standardised(29), weights=source)
    for data in (Standardised(), Standardised(35), Standardised(20, seed=1)):
        torch.testing.assert_close(fit(datamodule=data, weights=population).weights, population.weights)
