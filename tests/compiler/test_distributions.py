"""`torch.distributions` and sampling from categories: their laws, their checks, and each engine's draws."""

import itertools
import math

import pytest
import torch
from fitting import assert_as_stock, fit
from plain_modules import Classifier
from test_draws import drawn
from torch import distributions as D
from torch.nn import functional as F
from torchmetrics import MeanMetric

from population_trainer.capture import graphs, row_proof
from population_trainer.capture.rewrites import Rewritten
from population_trainer.core.errors import InputError

CHANCES, COUNT = torch.tensor([0.1, 0.0, 0.6, 0.3, 0.0]), 50_000


def families(z):
    return [
        D.Independent(D.Normal(z, F.softplus(z)), 1),
        D.Bernoulli(logits=z),
        D.Categorical(logits=z),
        D.Categorical(z.sigmoid()),
        D.Uniform(z.tanh() - 2 - z.abs(), z.tanh() + 2 + z.abs()),
    ]


class Densities(Classifier):
    def training_step(self, batch, batch_idx):
        z, y = self(batch[0]), batch[1]
        hot = F.one_hot(y, 3).to(z.dtype)
        return 0.1 * sum(
            D.kl_divergence(p, q).mean() - p.log_prob(value).mean() - 0.1 * p.entropy().mean()
            for p, q, value in zip(families(z), families(z * 2), [hot, hot, y, y, hot], strict=True)
        )


class Samples(Classifier):
    def __init__(self):
        super().__init__()
        self.prior = D.Normal(0.0, 1.0)

    def training_step(self, batch, batch_idx):
        z, y = self(batch[0]) + self.prior.sample((3,)), batch[1]
        loss = F.cross_entropy(F.gumbel_softmax(z, 0.5, hard=True), y)
        loss += z.gather(1, torch.multinomial(z.softmax(1), 2)).diff().mean()
        for p in families(z):
            loss += 0.1 * p.log_prob(p.sample((2,))).mean()
            loss += 0.1 * p.rsample().square().mean() if p.has_rsample else 0
        return loss


def test_densities_entropies_and_divergences_train_as_on_a_stock_trainer():
    assert_as_stock(Densities, max_epochs=2)


def test_every_engine_draws_the_same_and_a_replica_is_the_single_run():
    options = {"max_steps": 2, "precision": "64-true"}
    found = {e: fit(Samples, replicas=2, engine=e, **options) for e in ("eager", "vmap", "compiled")}
    for engine in ("vmap", "compiled"):
        torch.testing.assert_close(found[engine].weights, found["eager"].weights)
    alone = fit(Samples, seed=1, engine="compiled", **options).module().state_dict()
    torch.testing.assert_close(found["compiled"].module(1).state_dict(), alone, rtol=0, atol=0)


@pytest.mark.parametrize("replacement", [True, False])
def test_pairs_of_categories_come_as_often_as_they_should(replacement):
    pairs = drawn(lambda: torch.multinomial(7 * CHANCES.expand(COUNT, -1), 2, replacement))
    for first, second in itertools.product(range(len(CHANCES)), repeat=2):
        chance = CHANCES[first] * CHANCES[second]
        chance = float(chance if replacement else (first != second) * chance / (1 - CHANCES[first]))
        share = (pairs == torch.tensor([first, second])).all(1).double().mean()
        assert abs(share - chance) <= 4.5 * math.sqrt(chance * (1 - chance) / COUNT)


#: Each is given a tensor of -1 at one step, and of 1 at the others.
MISUSES = {
    "Expected parameter scale": lambda sign: D.Normal(0, sign),
    "to be within the support": lambda sign: D.Bernoulli(0.5).log_prob(sign),
    "invalid multinomial distribution|probability tensor": lambda sign: torch.multinomial(sign, 1),
    "p_in >= 0": torch.bernoulli,
    "std >= 0": lambda sign: torch.normal(0, sign),
}


def misusing(use):
    class Misusing(Classifier):
        """The result is unused, and Lightning replays neither that step nor that network."""

        def __init__(self):
            super().__init__()
            self.register_buffer("fault_at", torch.tensor(7 if torch.initial_seed() == 1 else -1))

        def training_step(self, batch, batch_idx):
            use(1.0 - 2 * (self.fault_at == self.global_step).expand(2))
            return F.cross_entropy(self(batch[0]), batch[1])

    return Misusing


@pytest.mark.parametrize("message", MISUSES)
def test_a_failed_check_ends_with_pytorchs_own_error(message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        fit(misusing(MISUSES[message]), replicas=2, max_steps=40)


@pytest.mark.parametrize("engine", ["compiled", "vmap"])
def test_a_fast_engine_stops_only_where_the_check_fails(engine):
    module = misusing(MISUSES["Expected parameter scale"])
    assert fit(module, replicas=2, max_steps=7, engine=engine).engine == engine
    with pytest.raises(InputError, match="argument of a distribution is out of range"):
        fit(module, replicas=2, max_steps=40, engine=engine)


def test_a_check_in_validation_is_not_taken_for_what_the_sanity_check_leaves_in_a_metric():
    class Surprised(Classifier):
        def __init__(self):
            super().__init__()
            self.surprise = MeanMetric()

        def on_train_start(self):
            self.surprise.reset()

        def validation_step(self, batch, batch_idx):
            self.surprise.update(-D.Categorical(logits=self(batch[0])).log_prob(batch[1]))

        def on_validation_epoch_end(self):
            self.log("surprise", self.surprise.compute())

    assert fit(Surprised, max_epochs=2).engine == "compiled"


def test_a_check_does_not_keep_rows_from_being_merged():
    def recorded(rows):
        x, w = torch.ones(rows, 2), torch.ones(rows, 2)
        with Rewritten():
            return graphs.record(lambda: {"loss": (w * D.Normal(x, 1).log_prob(x)).sum()}, {"x": x, "w": w})

    assert row_proof.merging_is_exact(recorded(7), recorded(3), "w", 7, 3)
