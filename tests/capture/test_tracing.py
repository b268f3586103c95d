"""A user's own code either runs fast with eager's result, or makes `auto` step down and say why."""

import logging

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import gatelab
from population_trainer.core.errors import InputError

SHORT = "trainer.max_steps=12", "replicas=2", "trainer.log_every_n_steps=6", "optimizer.momentum=0.5"


def head(name):
    return "~model", f"+model._target_=custom_parts.{name}"


def module(name):
    return (f"module._target_=custom_parts.{name}",)


def assert_matches_eager(overrides, engine):
    auto = gatelab.train(*overrides, *SHORT).population
    assert auto.engine == engine
    eager = gatelab.train(*overrides, *SHORT, "engine=eager").population
    torch.testing.assert_close(auto.weights, eager.weights, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(auto.scores, eager.scores, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "overrides",
    [
        *map(head, ["Residual", "Normalised", "StraightThrough", "Reinitialised", "Dropping"]),
        *map(module, ["LateSwitch", "ByEpoch", "ByBatch", "Hooked", "OneCycle"]),
        ("+trainer.accumulate_grad_batches=2", "data.batch_size=30"),
        *map(module, ["Penalised", "Unweighted", "Clamping", "TwoRates", "EpochLogging"]),
        *map(module, ["Counting", "TensorCounting", "ShrinkingValidation", "CalibratingValidation"]),
        ("optimizer._target_=custom_parts.LateStart",),
        ("+callbacks.shrink._target_=custom_parts.Shrinker",),
        ("objective._target_=custom_parts.Focal",),
        (*head("Normalised"), "gradients=finite_difference"),
    ],
    ids=lambda overrides: overrides[-1],
)
def test_ordinary_ops_run_compiled(overrides):
    assert_matches_eager(overrides, "compiled")


def test_batch_norm_also_runs_under_vmap():
    assert_matches_eager((*head("Normalised"), "engine=vmap"), "vmap")


def test_an_op_that_the_compiler_lacks_goes_to_vmap(caplog):
    caplog.set_level(logging.INFO, "population_trainer")
    assert_matches_eager(head("RunningMaximum"), "vmap")
    assert "vmap (the compiler has no aten.cummax" in caplog.text


TRAPS = {
    module("ShrinkingItsBatch"): "writes to its batch",
    module("PythonRandom"): "Python's generator",
    module("NumpyRandom"): "NumPy's generator",
    module("Listing"): "tolist",
    module("ThroughNumpy"): "numpy",
    module("Reassigning"): ".data",
    module("Plateau"): "train/loss is monitored",
    module("StoppingValidation"): "in validation, the step turns a tensor into a Python value",
    head("RandomActivation"): "self.head.activation depends on the seed",
    head("Branching"): "Python value",
    head("HiddenRandomFeatures"): "self.head.shift depends on the seed",
}


@pytest.mark.parametrize("overrides", TRAPS, ids=lambda overrides: overrides[-1])
def test_what_a_trace_would_freeze_steps_down_to_eager(overrides, caplog):
    assert_matches_eager(overrides, "eager")
    assert TRAPS[overrides] in caplog.text
    assert "expect about" in caplog.text


@pytest.mark.parametrize("engine", ["compiled", "vmap"])
def test_an_engine_asked_for_by_name_refuses_with_the_reason(engine):
    with pytest.raises(InputError, match=rf"engine={engine}: custom_parts.py, line \d+: .*tolist"):
        gatelab.train(*module("Listing"), f"engine={engine}")


def test_state_that_no_guard_sees_is_caught_by_the_real_steps(caplog, monkeypatch):
    monkeypatch.setenv("CALLS", "")
    assert gatelab.train(*module("CountingInTheEnvironment"), *SHORT).population.engine == "eager"
    assert "differs from the traced one" in caplog.text


@pytest.mark.filterwarnings("ignore:.*does not have many workers")
def test_an_edited_loader_gets_all_the_samples(monkeypatch):
    sizes = []

    def loader(data):
        sizes.append(len(data.rows.parts["train"].x))
        return DataLoader(TensorDataset(*data.rows.parts["train"]), batch_size=10)

    monkeypatch.setattr(gatelab.GateDataModule, "train_dataloader", loader)
    assert gatelab.train("trainer.max_steps=3").population.engine == "eager"
    assert sizes[-1] == 100


@pytest.mark.parametrize("name", ["RAdam", "LBFGS"])
def test_optimisers_that_branch_run_in_eager(name):
    optimizer = "~optimizer", f"+optimizer._target_=torch.optim.{name}", "+optimizer.lr=0.1"
    assert gatelab.train(*optimizer, "trainer.max_steps=4").population.engine == "eager"


@pytest.mark.parametrize("name", ["Residual", "Reinitialised"])
def test_a_head_that_initialises_itself_is_built_for_each_seed(name):
    many = gatelab.train(*head(name), "replicas=3", "trainer.max_steps=0").population
    alone = gatelab.train(*head(name), "seed=2", "trainer.max_steps=0").population
    torch.testing.assert_close(many.module(2).state_dict(), alone.module().state_dict(), rtol=0, atol=0)
    assert not all(torch.equal(values[1], values[2]) for values in many.weights.values())
