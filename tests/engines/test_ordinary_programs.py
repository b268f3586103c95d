"""What the random programs cannot show: draws in a step, the proof of fixed rows, and errors."""

import copy
import logging
import os
import threading
import time
import warnings

import numpy as np
import pytest
import torch
from fitting import QUIET, VAL, assert_as_stock, fit, stock
from lightning import Callback, LightningDataModule
from lightning.pytorch.callbacks import LearningRateFinder
from plain_modules import Classifier, Clouds, clouds
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset, Subset

import gatelab
from population_trainer import PopulationTrainer
from population_trainer.core.errors import InputError

X, Y = clouds(22).tensors


@pytest.mark.parametrize("engine", ["auto", "eager"])
def test_recomputed_dropout_gives_the_gradients_of_stored_dropout(engine):
    class Stored(Classifier):
        def hidden(self, x):
            return F.dropout(self.net[:2](x), 0.5, self.training)

        def forward(self, x):
            return self.net[2](self.hidden(x))

    class Recomputed(Stored):
        def forward(self, x):
            return self.net[2](checkpoint(self.hidden, x, use_reentrant=False))

    stored, recomputed = (fit(kind, replicas=2, max_steps=6, engine=engine) for kind in (Stored, Recomputed))
    torch.testing.assert_close(recomputed.weights, stored.weights)


class Rows(Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return X[row] + self.noise(row), Y[row]

    def noise(self, row):
        return row / 100


def rows_with(noise):
    return type("Noisy", (Rows,), {"noise": staticmethod(noise)})()


def noise_of_a_restored_generator(_row):
    with torch.random.fork_rng(devices=[]):
        return torch.randn(())


class Batched(Rows):
    def __getitems__(self, rows):
        return list(zip(X[rows] - X[rows].mean(0), Y[rows], strict=True))


@pytest.mark.parametrize(
    ("dataset", "reason"),
    [
        (rows_with(lambda _: float(np.random.default_rng().normal())), "urandom"),
        (rows_with(lambda _: float(np.random.RandomState().normal())), "urandom"),
        (rows_with(lambda _: time.time() % 1), "time"),
        (rows_with(lambda _: os.getpid() % 2), "getpid"),
        (rows_with(lambda row: float(np.random.normal()) if row == 21 else 0), "draws random numbers"),
        (rows_with(noise_of_a_restored_generator), "get_state"),
    ],
)
def test_validation_rows_that_may_change_are_not_frozen(dataset, reason):
    with pytest.raises(InputError, match=reason):
        fit(Classifier, val=DataLoader(dataset, 8), max_steps=2, engine="compiled")


@pytest.mark.parametrize(
    "dataset",
    [
        rows_with(lambda row: float(np.random.normal()) if row == 21 else 0),
        rows_with(noise_of_a_restored_generator),
        Subset(Batched(), range(10)),
    ],
)
def test_training_rows_that_may_change_are_read_for_each_network_and_batch(dataset):
    assert_as_stock(Classifier, train=DataLoader(dataset, 8), max_steps=7)


def test_rows_that_are_computed_but_fixed_stay_compiled():
    assert_as_stock(Classifier, train=DataLoader(Subset(Rows(), range(20)), 8), max_steps=5)


def test_loaders_that_are_made_at_random_follow_each_seed(caplog):
    class Drawn(LightningDataModule):
        def train_dataloader(self):
            return DataLoader(Subset(Rows(), torch.randperm(22)[:8].tolist()), 8)

        def val_dataloader(self):
            return VAL

    caplog.set_level(logging.INFO, "population_trainer")
    start = {name: t.expand(2, *t.shape[1:]) for name, t in fit(Classifier, max_steps=0).weights.items()}
    population = PopulationTrainer(2, max_steps=2, **QUIET).fit(Classifier, datamodule=Drawn(), weights=start)
    assert "making the loaders draws random numbers" in caplog.text
    assert len(population.weights["net.0.bias"].unique(dim=0)) == 2


def test_each_networks_callback_changes_the_users_own_dataset_from_the_start():
    class Harder(Rows):
        level = 0

        def noise(self, row):
            return self.level * row / 50

    class Raises(Callback):
        def __init__(self, loader):
            self.loader = loader

        def on_train_epoch_end(self, trainer, module):
            assert trainer.train_dataloader is self.loader
            self.loader.dataset.level += 1

    def trained(**seeds):
        loader = DataLoader(Harder(), 8, shuffle=True)
        return fit(Classifier, loader, callbacks=Raises(loader), max_epochs=3, **seeds)

    many, alone = trained(replicas=2), trained(seed=1)
    torch.testing.assert_close(many.module(1).state_dict(), alone.module().state_dict(), rtol=0, atol=0)


class SizedByItsData(Classifier):
    def setup(self, stage):
        self.last = nn.Linear(3, 3, bias=self.trainer.datamodule.batch_size > 1)

    def forward(self, x):
        return self.last(self.net(x))

    def on_train_end(self):
        self.last.weight.detach().mul_(0.5)


def test_layers_from_setup_and_the_last_hooks_changes_are_saved_and_opened(command):
    parts = "~data", "+data._target_=plain_modules.Clouds", f"module._target_={__name__}.SizedByItsData"
    command("train", *parts, "trainer.max_steps=8", "logger=none", "figures=false", "hydra.run.dir=r")
    expected = PopulationTrainer(max_steps=8, **QUIET).fit(SizedByItsData, datamodule=Clouds())
    torch.testing.assert_close(gatelab.load("r").state_dict(), expected.module().state_dict())
    command("train", "ckpt_path=r", "trainer.max_steps=11", "hydra.run.dir=longer")
    expected = PopulationTrainer(max_steps=11, **QUIET).fit(SizedByItsData, datamodule=Clouds())
    torch.testing.assert_close(gatelab.load("longer").state_dict(), expected.module().state_dict())


class Distilled(Classifier):
    """It ends with a layer, a longer buffer and an object that it was not built with."""

    def __init__(self, **_):
        super().__init__()
        self.register_buffer("losses", torch.zeros(0))

    def on_fit_start(self):
        self.teacher = copy.deepcopy(self.net).requires_grad_(False)

    def training_step(self, batch, batch_idx):
        self.guess = torch.distributions.Categorical(logits=self(batch[0]) - self.teacher(batch[0]))
        loss = -self.guess.log_prob(batch[1]).mean()
        self.losses = torch.cat([self.losses, loss.detach()[None]])
        return loss


def test_a_module_that_cannot_be_built_again_is_kept_whole_or_refused_at_once(command):
    assert len(assert_as_stock(Distilled, "auto", max_steps=4).module(1).losses) == 4
    parts = "~data", "+data._target_=plain_modules.Clouds", f"module._target_={__name__}.Distilled"
    assert "Error: Training changes self.guess" in command(
        "train", *parts, "trainer.max_steps=1000000", status=1
    )


def test_a_finder_of_the_rate_and_a_callback_with_a_lock_act_as_with_a_stock_trainer(tmp_path):
    class Locked(Callback):
        def __init__(self):
            self.lock, self.epochs = threading.Lock(), []

        def on_train_epoch_end(self, trainer, module):
            self.epochs.append(trainer.current_epoch)
            module.net[0].bias.detach().add_(len(self.epochs))

    def options():
        finder = LearningRateFinder(num_training_steps=30)
        return {"callbacks": [finder, Locked()], "max_epochs": 12, "default_root_dir": tmp_path}

    with warnings.catch_warnings(action="ignore"):  # the finder resumes within an epoch
        population = fit(Classifier, replicas=2, **options())
        expected, _ = stock(Classifier, 1, DataLoader(clouds(22), 8), VAL, **options())
    assert expected.hparams.lr != 0.1
    torch.testing.assert_close(population.module(1).state_dict(), expected.state_dict())


def test_a_data_modules_setup_may_read_the_trainer():
    class Sized(Clouds):
        def setup(self, stage):
            super().setup(stage)
            self.batch_size = 5 * self.trainer.max_epochs

    assert PopulationTrainer(max_epochs=3, **QUIET).fit(Classifier, datamodule=Sized()).progress["steps"] == 6


def test_a_generator_is_not_shared_between_networks():
    with pytest.raises(InputError, match="holds a generator, which the first network would use up"):
        fit(Classifier, (batch for batch in VAL), replicas=2, max_epochs=1)


def test_a_module_brings_its_own_loaders():
    class Complete(Classifier):
        def train_dataloader(self):
            return DataLoader(clouds(22), 8)

        def val_dataloader(self):
            return VAL

    population, expected = (
        PopulationTrainer(max_epochs=2, **QUIET).fit(Complete),
        fit(Classifier, max_epochs=2),
    )
    torch.testing.assert_close((population.weights, population.scores), (expected.weights, expected.scores))
    assert population.engine == "compiled"


def test_judging_leaves_no_trace_in_the_fit():
    class Judged(Classifier):
        def __init__(self):
            super().__init__()
            self.calls = []

        def forward(self, x):
            self.calls.append(np.random.rand())
            return self.net(x) * (1 + sum(self.calls) / 100)

        def judge(self, batch):
            return {"loss": F.cross_entropy(self(batch[0]), batch[1])}

    train, options = DataLoader(clouds(22), 8), {"judge_every": 2}
    population = fit(Judged, train, seed=1, max_epochs=4, precision="64-true", **options)
    expected, _ = stock(Judged, 1, train, VAL, max_epochs=4, precision="64-true")
    torch.testing.assert_close(population.module().state_dict(), expected.state_dict())


def test_verdicts_from_validation_stop_eager_where_they_stop_the_compiled_engine():
    options = {"replicas": 2, "max_epochs": 50, "judge_every": 4, "stop": {"loss": 0.8}}
    fast, eager = (fit(Classifier, engine=engine, **options) for engine in ("compiled", "eager"))
    assert (fast.progress["steps"] < 150).all()
    torch.testing.assert_close(eager.progress, fast.progress)


def test_the_other_lightning_package_is_named():
    """It is not imported here, since that would redirect Lightning's messages for all the other tests."""
    base = type("Base", (), {"__module__": "pytorch_lightning.core.module"})
    with pytest.raises(InputError, match="Mine extends Base of pytorch_lightning; change `import pytorch_l"):
        fit(type("Mine", (base,), {}), max_steps=1)
    with pytest.raises(InputError, match="callbacks: Mine extends"):
        fit(Classifier, callbacks=type("Mine", (base,), {})())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("trainer.val_check_interval=0", "trainer.val_check_interval=0: use a number of batches"),
        ("trainer.val_check_interval=-0.5", "trainer.val_check_interval=-0.5: use"),
        ("trainer.val_check_interval=soon", "Expected 'DD:HH:MM:SS'"),
        ("trainer.val_check_interval=3 trainer.check_val_every_n_epoch=1", "an epoch ends at batch 1"),
    ],
)
def test_a_bad_validation_interval_is_refused(command, overrides, message):
    assert message in command("train", *overrides.split(), status=1)


def test_validation_may_go_by_the_clock(command):
    typed = "trainer.val_check_interval=00:00:00:01", "trainer.max_steps=3", "figures=false", "logger=none"
    assert "Engine: eager (trainer.val_check_interval goes by the clock)" in command("train", *typed)
