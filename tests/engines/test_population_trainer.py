"""PopulationTrainer on modules that know nothing of it, against a stock `lightning.Trainer`."""

import logging
import math
import weakref

import pandas as pd
import pytest
import torch
from fitting import QUIET, VAL, fit, stock
from lightning.pytorch.loggers import CSVLogger
from plain_modules import Binary, Classifier, Clouds, Records, WithMetrics, clouds
from torch.utils.data import DataLoader, default_collate
from torchmetrics import AUROC

from gatelab import GateDataModule, GateModule, PopulationTrainer
from gatelab.callbacks import LayerNorms
from gatelab.heads import MLP
from population_trainer.compiler import Compiled
from population_trainer.core.errors import InputError
from population_trainer.core.torch_internals import tree_map


@pytest.mark.parametrize("engine", ["compiled", "vmap", "eager"])
@pytest.mark.parametrize(
    ("module", "train", "val"),
    [
        (Classifier, DataLoader(clouds(22), 8, drop_last=True), VAL),
        (WithMetrics, DataLoader(clouds(22), 8), VAL),
        (Binary, DataLoader(Records(9), 4), DataLoader(Records(12), 20)),
    ],
    ids=["tensors", "metrics", "dictionaries"],
)
def test_a_network_is_the_one_that_a_stock_trainer_makes(module, train, val, engine):
    population = fit(module, train, val, replicas=2, seed=6, max_epochs=5, engine=engine)
    expected, logged = stock(module, 7, train, val, max_epochs=5)
    torch.testing.assert_close(population.module(1).state_dict(), expected.state_dict(), rtol=1e-4, atol=1e-5)
    scores = {name: values[1].float() for name, values in population.scores.items()}
    assert scores.keys() == logged.keys() - {"train_loss", "train_loss_step", "train_acc"}
    torch.testing.assert_close(scores, {name: logged[name] for name in scores}, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("module", [Classifier, WithMetrics])
def test_the_engines_agree_on_shuffled_rows_and_on_every_curve(module):
    fast, eager = (
        PopulationTrainer(2, engine=engine, max_steps=14, **QUIET).fit(module, datamodule=Clouds())
        for engine in ("compiled", "eager")
    )
    torch.testing.assert_close(fast.weights, eager.weights, rtol=1e-4, atol=1e-5)
    of_training = [population.curves().filter(like="train") for population in (fast, eager)]
    where_validated = [population.curves().query("step in (4, 8, 12, 14)") for population in (fast, eager)]
    for curves in (of_training, where_validated):
        pd.testing.assert_frame_equal(*curves, check_like=True, rtol=1e-4, atol=1e-5)


def test_a_callback_that_outlives_the_fit_does_not_keep_the_engines_memory(monkeypatch):
    backends, create = weakref.WeakSet(), Compiled.__init__
    monkeypatch.setattr(Compiled, "__init__", lambda self, *given: backends.add(self) or create(self, *given))
    trainer = PopulationTrainer(engine="compiled", max_steps=5, callbacks=LayerNorms(), **QUIET)
    trainer.fit(lambda: GateModule(MLP(2, 1)), datamodule=GateDataModule())
    assert not backends


def test_each_seed_and_epoch_has_its_own_order():
    shuffled, ordered = (DataLoader(clouds(22), 8, shuffle) for shuffle in (True, False))
    same_start = {
        name: t[:1].expand(3, *t.shape[1:]) for name, t in fit(Classifier, max_steps=0).weights.items()
    }
    ends = [
        fit(Classifier, rows, weights=same_start, replicas=3, max_epochs=2) for rows in (shuffled, ordered)
    ]
    assert [len(end.weights["net.0.bias"].unique(dim=0)) for end in ends] == [3, 1]
    torch.testing.assert_close(ends[0].initial_weights, same_start)


GRID = {"activation": ["Tanh", "ReLU"], "lr": [0.1, 0.3], "momentum": [0, 0.5, 0.9], "penalty": [0.01, 0.02]}


def test_a_network_in_a_grid_is_the_single_run_bit_for_bit(monkeypatch):
    population = fit(Classifier, grid=GRID, replicas=2, max_steps=30)
    results = population.results()
    assert (population.engine, len(results)) == ("compiled", 48)
    for row in results.sample(4, random_state=0).to_dict("records"):
        alone = fit(
            lambda row=row: Classifier(**{key: row[key] for key in GRID}), seed=row["seed"], max_steps=30
        )
        got = population.module(row["replica"])
        torch.testing.assert_close(got.state_dict(), alone.module().state_dict(), rtol=0, atol=0)
        x = VAL.dataset.tensors[0]
        torch.testing.assert_close(population.predict(x)[row["replica"]], got(x))
        assert row["val_loss"] == alone.results()["val_loss"][0]


def gradient_size(module):
    module(VAL.dataset.tensors[0]).sum().backward()
    return module.net[0].weight.grad.norm()


def halved(module):
    module.net[0].weight.detach().mul_(0.5)
    return module.net[0].weight.sum()


@pytest.mark.parametrize(
    "function",
    [
        lambda module: {"size": module.net[0].weight.norm() * module.hparams.lr, "bias": module.net[2].bias},
        lambda module: module.net[0].weight.norm().item(),
        lambda module: module.best.compute(),
        gradient_size,
        halved,
        lambda module: sum(
            (p.square().sum() for p in module.parameters() if p.requires_grad), torch.zeros(())
        ),
    ],
    ids=["tensors", "number", "metric", "gradient", "write", "trainable"],
)
def test_map_gives_what_a_loop_over_the_modules_does(function):
    population = fit(WithMetrics, grid={"lr": [0.05, 0.2]}, replicas=2, max_epochs=2, engine="eager")
    expected = default_collate([tree_map(torch.as_tensor, function(population.module(k))) for k in range(4)])
    for _ in range(2):  # a function that writes must leave the population as it was
        torch.testing.assert_close(population.map(function), expected)


def test_map_calls_a_function_of_tensor_ops_once_for_all_and_once_to_check():
    calls = []
    fit(Classifier, replicas=5, max_steps=1).map(lambda module: calls.append(1) or module.net[0].bias)
    assert len(calls) == 2


def test_a_number_that_python_takes_out_is_not_frozen():
    def make(size):
        return Classifier(penalty=math.sqrt(size), lr=round(size, 1))

    population = fit(make, grid={"size": [0.11, 0.33]}, max_steps=5)
    alone = fit(lambda: make(0.33), max_steps=5)
    torch.testing.assert_close(population.module(1).state_dict(), alone.module().state_dict(), rtol=0, atol=0)


def test_the_logger_gets_true_epoch_values(tmp_path):
    fit(WithMetrics, max_epochs=4, logger=CSVLogger(tmp_path, "", ""), log_every_n_steps=6)
    _, expected = stock(WithMetrics, 0, DataLoader(clouds(22), 8), VAL, max_epochs=4)
    last = pd.read_csv(tmp_path / "metrics.csv").query("step == 12").max()
    assert {name: last[name] for name in expected} == pytest.approx(
        {n: float(v) for n, v in expected.items()}, rel=1e-4
    )


def test_a_logged_verdict_gives_a_rate_and_can_stop():
    rows = DataLoader(Records(30), 10), DataLoader(Records(30), 30)
    results = fit(Binary, *rows, replicas=20, max_steps=300, stop={"when_solved": True}).results()
    assert set(results["engine"]) == {"compiled"}
    assert results.query("status == 'solved'").eval("steps == first_solved_step").sum() > 15
    assert "first_solved_step" not in fit(Classifier, max_steps=1).results()


class Ranking(Binary):
    def __init__(self):
        super().__init__()
        self.area = AUROC("binary")

    def validation_step(self, batch, batch_idx):
        self.area.update(self.line(batch["x"])[:, 0], batch["y"])
        self.log("val_auc", self.area)

    def on_validation_epoch_end(self):
        pass


@pytest.mark.parametrize(
    ("module", "train", "val", "reason"),
    [
        (
            Binary,
            DataLoader(Records(9), 4),
            DataLoader(Records(9, jitter=0.1), 9),
            "reading the validation rows",
        ),
        (Ranking, DataLoader(Records(9), 4), DataLoader(Records(30), 9), "self.area (BinaryAUROC)"),
    ],
    ids=["augmented", "list state"],
)
def test_anything_else_runs_in_eager_with_the_reason(module, train, val, reason, caplog):
    caplog.set_level(logging.INFO, "population_trainer")
    population = fit(module, train, val, replicas=2, max_steps=7)
    assert population.engine == "eager"
    assert reason in caplog.text
    alone = fit(module, train, val, seed=1, max_steps=7, engine="eager")
    torch.testing.assert_close(population.module(1).state_dict(), alone.module().state_dict(), rtol=0, atol=0)
    assert population.results().filter(like="val_").notna().all(axis=None) and len(population.scores)


SHARED = Classifier()


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (SHARED, {}, "pass the module's class"),
        (lambda: SHARED, {}, "the same net.0.weight"),
        (Classifier, {"grid": {"depth": [2, 3]}}, "grid.depth=.*nothing takes this argument"),
        (Classifier, {"grid": {"lr": 0.1}}, "grid.lr=0.1: give a list"),
        (Classifier, {"weights": {"net.0.bias": torch.zeros(5)}}, "net.0.bias=.*each of the 2 networks"),
        (Classifier, {"stop": {"when_solved": True}}, "no `solved` score"),
        (Classifier, {"max_step": 3}, "trainer.max_step=3"),
    ],
)
def test_mistakes_are_refused(make, options, message):
    with pytest.raises(InputError, match=message):
        fit(make, replicas=2, max_steps=2, **options)
