"""Circuits and the table of units, against one network at a time, worked out by hand."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
import torch
from building import untrained
from torch import nn

import gatelab
from gatelab.analysis import learned_circuits
from gatelab.analysis.boolean import Functions
from gatelab.analysis.learned_circuits import circuit_lines
from population_trainer.core.errors import InputError

GATES = {
    "AND": all,
    "OR": any,
    "XOR": lambda bits: sum(bits) % 2 == 1,
    "NAND": lambda bits: not all(bits),
    "NOR": lambda bits: not any(bits),
    "XNOR": lambda bits: sum(bits) % 2 == 0,
    "MAJORITY": lambda bits: 2 * sum(bits) > len(bits),
    **{f"AT_LEAST_{k}": lambda bits, k=k: sum(bits) >= k for k in (2, 3, 4)},
    "TRUE": lambda _: True,
    "FALSE": lambda _: False,
}


def rows_of(names):
    return list(itertools.product([False, True], repeat=len(names)))


def table_of(text, names):
    """Reads a printed formula. A gate with no operands is one of all the inputs."""
    code = re.sub(rf"\b({'|'.join(GATES)})\b(?!\()", rf"\1({', '.join(names)})", text).replace("NOT ", "not ")
    gates = {name: lambda *bits, gate=gate: gate(bits) for name, gate in GATES.items()}
    return tuple(eval(code, gates | dict(zip(names, row, strict=True))) for row in rows_of(names))


def reading_of(values):
    low, high = min(values), max(values)
    if high - low < 0.05:
        return "constant"
    if any(low + (high - low) / 4 < value < high - (high - low) / 4 for value in values):
        return "not binary"
    return tuple(value > (low + high) / 2 for value in values)


def by_hand(population, replica):
    """Each layer's readings and each output's table."""
    head, data = population.module(replica).head, population.data(replica)
    x = torch.tensor(rows_of(data.task.input_names)).float()
    x, layers = 2 * x - 1 if data.sampler.signed else x, []
    for layer, activation in zip(head.layers, head.activations, strict=False):
        x = activation(layer(x))
        layers.append([reading_of(unit) for unit in x.T.tolist()])
    return layers, [tuple(output) for output in (head.layers[-1](x) > 0).T.tolist()]


def unsigned(reading):
    return reading if isinstance(reading, str) else str([bit != reading[0] for bit in reading])


@pytest.mark.parametrize("inputs", [1, 2, 3, 4, 5])
def test_the_name_of_a_function_computes_it(inputs):
    names, count = list("abcde")[:inputs], 2**2**inputs
    functions = Functions(names)
    symmetric = [
        sum(by_count[sum(row)] << k for k, row in enumerate(rows_of(names)))
        for by_count in itertools.product([0, 1], repeat=inputs + 1)
    ]
    some = range(count) if inputs < 4 else np.random.default_rng(0).integers(count, size=20).tolist()
    for function in (*some, *symmetric):
        assert table_of(functions.name_of(function), names) == tuple(
            function >> k & 1 for k in range(2**inputs)
        )


@pytest.mark.parametrize(
    "setup",
    [
        "model=narrow data.samples=null optimizer.lr=3 trainer.max_steps=1500",
        "data=parity data.signed=true model.width=[3,2] model.activation=tanh optimizer=adam "
        "trainer.max_steps=500",
        "data=adder data.bits=1 model.init_scale=30 model.width=5 trainer.max_steps=0 engine=vmap",
    ],
)
def test_circuits_and_units_agree_with_each_network_on_its_own(setup):
    population = gatelab.train(*setup.split(), "replicas=40").population
    names, units = population.data().task.input_names, gatelab.units(population)
    circuits = gatelab.circuits(population)["circuit"]
    for replica, circuit in enumerate(circuits):
        layers, outputs = by_hand(population, replica)
        said = units[units["replica"] == replica]["function"].fillna("not binary")
        assert [s if s in ("constant", "not binary") else table_of(s, names) for s in said] == [
            *itertools.chain(*layers)
        ]
        for equation, output in zip(circuit.split("; "), outputs, strict=True) if pd.notna(circuit) else ():
            sides = equation.removesuffix(" is one unit").split(" = ")
            assert {table_of(side, names) for side in sides} == {output}
            assert len(sides) == 2 or unsigned(output) in map(unsigned, layers[-1])
    assert circuits.notna().any() == (len(layers) == 1)


@pytest.mark.parametrize("objective", ["bce", "cross_entropy", "mse"])
def test_a_network_still_answers_alike_without_the_units_that_its_circuit_leaves_out(objective):
    setup = f"objective={objective} model.init_scale=30 model.width=4 replicas=150"
    population = untrained(*setup.split())
    x, circuits = torch.tensor(rows_of("ab")).float(), gatelab.circuits(population)["circuit"].dropna()
    assert len(circuits) > 20
    for replica, circuit in circuits.items():
        module = population.module(replica).requires_grad_(False)
        hidden = module.head.layers[0](x).sigmoid()
        formula = circuit.removesuffix(" is one unit").split(" = ")[-1]
        gate = r"\w+\((?:NOT )?a, (?:NOT )?b\)"
        operands = re.findall(rf"{gate}|\b[A-Z]+\b(?![( ])", formula) + re.findall(r"\b[ab]\b", formula)
        named = {unsigned(table_of(text, "ab")) for text in operands}
        is_idle = torch.tensor([unsigned(reading_of(unit)) not in named for unit in hidden.T.tolist()])
        for frozen in (hidden.amin(0), hidden.amax(0)):
            z = module.head.layers[1](hidden.where(~is_idle, frozen))
            assert module.objective.decide(z).equal(module.objective.decide(module.head(x)))


@pytest.mark.parametrize(
    ("outgoing", "bias", "expected"),
    [
        ([20, 20, 0, 0], -30, ["Circuit: XOR = AND(OR, NAND)"]),
        ([0, 0, 20, 20], -10, ["Circuit: XOR = OR(AND(a, NOT b), AND(NOT a, b))"]),
        ([20, 20, 1, -1], -30, ["Circuit: XOR = AND(OR, NAND)"]),
        ([10, 10, 10, 10], -25, []),  # it takes all four
    ],
)
def test_a_circuit_names_the_units_that_the_output_reads(outgoing, bias, expected):
    weights = [[[20, 20], [-20, -20], [20, -20], [-20, 20]], [-10, 30, -10, -10], [outgoing], [bias]]
    assert circuit_lines(untrained(f"weights={weights}"), np.array([True])) == expected


@pytest.mark.parametrize("model", ["deep", "wide"])
def test_large_networks_get_no_lines(model):
    population, results = gatelab.train(f"model={model}", "replicas=30")
    assert (results["status"] == "solved").all()
    assert circuit_lines(population, np.ones(30, bool)) == []


def test_xor_has_two_circuits_of_two_units(monkeypatch):
    population, results = gatelab.train("model=narrow", "data.samples=null", "optimizer.lr=3", "replicas=200")
    solved = (results["status"] == "solved").to_numpy()
    counts = gatelab.circuits(population)["circuit"][solved].value_counts()
    assert set(counts.index) == {"XOR = AND(OR, NAND)", "XOR = OR(AND(a, NOT b), AND(NOT a, b))"}
    heading, *lines = circuit_lines(population, solved)
    assert heading == f"Circuits among the {solved.sum()} solved:"
    assert lines == [f"  {count} are {circuit}" for circuit, count in counts.items()]
    monkeypatch.setattr(learned_circuits, "MOST_COUNTED", 10)
    assert circuit_lines(population, solved)[0].endswith("among the first 10 solved:")


def test_train_and_eval_print_a_circuit(command):
    setup = "model=narrow", "weights=[[[20,20],[-20,-20]],[-10,30],[[20,20]],[-30]]", "trainer.max_steps=0"
    trained = command("train", *setup, "engine=vmap", "figures=false", "logger=none", "hydra.run.dir=run")
    for text in (trained, command("eval", "ckpt_path=run")):
        assert "Hidden units: [OR, NAND]\nCircuit: XOR = AND(OR, NAND)\n" in text


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_the_measurements_of_units(activation):
    population = untrained(
        "model.width=[3,2]", f"model.activation={activation}", "model.init_scale=6", "replicas=9", "seed=5"
    )
    expected = []
    for replica in range(9):
        head, x = population.module(replica).head.requires_grad_(False), torch.tensor(rows_of("ab")).float()
        for depth, (layer, following) in enumerate(itertools.pairwise(head.layers), 1):
            x = head.activations[depth - 1](z := layer(x))
            for unit in range(x.shape[1]):
                norms = (
                    layer.weight[unit].square().sum() ** 0.5,
                    following.weight[:, unit].square().sum() ** 0.5,
                )
                is_dead = activation == "relu" and not x[:, unit].any()
                is_flat = activation == "tanh" and (z[:, unit].abs() >= 2.2).all()
                values = x[:, unit].numpy()
                expected.append(
                    [replica, replica + 5, depth, unit, *norms, values.mean(), values.std(), is_dead, is_flat]
                )
    units = gatelab.units(population)
    assert units["dead" if activation == "relu" else "saturated"].any()
    found = units.drop(columns="function").to_numpy(float)
    np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-4, atol=1e-5)


class WithOwnGain(nn.Module):
    """Its activation is no module, and each seed has a number of its own that is no tensor."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.first, self.last, self.gain = nn.Linear(inputs, 3), nn.Linear(3, outputs), torch.randn(()).item()

    def hidden(self, x):
        return torch.relu(self.gain * self.first(x))

    def forward(self, x):
        return self.last(self.hidden(x))


def test_a_users_head_is_measured_with_each_networks_own_state():
    setup = f"~model ++model._target_={__name__}.WithOwnGain replicas=3 trainer.max_steps=1 engine=eager"
    population = gatelab.train(*setup.split()).population
    x = torch.tensor(rows_of("ab")).float()
    hidden = torch.cat([population.module(k).head.hidden(x).detach() for k in range(3)], 1)
    units = gatelab.units(population)
    np.testing.assert_allclose(units["mean"], hidden.mean(0), atol=1e-6)
    assert units["dead"].tolist() == (hidden == 0).all(0).tolist()


@pytest.mark.parametrize(
    "setup", ["model=perceptron", "data=parity data.bits=6", "data=curve objective=regression"]
)
def test_there_is_no_circuit_without_hidden_units_and_a_few_bits(setup):
    population = untrained(*setup.split())
    assert circuit_lines(population, np.array([True])) == []
    with pytest.raises(InputError, match="a circuit needs"):
        gatelab.circuits(population)
    if "perceptron" not in setup:
        assert gatelab.units(population)["function"].isna().all()
