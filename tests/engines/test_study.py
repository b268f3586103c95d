"""Grids over shapes and data, testing and saving, against a stock `lightning.Trainer` and single runs."""

from functools import partial

import lightning
import pandas as pd
import pytest
import torch
from fitting import QUIET, VAL, fit, stock
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger
from plain_modules import Classifier, clouds
from study_parts import Deep, Folds
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, WeightedRandomSampler
from torchmetrics import MeanMetric

import gatelab
from gatelab import PopulationTrainer
from population_trainer.core.errors import InputError
from population_trainer.core.loop.trainers import SILENT, quiet_lightning
from population_trainer.engines.context import Observer, RunContext, running_in
from population_trainer.engines.trained import TrainedPopulation

exactly = partial(torch.testing.assert_close, rtol=0, atol=0)
closely = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-5)
SHAPES = {"width": [3, 5], "depth": [1, 2]}


def study(make=Deep, data=Folds, grid=None, ckpt_path=None, weights=None, **options):
    trainer = PopulationTrainer(**QUIET | options)
    return trainer.fit(make, datamodule=data, grid=grid, ckpt_path=ckpt_path, weights=weights)


def by_lightning(stage, module, *loaders, **data):
    with quiet_lightning():
        trainer = lightning.Trainer(**SILENT, accelerator="cpu")
        return getattr(trainer, stage)(module, *loaders, **data, verbose=False)[0]


@pytest.fixture(scope="module")
def shapes():
    return study(grid=SHAPES, replicas=2, max_epochs=3)


def test_widths_and_depths_are_one_table_of_the_single_runs(shapes):
    results = shapes.results()
    assert (shapes.engine, len(results), len(shapes.summary())) == ("compiled", 8, 4)
    alone = study(partial(Deep, width=5, depth=1), seed=1, max_epochs=3)
    (row,) = results.query("width == 5 and depth == 1 and seed == 1").to_dict("records")
    assert row["fingerprint"] == alone.results()["fingerprint"][0]
    exactly(shapes.where(width=5, depth=1, seed=1).weights, alone.weights)
    exactly(shapes.where(width=5, depth=1, seed=1).initial_weights, alone.initial_weights)
    assert shapes.curves().query("step == 6")["val_loss"].tolist() == results["val_loss"].tolist()
    closely(shapes.predict(x := torch.ones(2, 4))[row["replica"]], alone.module()(x))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda shapes: shapes.weights["net.0.bias"], "different shapes.*where"),
        (lambda shapes: shapes.map(lambda module: module.net[0].bias), "different shapes for different"),
        (lambda shapes: shapes.map(lambda module: "wide"), "return numbers or tensors"),
        (lambda shapes: shapes.where(width=4), "width=4: no network has this"),
        (lambda shapes: shapes.where(height=4), "use one of seed, width, depth"),
        (lambda shapes: shapes.summary("acc"), "use one of"),
        (lambda shapes: shapes.test(iter(VAL)), "would use up this iterator"),
    ],
)
def test_what_cannot_be_given_is_refused(shapes, use, message):
    with pytest.raises(InputError, match=message):
        use(shapes)


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_each_network_has_its_own_data_and_its_own_epochs(engine):
    grid = {"rows": [24, 40], "fold": [0, 2]}
    population = study(grid=grid, replicas=2, max_epochs=3, engine=engine)
    results = population.results()
    assert results.groupby("rows")["steps"].agg(set).tolist() == [{6}, {12}]
    for row in results.iloc[[1, 2, 7]].to_dict("records"):
        (data := Folds(row["fold"], row["rows"], row["seed"])).setup("fit")
        module, logged = stock(
            Deep, row["seed"], data.train_dataloader(), data.val_dataloader(), max_epochs=3
        )
        closely(population.module(row["replica"]).state_dict(), module.state_dict())
        assert (row["val_loss"], row["train/loss"]) == pytest.approx(
            (logged["val_loss"].item(), logged["loss"].item()), 1e-4
        )
        assert population.data(row["replica"]).fold == row["fold"]


def test_folds_of_one_shape_share_a_trace_and_are_the_single_runs():
    traces, data = [], partial(Folds, shuffle=True)
    with running_in(RunContext(observer=Observer(on_trace=traces.append))):
        population = study(data=data, grid={"fold": range(3), "lr": [0.1, 0.2]}, replicas=2, max_steps=9)
    assert len(traces) == 1 and population.results()["fingerprint"].nunique() == 12
    alone = study(partial(Deep, lr=0.2), data(fold=2, seed=1), seed=1, max_steps=9)
    exactly(population.where(fold=2, lr=0.2, seed=1).weights, alone.weights)


def test_data_whose_shape_follows_the_seed():
    population = study(data=lambda seed: Folds(rows=22 + seed), replicas=2, max_steps=5)
    exactly(population.where(seed=1).weights, study(data=Folds(rows=23), seed=1, max_steps=5).weights)


def test_a_seed_that_the_user_has_fixed_stays():
    population = study(data=partial(Folds, seed=7), replicas=2, max_steps=0, engine="eager")
    assert population.data(1).seed == 7


def test_a_module_that_sets_itself_up_from_its_own_data():
    class Knowing(Deep):
        def setup(self, stage):
            self.rows = self.trainer.datamodule.rows
            self.extra = nn.Linear(self.rows, 1)

    population = study(Knowing, grid={"rows": [24, 30]}, max_steps=1)
    assert population.map(lambda module: (module.rows, module.extra.in_features))[1].tolist() == [24, 30]


def test_a_logger_keeps_the_settings_of_the_data_apart(tmp_path):
    study(grid={"rows": [24, 40]}, max_epochs=2, logger=CSVLogger(tmp_path, "", ""))
    columns = pd.read_csv(tmp_path / "metrics.csv").columns
    assert {name.split("/")[0] for name in columns if "=" in name} == {"rows=24", "rows=40"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda fold: Folds(fold), "datamodule: it is missing.*'fold'"),
        (lambda: VAL, "gives a DataLoader"),
        (lambda seed, data=Folds(): data, "the same object"),  # noqa: B008
    ],
)
def test_a_bad_factory_of_data_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        study(data=data, replicas=2, max_steps=1)


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_a_network_that_stops_early_keeps_its_last_training_loss(engine):
    def stopper():
        return EarlyStopping("val_loss", min_delta=0.05, patience=1)

    row = fit(Deep, replicas=3, max_epochs=30, callbacks=stopper(), engine=engine).results().iloc[1]
    _, logged = stock(Deep, 1, DataLoader(clouds(22), 8), VAL, max_epochs=30, callbacks=stopper())
    assert row["steps"] < 90 and row["train/loss"] == pytest.approx(logged["loss"].item(), 1e-4)


def test_the_scores_of_a_test_and_a_validation_are_lightnings(shapes):
    tested, validated, on_others = shapes.test(), shapes.validate(), shapes.test(VAL)
    assert list(tested) == ["seed", "width", "depth", "status", "acc", "test_loss", "replica"]
    assert validated["val_loss"].tolist() == pytest.approx(shapes.results()["val_loss"].tolist(), 1e-5)
    for replica in (0, 5, 7):
        module, data = shapes.module(replica), Folds(seed=replica % 2)
        for table, expected in (
            (tested, by_lightning("test", module, datamodule=data)),
            (on_others, by_lightning("test", module, VAL)),
        ):
            assert table.loc[replica, list(expected)].to_dict() == pytest.approx(expected, 1e-5)
    pd.testing.assert_frame_equal(shapes.test(datamodule=Folds), tested)
    first, second = (tested.query(f"width == {width} and depth == 1") for width in (3, 5))
    assert len(gatelab.compare(first, second, "acc").pairs) == 2


@pytest.fixture
def real_tests(monkeypatch):
    """The modules that Lightning has tested one by one."""
    modules, test = [], lightning.Trainer.test
    monkeypatch.setattr(
        lightning.Trainer, "test", lambda self, m, **data: modules.append(m) or test(self, m, **data)
    )
    return modules


@pytest.mark.parametrize("engine", ["compiled", "vmap"])
def test_the_fast_engines_test_all_networks_at_once(engine, real_tests):
    together, alone = (
        fit(Deep, max_steps=2, engine=engine, **seeds) for seeds in ({"replicas": 4}, {"seed": 3})
    )
    tested = together.test(long := DataLoader(clouds(50), 6)).loc[3, ["acc", "test_loss"]].to_dict()
    assert len(real_tests) == 1
    assert tested == alone.test(long).loc[0, list(tested)].to_dict()
    assert tested == pytest.approx(by_lightning("test", together.module(3), dataloaders=long), 1e-5)


class Branching(Deep):
    def test_step(self, batch, batch_idx):
        self.log("sign", 1.0 if self.net[0].bias[0] > 0 else -1.0)


class Recalibrated(Deep):
    def setup(self, stage):
        self.least = 0.0 if stage == "test" else -1.0

    def test_step(self, batch, batch_idx):
        self.log("sign", self.net[0].bias[0].clamp(min=self.least))


@pytest.mark.parametrize("module", [Branching, Recalibrated])
def test_what_cannot_be_recorded_is_tested_one_by_one(module, real_tests):
    population = fit(module, replicas=6, max_steps=1)
    tested = population.test(VAL)["sign"].tolist()
    assert len(real_tests) == 6 and len(set(tested)) > 1
    assert tested == [by_lightning("test", population.module(k), dataloaders=VAL)["sign"] for k in range(6)]


class Hooked(Folds):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch[0] + self.fold, batch[1]


class Drawn(Folds):
    def train_dataloader(self):
        return DataLoader(self.train, 8, sampler=WeightedRandomSampler([1] * 16, 16))


@pytest.mark.parametrize("data", [Hooked, Drawn])
def test_a_data_modules_own_code_serves_its_own_networks(data):
    population, alone = study(data=data, grid={"fold": [0, 1]}, max_steps=4), study(data=data(1), max_steps=4)
    exactly(population.where(fold=1).weights, alone.weights)
    assert population.test()["test_loss"][1] == alone.test()["test_loss"][0]


def test_a_training_loss_that_a_metric_holds_is_a_score():
    class Averaging(Deep):
        def __init__(self):
            super().__init__()
            self.mean = MeanMetric()

        def training_step(self, batch, batch_idx):
            self.mean(loss := F.cross_entropy(self(batch[0]), batch[1]))
            self.log("train_loss", self.mean)
            return loss

    _, logged = stock(Averaging, 0, DataLoader(clouds(22), 8), VAL, max_steps=5)
    closely(fit(Averaging, max_steps=5, engine="compiled").scores["train_loss"][0], logged["train_loss"])


def test_a_test_that_draws_is_that_of_the_single_run():
    class Noisy(Deep):
        def test_step(self, batch, batch_idx):
            self.log_dict({"noise": torch.rand(()), "updates": float(self.global_step)})

    together, alone = (fit(Noisy, max_steps=2, **seeds).test(VAL) for seeds in ({"replicas": 3}, {"seed": 2}))
    assert together["noise"].nunique() == 3 and together["noise"][2] == alone["noise"][0]
    assert set(together["updates"]) == {2}


def test_each_stage_gets_the_data_that_its_own_setup_makes(tmp_path):
    class OneAttribute(Folds):
        def setup(self, stage):
            self.train = self.val = self.test = clouds(12, seed=self.fold + len(stage))

    study(data=OneAttribute, grid={"fold": [0, 1]}, max_steps=2, engine="eager").save(tmp_path / "a.ckpt")
    population = TrainedPopulation.load(tmp_path / "a.ckpt", Deep, OneAttribute)
    for stage in ("test", "validate", "test"):
        expected = by_lightning(stage, population.module(1), datamodule=OneAttribute(1))
        assert getattr(population, stage)().loc[1, list(expected)].to_dict() == pytest.approx(expected, 1e-5)


def test_a_test_needs_a_step_and_a_loader():
    with pytest.raises(InputError, match="Classifier has no test_step"):
        fit(Classifier, max_steps=0, engine="eager").test(VAL)
    with pytest.raises(InputError, match="there is no test_dataloader"):
        fit(Deep, max_steps=0, engine="eager").test()


class Scheduled(Deep):
    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(F.dropout(batch[0], 0.2)), batch[1])

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_a_saved_population_opens_and_goes_on_as_if_unbroken(engine, tmp_path):
    def make(width):  # as from a notebook, it cannot be imported
        return type("Local", (Scheduled,), {})(width)

    train = partial(study, make, partial(Folds, shuffle=True), {"width": [3, 4]}, replicas=2, engine=engine)
    (first := train(max_steps=5)).save(file := tmp_path / "first.ckpt")
    assert torch.load(file, weights_only=True)["global_step"] == 5
    for loaded in (gatelab.load_population(file, make), gatelab.load_population(file, make, Folds)):
        pd.testing.assert_frame_equal(loaded.results(), first.results())
        exactly(loaded.predict(torch.ones(2, 4)), first.predict(torch.ones(2, 4)))
    pd.testing.assert_frame_equal(loaded.test(), first.test())
    resumed, unbroken = train(max_steps=9, ckpt_path=file), train(max_steps=9)
    for width in (3, 4):
        exactly(resumed.where(width=width).weights, unbroken.where(width=width).weights)
    exactly(resumed.scores, unbroken.scores)


def test_asking_for_checkpoints_writes_them_and_replaces_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit(Deep, max_steps=1, engine="eager")
    assert not list(tmp_path.iterdir())
    trainer = PopulationTrainer(**QUIET, max_steps=4, enable_checkpointing=True, engine="eager")
    for version, width in enumerate((3, 5)):
        trainer.fit(partial(Deep, width), Folds())
        assert trainer.checkpoint_path == tmp_path / f"lightning_logs/version_{version}/checkpoints/last.ckpt"
    assert len(gatelab.load_population("lightning_logs/version_0", partial(Deep, 3))) == 1
    study(grid={"width": [3, 5]}, max_steps=4, checkpoint_every=2, default_root_dir="own")
    midway = gatelab.load_population("own/lightning_logs/version_0/checkpoints/step_2.ckpt", Deep)
    exactly(midway.where(width=5).weights, study(partial(Deep, 5), max_steps=2).weights)


def test_a_checkpoint_is_refused_by_what_did_not_make_it(tmp_path):
    grid = {"activation": [nn.Tanh, nn.ReLU]}
    population = study(grid=grid, max_steps=4, engine="eager")
    population.save(file := tmp_path / "saved.ckpt")
    assert type(gatelab.load_population(file, Deep, Folds, grid).module(1).net[1]) is nn.ReLU
    load, resume = partial(gatelab.load_population, file), partial(study, ckpt_path=file, max_steps=5)
    other_order = {"activation": [nn.ReLU, nn.Tanh]}
    for attempt, message in (
        (load, "saved from Python"),
        (partial(load, Deep), "grid.activation=.*pass the grid"),
        (partial(load, Deep, grid=other_order), "grid.activation=.*pass the grid"),
        (partial(load, partial(Deep, 5), grid=grid), "do not fit the model"),
        (partial(load, lambda activation: Deep(activation=nn.ELU), Folds, grid), "was saved with val_loss"),
        (partial(resume, grid={"activation": [nn.Tanh, nn.ELU]}), "other seeds or settings"),
        (partial(resume, grid=grid, replicas=2), "other seeds or settings"),
        (partial(resume, grid=grid, max_steps=3), "already at step 4"),
        (partial(resume, grid=grid, precision="64-true"), "trained with precision 32-true"),
        (partial(resume, partial(Deep, 5), grid=grid), "do not fit the model"),
        (partial(study, grid=grid, weights=file), "training rows are not known"),
        (partial(population.save, tmp_path), "this is a folder"),
    ):
        with pytest.raises(InputError, match=message):
            attempt()
    resumed = resume(grid=other_order, max_steps=4, engine="eager")
    exactly(resumed.where(activation=nn.ReLU).weights, population.where(activation=nn.ReLU).weights)
    again = study(grid=other_order, weights=population, max_steps=0, engine="eager")
    exactly(again.where(activation=nn.ReLU).weights, population.where(activation=nn.ReLU).weights)


def test_what_no_checkpoint_can_hold_is_refused_when_it_is_saved(tmp_path):
    class Growing(Deep):
        def on_train_end(self):
            self.extra = nn.Linear(1, 1)

    class Opaque(Deep):
        def on_save_checkpoint(self, checkpoint):
            checkpoint["place"] = tmp_path

    for module in (Growing, Opaque):
        with pytest.raises(InputError, match="a checkpoint cannot hold"):
            fit(module, max_steps=1, engine="eager").save(tmp_path / "lost.ckpt")
    assert not list(tmp_path.iterdir())


def test_map_measures_sharpness_with_autograd_and_with_torch_func():
    x, y = clouds(22).tensors
    population = fit(Deep, replicas=3, max_steps=5, precision="64-true")

    def exact(module):
        def loss(flat):
            shapes = dict(module.named_parameters())
            parts = flat.split([p.numel() for p in shapes.values()])
            weights = {name: part.view_as(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
            return F.cross_entropy(torch.func.functional_call(module, weights, x.double()), y)

        flat = nn.utils.parameters_to_vector(module.parameters())
        return torch.linalg.eigvalsh(torch.func.jacrev(torch.func.grad(loss))(flat))[-1]

    def by_power_iteration(module):
        weights, flatten = list(module.parameters()), nn.utils.parameters_to_vector
        gradient = flatten(
            torch.autograd.grad(F.cross_entropy(module(x.double()), y), weights, create_graph=True)
        )
        vector = torch.randn_like(gradient)
        for _ in range(200):
            products = torch.autograd.grad(gradient @ F.normalize(vector, dim=0), weights, retain_graph=True)
            vector = torch.cat([product.flatten() for product in products])
        return vector.norm()

    closely(population.map(exact), iterated := population.map(by_power_iteration))
    exactly(population.where(seed=2).map(by_power_iteration), iterated[2:])
