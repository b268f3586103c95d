"""What the owner of a fork does: edit training.py, write Hydra configs, and bring their own module."""

import inspect
import re
from pathlib import Path

import hydra
import lightning
import pandas as pd
import pytest
import torch
from omegaconf import OmegaConf
from plain_modules import Classifier
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gatelab
from gatelab import training
from population_trainer.core.errors import InputError
from population_trainer.core.loop.trainers import quiet_lightning
from population_trainer.experiment.configs.targets import instantiate

QUICK = "trainer.max_steps=20", "figures=false", "logger=none"
OWN = (
    "~data.gate",
    "~data.samples",
    "data._target_=plain_modules.Clouds",
    "module._target_=plain_modules.Classifier",
)


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Runs gatelab with a copy of training.py in which one line is replaced."""

    def edit(old, new):
        source = inspect.getsource(training)
        assert old in source
        (file := tmp_path / "edited_training.py").write_text(source.replace(old, new))
        names = {}
        exec(compile(file.read_text(), file, "exec"), names)
        for name in ("build_data", "build_module", "train"):
            monkeypatch.setattr(training, name, names[name])
        monkeypatch.setattr(training, "__file__", str(file))

    return edit


def weights_of(population, replica=0):
    return population.module(replica).state_dict()


def test_it_is_short():
    assert len(inspect.getsourcelines(training)[0]) < 80


def test_nothing_else_imports_the_module_or_the_data_so_that_a_fork_can_replace_them():
    package, line = Path(gatelab.__file__).parent, re.compile(r"(from|import) gatelab\.(module|data)\b")
    importers = [file for file in package.rglob("*.py") if line.search(file.read_text(encoding="utf-8"))]
    assert set(importers) == {package / "training.py", package / "__init__.py"}  # the latter only for mypy


@pytest.mark.parametrize(
    ("old", "new", "jobs"),
    [
        ("    data = build_data(cfg)\n", "    cfg.optimizer.lr *= 2\n    data = build_data(cfg)\n", 2),
        (
            "_partial_=True)\n",
            "_partial_=True)\n    optimizer = partial(optimizer, lr=2 * cfg.optimizer.lr)\n",
            1,
        ),
        (
            "    data = build_data(cfg)\n",
            "    cfg.optimizer.lr *= 2 + 0 * cfg.seed\n    data = build_data(cfg)\n",
            4,
        ),
    ],
    ids=["in train", "in build_module", "with the seed"],
)
def test_an_edit_takes_effect_in_a_sweep_and_after_resuming(edit, command, old, new, jobs):
    expected = gatelab.train("optimizer.lr=0.6", "seed=1", "trainer.max_steps=30").population
    edit(old, new)
    text = command("train", "-m", "optimizer.lr=0.1,0.3", "seed=0,1", *QUICK, "hydra.sweep.dir=s")
    assert f"4 networks in {jobs} job" in text and "eager" not in text
    row = pd.read_csv("s/results.csv").query("`optimizer.lr` == 0.3 and seed == 1").iloc[0]
    command("train", f"ckpt_path=s/{row.folder}", "trainer.max_steps=30", "hydra.run.dir=more")
    resumed = gatelab.load("more", int(row.replica)).state_dict()
    torch.testing.assert_close(resumed, weights_of(expected), rtol=0, atol=0)


def test_a_checkpoint_rebuilds_what_an_edited_config_made(edit, command):
    edit("    data = build_data(cfg)\n", "    cfg.model.width = cfg.units\n    data = build_data(cfg)\n")
    command("train", "+units=7", *QUICK, "hydra.run.dir=run")
    assert gatelab.load("run").head.sizes == [2, 7, 1]
    with pytest.raises(InputError, match="unit=7: nothing reads this key"):
        gatelab.train("+unit=7")


@pytest.mark.parametrize(
    "spec",
    [
        {"_target_": "torch.nn.Sequential", "_args_": [{"_target_": "torch.nn.PReLU", "_args_": [3]}]},
        {"_target_": "torch.optim.SGD", "_partial_": True, "lr": "${rate}"},
        {"_target_": "builtins.dict", "parts": [{"_target_": "torch.full", "_args_": [[2], "${rate}"]}]},
        {"_target_": "builtins.dict", "_recursive_": False, "part": {"_target_": "torch.nn.ReLU"}},
        {"first": {"_target_": "torch.nn.ELU", "alpha": 2.0}, "second": None},
    ],
)
def test_configs_mean_what_they_mean_to_hydra(spec):
    cfg = OmegaConf.create({"rate": 0.5, "part": spec})
    ours, hydras = instantiate(cfg.part), hydra.utils.instantiate(cfg.part, _convert_="all")
    if spec.get("_partial_"):
        ours, hydras = (make([torch.zeros(1)]) for make in (ours, hydras))
    assert repr(ours) == repr(hydras)


def test_a_function_can_make_the_head_but_a_checkpoint_cannot_call_any_function(command):
    Path("maker.py").write_text(
        "import torch\ndef head(i, o, act):\n    return torch.nn.Sequential(torch.nn.Linear(i, o), act)\n"
    )
    parts = "+model._target_=maker.head", "+model.act._target_=torch.nn.Tanh"
    assert "Engine: compiled" in command("train", "~model", *parts, *QUICK, "hydra.run.dir=run")
    saved = torch.load(path := "run/checkpoints/last.ckpt")
    assert isinstance(gatelab.load(path).head[1], torch.nn.Tanh)
    saved["population"]["notes"]["config"]["model"]["act"] = {"_target_": "os.mkdir", "_args_": ["made"]}
    torch.save(saved, path)
    assert "opening the checkpoint would call it" in command("eval", "ckpt_path=run", status=1)
    assert not Path("made").exists()


def test_a_module_and_data_of_ones_own_get_tables_curves_and_checkpoints(command):
    shared = *OWN, "trainer.max_steps=12", "replicas=3", "optimized_metric=val_acc"
    text = command("train", "-m", *shared, "+module.lr=0.001,0.5", "+module.width=4,6", "hydra.sweep.dir=s")
    summary, results = pd.read_csv("s/summary.csv"), pd.read_csv("s/results.csv")
    assert "12 networks in 2 jobs" in text and "rate" not in summary
    assert summary["median_val_acc"].is_monotonic_decreasing and summary["module.lr"][0] == 0.5
    assert set(results["engine"]) == {"compiled"}
    events = EventAccumulator("s/tensorboard/with-lr=0.5,width=4").Reload()
    assert events.Scalars("val_acc/median")[-1].step == 12

    command("train", *shared, "trainer.max_steps=5", "+module.lr=0.5", "+module.width=4", "hydra.run.dir=run")
    assert "val_acc" in command("train", "ckpt_path=run", "trainer.max_steps=12", "hydra.run.dir=more")
    swept = results.query("`module.lr` == 0.5 and `module.width` == 4")
    assert pd.read_csv("more/results.csv")["val_loss"].tolist() == swept["val_loss"].tolist()
    assert "3 networks trained" in command("eval", "ckpt_path=more", "replica=2")
    first = Classifier.load_from_checkpoint("more/checkpoints/last.ckpt")
    torch.testing.assert_close(first.state_dict(), gatelab.load("more").state_dict())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("optimizer.lr=0.3", "optimizer.lr=0.3: nothing reads this for your module"),
        ("data.noise=0.1", "data.noise=0.1: Clouds takes only batch_size, seed"),
        ("optimized_metric=val_ac", "use one of median_val_loss, median_val_acc"),
        ("optimized_metric=val_peak", "set optimized_direction"),
        ("module._target_=gatelab.GateModule", "the module needs its `classes`"),
    ],
)
def test_keys_that_such_a_module_cannot_use_are_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        gatelab.train(*OWN, overrides)


def test_such_a_module_can_take_a_stock_key_by_interpolation():
    population = gatelab.train(
        *OWN, "+module.lr=${optimizer.lr}", "optimizer.lr=0.3", "trainer.max_steps=1"
    ).population
    assert (population.module().hparams.lr, population.data().batch_size) == (0.3, 8)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*deprecated")
@pytest.mark.parametrize("model", ["deep", "cubic"])
def test_lightning_and_pytorch_take_a_runs_checkpoint(command, model):
    command("train", f"model={model}", "replicas=2", *QUICK, "hydra.run.dir=run")
    path, data = "run/checkpoints/last.ckpt", gatelab.GateDataModule()
    module, x = gatelab.GateModule.load_from_checkpoint(path), data.rows.parts["table"].x
    with quiet_lightning():
        trainer = lightning.Trainer(logger=False, enable_progress_bar=False, accelerator="cpu")
        (scores,) = trainer.test(gatelab.load(path, replica=1), data, ckpt_path=path, verbose=False)
        (outputs,) = trainer.predict(gatelab.load(path, replica=1), data, ckpt_path=path)
    assert scores["test/loss"] == pytest.approx(pd.read_csv("run/results.csv")["loss"][0], rel=1e-5)
    exported = torch.export.export(module, (x,)).module()
    for twin in (module, exported):
        torch.testing.assert_close(twin(x), outputs)
