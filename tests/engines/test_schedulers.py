"""PyTorch's schedulers and Lightning's EarlyStopping and ModelCheckpoint, against a stock Trainer."""

from functools import partial

import pytest
import torch
from building import train_in
from fitting import VAL, assert_as_stock, fit, stock
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from plain_modules import Classifier, clouds
from torch.optim import lr_scheduler as lr
from torch.utils.data import DataLoader

import gatelab
from population_trainer.capture import run_ahead
from population_trainer.core.errors import InputError

SCHEDULERS = {
    "LambdaLR": lambda o: lr.LambdaLR(o, lambda step: 1 / (1 + step)),
    "MultiplicativeLR": lambda o: lr.MultiplicativeLR(o, lambda _: 0.9),
    "StepLR": lambda o: lr.StepLR(o, 2, 0.5),
    "MultiStepLR": lambda o: lr.MultiStepLR(o, [2, 7]),
    "PolynomialLR": lambda o: lr.PolynomialLR(o, 9, 2),
    "CosineAnnealingLR": lambda o: lr.CosineAnnealingLR(o, 9),
    "CosineAnnealingWarmRestarts": lambda o: lr.CosineAnnealingWarmRestarts(o, 2, 2),
    "CyclicLR": lambda o: lr.CyclicLR(o, 0.01, 0.2, 3),
    "OneCycleLR": lambda o: lr.OneCycleLR(o, 0.2, 12),
    "SequentialLR": lambda o: lr.SequentialLR(o, [lr.LinearLR(o), lr.ExponentialLR(o, 0.8)], [3]),
    "ChainedScheduler": lambda o: lr.ChainedScheduler([lr.ConstantLR(o), lr.ExponentialLR(o, 0.8)]),
}


class Scheduled(Classifier):
    def __init__(self, scheduler, optimizer=torch.optim.SGD, lr=0.1, **stepping):
        super(Classifier, self).__init__()
        self.net, self.hparams.penalty = Classifier().net, 0.0
        self.parts = scheduler, optimizer, lr, stepping

    def configure_optimizers(self):
        scheduler, optimizer, rate, stepping = self.parts
        groups = [{"params": self.net[0].parameters()}, {"params": self.net[2].parameters(), "lr": rate / 2}]
        optimizer = optimizer(groups, rate)
        return [optimizer], [{"scheduler": scheduler(optimizer), **stepping}]


@pytest.fixture(autouse=True)
def short_tables(monkeypatch):
    monkeypatch.setattr(run_ahead, "WINDOWS", (5, 4))


@pytest.mark.parametrize("name", SCHEDULERS)
def test_each_scheduler_by_step(name):
    train = DataLoader(clouds(24), 8)
    assert_as_stock(partial(Scheduled, SCHEDULERS[name], interval="step"), train=train, max_steps=12)


@pytest.mark.parametrize(
    ("name", "engine", "given"),
    [
        ("OneCycleLR", "compiled", {"optimizer": torch.optim.AdamW, "interval": "step"}),
        ("CyclicLR", "vmap", {"interval": "epoch"}),
        ("StepLR", "compiled", {"interval": "step", "frequency": 2}),
        ("LambdaLR", "compiled", {"frequency": 2}),
    ],
)
def test_other_intervals_optimisers_and_engines(name, engine, given):
    assert_as_stock(partial(Scheduled, SCHEDULERS[name], **given), engine, max_epochs=4)


def test_a_grid_over_a_schedulers_number_gives_the_single_runs():
    def make(gamma, rate):
        return Scheduled(partial(lr.ExponentialLR, gamma=gamma), lr=rate, interval="step")

    grid = fit(make, grid={"gamma": [0.8, 0.9], "rate": [0.1, 0.2]}, max_steps=11, engine="compiled")
    alone = fit(partial(make, 0.9, 0.1), max_steps=11)
    torch.testing.assert_close(grid.module(2).state_dict(), alone.module().state_dict(), rtol=0, atol=0)


def test_a_scheduler_that_reads_the_weights_steps_down():
    def scheduler(optimizer):
        bias = optimizer.param_groups[0]["params"][1]
        return lr.LambdaLR(optimizer, lambda step: bias.abs().mean().item() if step > 6 else 1)

    with pytest.raises(InputError, match="reads the network's weights"):
        fit(partial(Scheduled, scheduler, interval="step"), max_steps=12, engine="compiled")


@pytest.mark.parametrize(
    ("engine", "monitor", "options", "stopping"),
    [
        ("compiled", "val_loss", {"threshold": 0.05, "cooldown": 1}, {"min_delta": 0.02}),
        ("vmap", "val_acc", {"mode": "max", "threshold_mode": "abs", "min_lr": 0.1}, {"mode": "max"}),
        (
            "compiled",
            "val_loss",
            {"threshold": 0.2},
            {"stopping_threshold": 0.5, "patience": 2, "min_delta": 0.01},
        ),
    ],
)
def test_each_network_has_its_own_plateaus_and_its_own_stop(engine, monitor, options, stopping):
    plateau = partial(lr.ReduceLROnPlateau, factor=0.6, patience=1, **options)
    module, train = partial(Scheduled, plateau, lr=0.4, monitor=monitor), DataLoader(clouds(22), 8)
    given = {"max_epochs": 20, "precision": "64-true", "num_sanity_val_steps": 0}
    population = fit(module, replicas=3, engine=engine, callbacks=EarlyStopping(monitor, **stopping), **given)
    for seed in range(3):
        expected, _ = stock(module, seed, train, VAL, callbacks=EarlyStopping(monitor, **stopping), **given)
        assert population.progress["steps"][seed] == expected.global_step
        torch.testing.assert_close(population.module(seed).state_dict(), expected.state_dict())
    assert len(population.progress["steps"].unique()) > 1


@pytest.mark.parametrize(
    "overrides",
    [
        "schedule=one_cycle",
        "schedule=plateau schedule.threshold=0.01 schedule.patience=1 callbacks=early_stopping "
        "callbacks.early_stopping.min_delta=0.002 callbacks.early_stopping.patience=4",
    ],
    ids=["one_cycle", "plateau"],
)
def test_configured_runs_agree_with_eager_and_resume_on_either_engine(tmp_path, overrides):
    shared = *overrides.split(), "trainer.max_steps=40", "trainer.val_check_interval=3", "replicas=2"
    shared += "trainer.precision=64-true", "logger=none", "figures=false"
    whole = train_in(tmp_path, *shared, "checkpoint_every=10", "engine=compiled")
    resumed = f"ckpt_path={tmp_path}/checkpoints/step_10.ckpt"
    others = (resumed,), (resumed, "engine=eager"), (*shared, "engine=eager")
    for place, other in enumerate(others):
        population = train_in(tmp_path / str(place), *other)
        torch.testing.assert_close(population.weights, whole.weights, rtol=0, atol=1e-9 if place else 0)
        assert torch.equal(population.progress["steps"], whole.progress["steps"])


@pytest.mark.parametrize(("engine", "kept"), [("compiled", 1), ("compiled", 3), ("eager", 1)])
def test_each_seed_keeps_the_checkpoints_that_a_stock_trainer_would(engine, kept, tmp_path):
    def saver(folder):
        return ModelCheckpoint(tmp_path / folder, "{epoch}-{val_loss:.2f}", "val_loss", save_top_k=kept)

    module, train = partial(Classifier, lr=2.0), DataLoader(clouds(22), 8)
    fit(module, replicas=2, engine=engine, callbacks=saver("all"), max_epochs=6)
    for seed in range(2):
        stock(module, seed, train, VAL, callbacks=saver(str(seed)), max_epochs=6, enable_checkpointing=True)
        expected, found = (sorted((tmp_path / name).iterdir()) for name in (str(seed), f"all/seed={seed}"))
        assert [file.name for file in found] == [file.name for file in expected]
        for files in zip(found, expected, strict=True):
            weights = (Classifier.load_from_checkpoint(file).state_dict() for file in files)
            torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-4)


def test_the_advice_after_early_stopping_turns_it_off(command):
    typed = "callbacks=early_stopping", "callbacks.early_stopping.min_delta=1", "figures=false"
    typed += "callbacks.early_stopping.patience=1", "logger=none"
    assert "try adding: callbacks.early_stopping=null" in command("train", *typed).replace("Try", "try")
    assert "stopped early" not in command("train", *typed, "callbacks.early_stopping=null")


def test_the_best_checkpoint_of_a_run_opens_as_its_seed(tmp_path):
    saver = "+callbacks.best={_target_:lightning.pytorch.callbacks.ModelCheckpoint,monitor:val/loss}"
    whole = train_in(tmp_path, saver, "replicas=3", "trainer.max_steps=20", "logger=none", "engine=compiled")
    (file,) = (tmp_path / "checkpoints/seed=2").iterdir()
    best = gatelab.load_population(file)
    assert best.settings["seed"].tolist() == [2]
    assert best.scores["loss"].item() <= whole.curve("loss")[1:, 2].min()
    assert len(train_in(tmp_path / "more", f"ckpt_path={file}", "trainer.max_steps=22")) == 1


def test_a_cycle_is_not_resumed_past_its_end(command):
    command("train", "schedule=one_cycle", "trainer.max_steps=5", "figures=false", "hydra.run.dir=r")
    assert "cycle ends after 5" in command("train", "ckpt_path=r", "trainer.max_steps=9", status=1)
