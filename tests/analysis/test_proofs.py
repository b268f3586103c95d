"""`cannot represent` follows from what the code computes, whichever class it is in."""

import itertools
import random

import building
import pytest
import torch
from torch import nn
from torch.nn import functional

from gatelab import GateModule, objectives
from gatelab.analysis.description import rescored
from gatelab.analysis.diagnosis import diagnose, explain
from gatelab.analysis.diagnosis.capacity import capacity_of
from gatelab.analysis.network import Network
from gatelab.heads import MLP, Polynomial
from population_trainer.core.tensors import weights_of


class Free(nn.Module):
    """Each test gives it a `forward`."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.a, self.b, self.wide = (
            nn.Linear(inputs, outputs),
            nn.Linear(inputs, outputs),
            nn.Linear(3, outputs),
        )
        self.w, self.by_row = nn.Parameter(torch.randn(inputs)), nn.Parameter(torch.randn(4))
        self.gate, self.calls = nn.Parameter(torch.zeros(())), 0


FREE = f"~model ++model._target_={__name__}.Free"


def untrained(setup):
    return building.untrained("data.samples=null", *setup.split())


def is_proved(population):
    return diagnose(rescored(population, 0))[0] == "cannot represent"


@pytest.fixture(scope="module")
def free():
    return untrained(FREE)


def written_through_a_view(self, x):
    wide = functional.pad(x, (0, 1))
    wide[:, 2] += x[:, 0] * x[:, 1]
    return self.wide(wide)


def bent_later(self, x):
    self.calls += self.training
    return self.a(x) * self.b(x) if self.calls > 100 else self.a(x)


STRAIGHT = {
    "a layer": lambda self, x: self.a(x),
    "a sum of layers": lambda self, x: (self.a(x) - 2 * self.b(1 - x)) / self.gate.exp(),
    "by hand": lambda self, x: (x * self.w).sum(-1, keepdim=True) + self.gate,
    "by columns": lambda self, x: (x[:, 0] * self.w[0] + x[:, 1] * self.w[1] + self.gate)[:, None],
    "a vector": lambda self, x: (x @ self.w).unsqueeze(1),
    "transposed": lambda self, x: (self.a.weight @ x.T).T + self.a.bias,
    "einsum": lambda self, x: torch.einsum("ri,oi->ro", x, self.a.weight),
    "a column of ones": lambda self, x: self.wide(torch.cat([x, torch.ones_like(x[:, :1])], 1)),
    "one unit, in place": lambda self, x: self.a(x).relu_() * self.gate - 1,
}
#: Some weights of each of these compute XOR, or the proof cannot tell.
NOT_STRAIGHT = {
    "a product": lambda self, x: self.a(x) * self.b(x),
    "a product that starts at zero": lambda self, x: self.a(x) + self.gate * x[:, :1] * x[:, 1:],
    "a square": lambda self, x: self.a(x) ** 2 - 1,
    "a new feature": lambda self, x: self.wide(torch.cat([x, x.prod(1, keepdim=True)], 1)),
    "a unit and its input": lambda self, x: self.a(x).relu() + self.b(x),
    "two units of one sum": lambda self, x: (z := self.a(x)).tanh() - (z - 1).tanh() + self.gate,
    "the square of a unit": lambda self, x: self.a(x).tanh() ** 2 - self.gate,
    "a unit that falls and rises": lambda self, x: functional.leaky_relu(self.a(x), -1.0) - self.gate,
    "a sine": lambda self, x: self.a(x).sin(),
    "a quotient": lambda self, x: self.a(x) / self.b(x),
    "rounding": lambda self, x: self.a(x) - self.b(x).long().float(),
    "a weight for each row": lambda self, x: self.a(x) + self.by_row[: len(x), None],
    "a stacked weight for each row": lambda self, x: self.a(torch.stack([x[:, 0], self.by_row[: len(x)]], 1)),
    "other rows": lambda self, x: self.a(x) + self.b(torch.cat([x[1:], x[:1]])),
    "rows cut up anew": lambda self, x: self.a(x.T.reshape(-1, 2)),
    "a branch on a value": lambda self, x: self.a(x) * self.b(x) if self.gate > 1 else self.a(x),
    "a branch on a list": lambda self, x: self.a(x) * self.b(x) if self.gate.tolist() > 1 else self.a(x),
    "a branch on a shape": lambda self, x: self.a(x) * self.b(x) if len(x) == 4 else self.a(x),
    "a write through a view": written_through_a_view,
    "a counter": bent_later,
}


@pytest.mark.parametrize("name", STRAIGHT | NOT_STRAIGHT)
def test_a_head_is_judged_by_what_it_computes(name, free, monkeypatch):
    monkeypatch.setattr(Free, "forward", (STRAIGHT | NOT_STRAIGHT)[name])
    network = rescored(free, 0)
    network.scores["solved"].fill_(False)
    assert (diagnose(network)[0] == "cannot represent") == (name in STRAIGHT)


def lenient_judge(self, batch, judge=GateModule.judge):
    scores = judge(self, batch)
    return scores | {"solved": scores["accuracy"] > 0.7}


def judge_with_a_feature(self, batch, judge=GateModule.judge):
    return judge(self, batch._replace(x=batch.x - batch.x.prod(1, keepdim=True)))


def judge_without_a_row(self, batch, judge=GateModule.judge):
    return judge(self, batch._replace(w=batch.w * (batch.x.sum(1, keepdim=True) < 2)))


@pytest.mark.parametrize(
    ("setup", "owner", "name", "edit"),
    [
        ("model=perceptron", MLP, "forward", lambda self, x: self.layers[0](x).sin()),
        (
            "model=perceptron data=nand model.bias=false",
            MLP,
            "forward",
            lambda self, x: self.layers[0](x) + 1,
        ),
        ("model=quadratic data=parity", Polynomial, "forward", lambda self, x: self.factors(x)[..., 0].cos()),
        ("model=perceptron", objectives.Objective, "decide", lambda self, z: (z.abs() > 1).to(z.dtype)),
        ("model=perceptron", objectives.Objective, "is_right", lambda self, z, y: (z - y).abs() <= 0.6),
        (
            "model=perceptron data=and model.bias=false",
            objectives.Objective,
            "decide",
            lambda self, z: 1.0 * (z > 1),
        ),
        ("model=perceptron", GateModule, "judge", lenient_judge),
        ("model=perceptron", GateModule, "judge", judge_with_a_feature),
        ("model=perceptron", GateModule, "judge", judge_without_a_row),
    ],
)
def test_an_edit_that_makes_the_table_possible_ends_the_proof(setup, owner, name, edit, monkeypatch):
    population = untrained(f"{setup} model.init=zeros")
    assert is_proved(population)
    monkeypatch.setattr(owner, name, edit)
    network = rescored(population, 0)
    network.scores["solved"].fill_(False)
    assert diagnose(network)[0] != "cannot represent"


def test_the_explanation_gives_the_degree_that_was_found(monkeypatch):
    monkeypatch.setattr(MLP, "forward", lambda self, x: self.layers[0](x) ** 2 - 1)
    network = rescored(untrained("model=perceptron data=parity"), 0)
    assert "no polynomial of degree 2" in explain(Network(network, 0), diagnose(network)[0])[0]


class SometimesBent(nn.Linear):
    def __init__(self, inputs, outputs, seed):
        super().__init__(inputs, outputs)
        self.is_bent = seed == 30

    def forward(self, x):
        return super().forward(x).sin() if self.is_bent else super().forward(x)


@pytest.mark.parametrize(("replicas", "is_limited"), [(30, True), (31, False)])
def test_one_seed_does_not_speak_for_another_that_is_built_otherwise(replicas, is_limited):
    population = untrained(f"~model ++model._target_={__name__}.SometimesBent replicas={replicas}")
    assert bool(capacity_of(population, 0, population.data().rows.parts["table"])) == is_limited


def random_forward(chance):
    def term(depth):
        if not depth:
            return chance.choice(
                ["self.a(x)", "self.b(x)", "x[:, :1]", "x.mean(1, keepdim=True)", "x[:, 2:3]"]
            )
        shape = chance.choice(["({} + {})", "({} * {})", "({} - self.gate * {})", "{}.tanh()", "({} ** 2)"])
        return shape.format(term(chance.randrange(depth)), term(chance.randrange(depth)))

    return eval(f"lambda self, x: {term(3)}")


def test_what_is_proved_of_random_heads_holds_for_random_weights(monkeypatch):
    """Along a line, a polynomial's differences of a higher order vanish, and a chain only rises or falls."""
    population, chance = untrained(f"{FREE} data=parity trainer.precision=64-true"), random.Random(0)
    table, kinds = population.data().rows.parts["table"], set()
    generator, head = torch.Generator().manual_seed(0), population.module().head
    for _ in range(60):
        monkeypatch.setattr(Free, "forward", random_forward(chance))
        if not (capacity := capacity_of(population, 0, table)):
            continue
        kinds.add((capacity.degree, capacity.is_chain))
        for weight in weights_of(head).values():
            weight.detach().normal_(generator=generator)
        start, direction = torch.randn(2, 3, generator=generator, dtype=torch.float64)
        z = head(start + torch.linspace(-2, 2, 30, dtype=torch.float64)[:, None] * direction)[:, 0]
        if capacity.is_chain:
            assert (z.diff() > -1e-12).all() or (z.diff() < 1e-12).all()
        elif capacity.degree:
            assert z.diff(n=capacity.degree + 1).abs().max() <= 1e-9 * z.abs().max()
        assert not capacity.is_zero_at_origin or head(table.x[:1]).item() == 0
    assert kinds >= {(1, True), (None, False), *itertools.product([1, 2, 3], [False])}
