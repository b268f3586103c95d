"""Randomness in the step: its distributions, and that every engine draws the same."""

import math
from functools import partial

import pytest
import torch
from building import train_in
from fitting import assert_as_stock, fit
from plain_modules import Classifier
from torch import nn
from torch.nn import functional as F

import gatelab
from population_trainer.core.draws import SeededRandomOps, key_of

COUNT = 200_000
#: Each with its mean and its variance.
SAMPLERS = {
    "rand": (lambda: torch.rand(COUNT), 0.5, 1 / 12),
    "rand_like": (lambda: torch.rand_like(torch.empty(COUNT, dtype=torch.float64)), 0.5, 1 / 12),
    "uniform_": (lambda: torch.empty(COUNT).uniform_(-1, 5), 2, 3),
    "randn": (lambda: torch.randn(COUNT), 0, 1),
    "randn_like": (lambda: torch.randn_like(torch.empty(COUNT)), 0, 1),
    "normal_": (lambda: torch.empty(COUNT).normal_(1, 2), 1, 4),
    "normal": (lambda: torch.normal(3.0, torch.full((COUNT,), 2.0)), 3, 4),
    "normal of a size": (lambda: torch.normal(3.0, 2.0, (COUNT,)), 3, 4),
    "bernoulli": (lambda: torch.bernoulli(torch.full((COUNT,), 0.2)), 0.2, 0.16),
    "bernoulli_": (lambda: torch.empty(COUNT).bernoulli_(0.2), 0.2, 0.16),
    "randint": (lambda: torch.randint(2, 8, (COUNT,)), 4.5, 35 / 12),
    "randint_like": (lambda: torch.randint_like(torch.empty(COUNT), 6), 2.5, 35 / 12),
    "random_": (lambda: torch.empty(COUNT).random_(6), 2.5, 35 / 12),
    "exponential_": (lambda: torch.empty(COUNT).exponential_(2), 0.5, 0.25),
    "gamma": (lambda: torch.distributions.Gamma(torch.full((COUNT,), 2.5), 2).sample(), 1.25, 0.625),
    "beta": (lambda: torch.distributions.Beta(torch.full((COUNT,), 0.2), 0.6).sample(), 0.25, 0.12 / 1.152),
    "dropout": (lambda: F.dropout(torch.ones(COUNT), 0.2), 1, 0.25),
    "a GPU's dropout": (lambda: torch.native_dropout(torch.ones(COUNT), 0.2, True)[0], 1, 0.25),
    "randperm": (lambda: torch.randperm(COUNT) / COUNT, 0.5, 1 / 12),
}


def drawn(sampler, seed=0, moment=0, calls=1):
    with SeededRandomOps(key_of(torch.tensor(seed)), torch.tensor(moment)):
        return [sampler() for _ in range(calls)][-1]


@pytest.mark.parametrize("name", SAMPLERS)
def test_an_op_has_its_moments_and_is_independent_across_seeds_steps_calls_and_cells(name):
    sampler, mean, variance = SAMPLERS[name]
    first, real = drawn(sampler), sampler()
    assert (first.dtype, first.shape) == (real.dtype, real.shape)
    assert torch.equal(first, drawn(sampler))
    first = first.double()
    assert first.mean() == pytest.approx(mean, abs=4.5 * math.sqrt(variance / COUNT))
    assert first.var() == pytest.approx(variance, rel=0.03)
    others = drawn(sampler, seed=1), drawn(sampler, moment=1), drawn(sampler, calls=2)
    rows = torch.stack([first, first.roll(1), first.roll(16), *(other.double() for other in others)])
    assert (rows.corrcoef() - torch.eye(len(rows))).abs().max() < 4.5 / math.sqrt(COUNT)


def test_one_cell_is_uniform_over_seeds():
    values = torch.stack([drawn(lambda: torch.rand(2), seed) for seed in range(1500)]).sort(0).values
    assert (values - torch.linspace(0, 1, 1500)[:, None]).abs().max() < 1.95 / math.sqrt(1500)


def test_a_step_that_seeds_its_own_noise_gets_that_noise():
    class Fixed(Classifier):
        def forward(self, x):
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                return self.net(x + torch.randn_like(x))

    assert assert_as_stock(Fixed, "auto", max_epochs=2).engine == "eager"


class Langevin(torch.optim.SGD):
    def step(self, closure):
        loss = super().step(closure)
        with torch.no_grad():
            for parameter in self.param_groups[0]["params"]:
                parameter.add_(torch.randn_like(parameter), alpha=0.01)
        return loss


class Noisy(Classifier):
    """Dropout, mixup, and noise on the labels, the gradients, the weights and in validation."""

    def __init__(self, p=0.3, deviation=0.1):
        super().__init__()
        self.net.insert(2, nn.Dropout(p))
        self.deviation = deviation

    def forward(self, x):
        return self.net(x + self.deviation * torch.randn_like(x))

    def training_step(self, batch, batch_idx):
        x, y = batch
        y = torch.where(torch.rand(len(y)) < 0.2, torch.randint_like(y, 3), y)
        return F.cross_entropy(self(0.9 * x + 0.1 * x[torch.randperm(len(x))]), y)

    def on_before_optimizer_step(self, optimizer):
        for parameter in self.parameters():
            parameter.grad += torch.empty_like(parameter).uniform_(-0.01, 0.01)

    def configure_optimizers(self):
        return Langevin(self.parameters(), 0.1)


def test_every_engine_draws_the_same():
    options = {"max_steps": 8, "precision": "64-true"}
    eager = fit(Noisy, replicas=2, engine="eager", **options)
    for engine in ("compiled", "vmap"):
        fast = fit(Noisy, replicas=2, engine=engine, **options)
        torch.testing.assert_close(fast.weights, eager.weights)
        torch.testing.assert_close(fast.scores, eager.scores, check_dtype=False)


def test_a_network_of_a_grid_over_dropout_and_noise_is_the_single_run():
    grid = fit(Noisy, grid={"p": [0.0, 0.2, 0.4], "deviation": [0.1, 0.2]}, replicas=2, max_steps=8)
    alone = fit(partial(Noisy, 0.4, 0.2), seed=1, max_steps=8)
    assert grid.engine == alone.engine == "compiled"
    torch.testing.assert_close(grid.module(11).state_dict(), alone.module().state_dict(), rtol=0, atol=0)


def test_draws_survive_resuming_and_samples_get_their_own(tmp_path):
    shared = "model.dropout=0.3", "data.samples=20", "trainer.max_steps=9", "logger=none", "figures=false"
    whole = train_in(tmp_path, *shared, "checkpoint_every=4")
    assert whole.engine == "compiled"
    for engine, tolerance in (("compiled", 0), ("eager", 1e-5)):
        rest = train_in(
            tmp_path / engine, f"ckpt_path={tmp_path}/checkpoints/step_4.ckpt", f"engine={engine}"
        )
        torch.testing.assert_close(rest.weights, whole.weights, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("model", "p", "reference"), [("narrow", 0.3, 0.543), ("mlp", 0.3, 0.997)])
def test_solve_rates_with_dropout_match_an_independent_implementation(model, p, reference):
    results = gatelab.train(
        f"model={model}", f"model.dropout={p}", "data.samples=null", "replicas=2000"
    ).results
    error = math.sqrt(reference * (1 - reference) * (1 / 2000 + 1 / 6000))
    assert (results["status"] == "solved").mean() == pytest.approx(reference, abs=3.5 * error)
