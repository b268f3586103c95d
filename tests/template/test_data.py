from collections import Counter
from itertools import permutations

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import gatelab
from gatelab import GateDataModule
from gatelab.tasks.families import Parity, SparseParity
from population_trainer.core import randomness

TRUTH = {"and": "0001", "or": "0111", "xor": "0110", "nand": "1110", "nor": "1000", "xnor": "1001"}


def rows_of(batch):
    return [tuple(row) for row in batch.x[batch.w[:, 0] > 0].tolist()]


@pytest.mark.parametrize("gate", TRUTH)
def test_a_gate_serves_100_samples_and_is_judged_on_its_table(gate):
    parts = GateDataModule(gate, seed=1).rows.parts
    assert "".join(str(int(y)) for y in parts["table"].y) == TRUTH[gate]
    x, y, _ = parts["train"]
    assert y[:, 0].tolist() == [int(TRUTH[gate][int(2 * a + b)]) for a, b in x]
    assert len(x) == 100
    assert not x.equal(GateDataModule(gate, seed=2).rows.parts["train"].x)


def test_noise_and_signs_change_the_training_inputs_only():
    parts = GateDataModule(samples=5000, noise=0.1, signed=True).rows.parts
    assert parts["table"].x.tolist() == [[-1, -1], [-1, 1], [1, -1], [1, 1]]
    x = parts["train"].x
    assert stats.kstest((x - x.sign()).flatten() / 0.1, "norm").pvalue > 0.001


def test_neighbouring_seeds_give_independent_uniform_numbers():
    draws = torch.vmap(lambda seed: randomness.uniform(randomness.stream(seed, "a"), (2,)))(
        torch.arange(20_000)
    )
    assert stats.kstest(draws.flatten(), "uniform").pvalue > 0.001
    assert abs(stats.pearsonr(draws[:-1, 1], draws[1:, 0]).statistic) < 0.03


def test_every_order_of_four_rows_is_about_equally_likely():
    keys = randomness.stream(torch.arange(24_000), "order")
    orders = Counter(
        map(tuple, torch.vmap(lambda key: randomness.shuffled(key, torch.arange(4), 4))(keys).tolist())
    )
    assert set(orders) == set(permutations(range(4)))
    assert 850 < min(orders.values()) <= max(orders.values()) < 1150


@settings(max_examples=30)
@given(st.integers(2, 6), st.integers(1, 20), st.integers(0, 1000))
def test_an_epoch_serves_each_row_once(bits, batch_size, seed):
    data = GateDataModule(Parity(bits), batch_size=batch_size, seed=seed)
    for _ in range(2):
        served = [row for batch in data.train_dataloader() for row in rows_of(batch)]
        assert sorted(served) == rows_of(data.rows.parts["table"])


def test_each_epoch_has_its_own_order():
    data = GateDataModule(Parity(5), batch_size=8)
    first, second = ([rows_of(batch) for batch in data.train_dataloader()] for _ in range(2))
    assert first != second


@settings(max_examples=20)
@given(st.sampled_from([5, 21, 40]), st.booleans(), st.integers(0, 1000))
def test_no_input_is_on_two_sides_of_a_split(bits, online, seed):
    held = 8 if bits == 5 else 3000
    sampling = {"online": True, "batch_size": 3000} if online else {"samples": 3000}
    data = GateDataModule(SparseParity(bits, 3), val_size=held, test_size=held, seed=seed, **sampling)
    batches = next(iter(data.train_dataloader())), *data.val_dataloader(), *data.test_dataloader()
    train, val, test = (set(rows_of(batch)) for batch in batches)
    assert len(val) == len(test) == held
    assert not (train & val or train & test or val & test)
    assert not test & set(rows_of(data.rows.parts["table"]))
    assert all(batch.y[:, 0].equal(batch.x[:, :3].sum(1) % 2) for batch in batches)


def test_an_unlisted_table_has_fair_bits_and_fresh_online_batches():
    data = GateDataModule(Parity(40), online=True, batch_size=4000)
    first, second = (next(iter(data.train_dataloader())).x for _ in range(2))
    assert not first.equal(second)
    assert (first.mean(0) - 0.5).abs().max() < 0.035
    assert (first.T.corrcoef() - torch.eye(40)).abs().max() < 0.075


def test_data_seed_fixes_the_sample_and_the_split_across_replicas():
    def samples(*overrides):
        shared = (
            "data=parity",
            "data.bits=5",
            "data.samples=9",
            "data.val_size=0.25",
            "replicas=2",
            "trainer.max_steps=0",
        )
        population = gatelab.train(*shared, *overrides).population
        return [[rows_of(part) for part in population.data(k).rows.parts.values()] for k in range(2)]

    fixed, free = samples("data.seed=3"), samples()
    assert fixed[0] == fixed[1]
    assert free[0] != free[1]


def test_dont_cares_count_in_neither_loss_nor_accuracy_and_the_checkpoint_outlives_the_file(
    command, tmp_path
):
    table = tmp_path / "my table (1).pla"
    table.write_text(".i 2\n.o 1\n.type fr\n00 0\n01 1\n10 1\n")  # XOR or OR: 11 is free
    command(
        "train",
        "data=table",
        f"data.path={table}",
        "model=perceptron",
        "figures=false",
        "hydra.run.dir=run",
        "trainer.max_steps=200",
        "logger=none",
    )
    table.unlink()
    assert "solved: loss" in command("eval", "ckpt_path=run")
    population = gatelab.load_population("run")
    outputs = population.module()(torch.tensor([[0.0, 0], [0, 1], [1, 0]]))[:, 0]
    expected = torch.nn.functional.binary_cross_entropy(outputs, torch.tensor([0.0, 1, 1]))
    assert population.scores["loss"].item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_inputs_of_minus_one_are_trained_on_as_written(tmp_path, engine):
    (tmp_path / "not.csv").write_text("in,out\n1,-1\n-1,1\n")
    setup = f"data=table data.path={tmp_path / 'not.csv'} model=perceptron model.bias=false engine={engine}"
    population, results = gatelab.train(*setup.split(), "model.init=zeros", "trainer.max_steps=1")
    # At zero both outputs are 1/2, so the gradient is 1/2, and the rate is 1/2.
    assert population.weights["head.layers.0.weight"].item() == -0.25
    assert results["status"].tolist() == ["solved"]


def test_signed_turns_only_zeros_into_minus_one(tmp_path):
    (tmp_path / "mixed.csv").write_text("-1,0,0\n-1,1,1\n1,0,1\n1,1,0\n")
    setup = f"data=table data.path={tmp_path / 'mixed.csv'} data.online=true data.batch_size=4"
    population = gatelab.train(*setup.split(), "data.signed=true", "trainer.max_steps=5").population
    assert population.engine == "compiled"
    assert population.data().rows.parts["table"].x.tolist() == [[-1, -1], [-1, 1], [1, -1], [1, 1]]


def test_further_outputs_do_not_help_a_perceptron_to_xor(command, tmp_path):
    (tmp_path / "adder.csv").write_text("a,b,carry,sum\n0,0,0,0\n0,1,0,1\n1,0,0,1\n1,1,1,0\n")
    setup = "data=table data.path=adder.csv data.outputs=sum model=perceptron figures=false logger=none"
    assert "'data.inputs=[a,b]'" in command("train", *setup.split(), status=1)
    text = command("train", *setup.split(), "data.inputs=[a,b]", "trainer.max_steps=20")
    assert "Diagnosis (cannot represent)" in text


def test_the_test_part_has_no_say_in_stopping_or_the_verdict():
    overrides = (
        "data=parity",
        "data.bits=3",
        "data.test_size=2",
        "model=wide",
        "optimizer=adam",
        "stop.when_solved=true",
    )
    results = gatelab.train(*overrides, "replicas=20").results
    assert (results["status"] == "solved").all()
    assert (results["steps"] < 5000).all()
    assert results["test_accuracy"].mean() < 0.8
