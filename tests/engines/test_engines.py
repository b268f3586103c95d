"""The engines against each other, and against a plain PyTorch loop."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import gatelab

FAST = "compiled", "vmap"
MODELS = [
    *(
        f"model=deep model.activation={name}"
        for name in ["sigmoid", "tanh", "relu", "leaky_relu", "elu", "gelu", "identity"]
    ),
    "model=perceptron model.bias=false",
    "model.width=[3,1,2] model.init=kaiming model.output_bias=false",
    "model=quadratic",
    "model=cubic model.shared=true model.pinned=true",
]
OBJECTIVES = "bce", "cross_entropy", "one_hot_bce", "mse", "sigmoid_mse", "hinge", "perceptron_rule"
OPTIMIZERS = [
    "optimizer=sgd",
    "optimizer.momentum=0.9 optimizer.weight_decay=0.01 optimizer.nesterov=true",
    "optimizer.momentum=0.9 +optimizer.dampening=0.5",
    "optimizer=adam",
    "optimizer=adam +optimizer.amsgrad=true optimizer.weight_decay=0.1",
    "optimizer=adamw",
    "optimizer=rmsprop optimizer.momentum=0.5",
]
SCHEDULES = (
    "schedule=constant",
    "schedule=cosine schedule.warmup=2",
    "schedule=step schedule.every=3",
    "schedule=exponential",
)
DATA = [
    "data=xor",
    "data=nand data.samples=null data.signed=true",
    "data.samples=10 data.batch_size=4 data.noise=0.1",
    "data=adder data.val_size=3 data.test_size=2 data.batch_size=5",
    "data=parity data.bits=4 data.online=true data.batch_size=6 data.noise=0.05",
    "data=sparse_parity data.bits=40 data.online=true data.batch_size=4 data.val_size=8",
]
CLIPPING = (
    "seed=7",
    "trainer.gradient_clip_val=0.05",
    "trainer.gradient_clip_val=0.01 trainer.gradient_clip_algorithm=value",
)


def train(*overrides):
    return gatelab.train(*" ".join(overrides).split())


def assert_same(a, b, rows=slice(None), **tolerance):
    tolerance = tolerance or {"rtol": 0, "atol": 0}
    for part in ("weights", "optimizer", "scores", "progress"):
        picked = {name: values[rows] for name, values in getattr(a, part).items()}
        torch.testing.assert_close(picked, getattr(b, part), equal_nan=True, **tolerance)


def assert_engines_agree(*overrides):
    # In float64 rounding is too small to tip a ReLU or an Adam step, so the tolerance can be tight.
    shared = *overrides, "trainer.max_steps=8 trainer.precision=64-true judge_every=2 replicas=2"
    eager = train(*shared, "engine=eager trainer.log_every_n_steps=8").population
    for engine in FAST:
        fast = train(*shared, f"engine={engine} trainer.log_every_n_steps=8").population
        assert_same(fast, eager, rtol=1e-5, atol=1e-7)
        torch.testing.assert_close(fast.history.curves, eager.history.curves, rtol=1e-5, atol=1e-6)


@settings(max_examples=3)
@given(*map(st.sampled_from, (MODELS, OBJECTIVES, OPTIMIZERS, SCHEDULES, DATA, CLIPPING)))
def test_random_configurations_agree_with_eager(model, objective, optimizer, schedule, data, clipping):
    assert_engines_agree(
        model, f"objective={objective}", optimizer, "optimizer.lr=0.02", schedule, data, clipping
    )


@pytest.mark.parametrize("k", range(len(MODELS)))
def test_every_shipped_part_compiles_and_agrees_with_eager(k):
    model, objective, *rest = (
        part[k % len(part)] for part in (MODELS, OBJECTIVES, OPTIMIZERS, SCHEDULES, DATA, CLIPPING)
    )
    assert_engines_agree(model, f"objective={objective}", *rest, "optimizer.lr=0.02")


@pytest.mark.parametrize("name", ["Adagrad", "NAdam", "Adamax", "Adadelta"])
def test_other_optimisers_take_their_first_update_from_empty_state(name):
    extra = "+optimizer.initial_accumulator_value=0.3" if name == "Adagrad" else ""
    dropped = "~optimizer.momentum ~optimizer.nesterov"
    assert_engines_agree(f"optimizer._target_=torch.optim.{name} optimizer.lr=0.05", dropped, extra)


@pytest.mark.parametrize("engine", [*FAST, "eager"])
def test_against_a_plain_pytorch_loop_on_all_100_samples(engine):
    start = train("model=deep trainer.max_steps=0 seed=3").population
    network = nn.Sequential(nn.Linear(2, 10), nn.Sigmoid(), nn.Linear(10, 5), nn.Sigmoid(), nn.Linear(5, 1))
    nn.utils.vector_to_parameters(
        nn.utils.parameters_to_vector(start.module().parameters()), network.parameters()
    )
    x = start.data().rows.parts["train"].x
    y = (x[:, :1] != x[:, 1:]).float()
    optimizer = torch.optim.Adam(network.parameters(), 0.03)
    for _ in range(40):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy(network(x).sigmoid(), y).backward()
        optimizer.step()
    trained = train(f"model=deep optimizer=adam trainer.max_steps=40 seed=3 engine={engine}").population
    assert len(x) == 100
    torch.testing.assert_close(
        list(trained.module().parameters()), list(network.parameters()), rtol=1e-3, atol=1e-4
    )


@pytest.mark.parametrize(
    ("engine", "replicas", "steps"), [("compiled", 37, 300), ("vmap", 300, 60), ("eager", 3, 20)]
)
def test_a_replica_is_the_single_run_whatever_the_threads_and_chunks(engine, replicas, steps):
    shared = "model=deep optimizer=adam optimizer.lr=1 data.batch_size=32"
    shared += f" engine={engine} trainer.max_steps={steps}"
    many = train(shared, f"replicas={replicas} seed=5").population
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        for k in (1, replicas - 1):
            assert_same(
                many, train(shared, f"seed={5 + k} trainer.log_every_n_steps=17").population, slice(k, k + 1)
            )
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("engine", FAST)
def test_a_diverged_network_does_not_disturb_its_neighbours(engine):
    shared = f"experiment=cubic_least_squares trainer.max_steps=100 engine={engine}"
    many, results = train(shared, "replicas=16")
    diverged = results["status"] == "diverged"
    assert 0 < diverged.sum() < 16
    assert results["diverged_step"].notna().equals(diverged)
    k = int(results.index[~diverged & diverged.shift(fill_value=False)][0])
    assert_same(many, train(shared, f"seed={k}").population, slice(k, k + 1))


@pytest.mark.parametrize("engine", [*FAST, "eager"])
def test_each_network_stops_on_its_own(engine):
    shared = f"optimizer=adam optimizer.lr=0.2 model=wide judge_every=3 engine={engine}"
    population, results = train(shared, "replicas=3 stop.when_solved=true trainer.max_steps=400")
    assert (results["status"] == "solved").all()
    assert results["steps"].tolist() == results["first_solved_step"].tolist()
    assert results["steps"].nunique() > 1
    alone = train(shared, f"seed=1 trainer.max_steps={results['steps'][1]}").population
    torch.testing.assert_close(alone.module().state_dict(), population.module(1).state_dict(), rtol=0, atol=0)
    results = train(shared, "replicas=2 stop.loss=0.1 trainer.max_steps=400").results
    assert results["loss"].between(0.02, 0.1).all()


def test_first_solved_step_is_exact_at_a_resolution_of_one():
    step = train("model=quadratic judge_every=1 trainer.max_steps=200").results["first_solved_step"][0]
    verdicts = [
        train(f"model=quadratic trainer.max_steps={n}").results["status"][0] for n in (step - 1, step)
    ]
    assert verdicts == ["unsolved", "solved"]


@pytest.mark.parametrize("model", ["mlp", "wide", "deep", "deeper", "quadratic", "cubic"])
def test_the_presets_solve_xor_with_the_default_optimiser(model):
    results = train(f"model={model} replicas=500").results
    assert (results["engine"] == "compiled").all()
    assert (results["status"] == "solved").mean() >= 0.95


def test_auto_sends_large_layers_to_vmap_whatever_the_replicas():
    for replicas in (1, 3):
        results = train(
            f"data=parity data.bits=8 model.width=[400,400] trainer.max_steps=2 replicas={replicas}"
        ).results
        assert set(results["engine"]) == {"vmap"}
