"""Muon, and the bfloat16 that it computes in."""

import pytest
import torch
from fitting import VAL, fit, stock
from lightning import Trainer
from plain_modules import Classifier, clouds
from test_compiler import EDGES, check, compiled
from torch import nn
from torch.optim._muon import _zeropower_via_newtonschulz
from torch.utils.data import DataLoader

from population_trainer.core.errors import InputError, Unsupported


class WithMuon(Classifier):
    def __init__(self, lr=0.02, momentum=0.95):
        super().__init__(lr, momentum)
        self.net = nn.Sequential(nn.Linear(4, 5, bias=False), nn.Tanh(), nn.Linear(5, 3, bias=False))

    def configure_optimizers(self):
        return torch.optim.Muon(self.parameters(), self.hparams.lr, momentum=self.hparams.momentum)


def test_rounding_to_bfloat16_is_pytorchs():
    ties = 1 + torch.arange(512) / 512
    x = torch.cat([ties, ties.nextafter(ties + 1), torch.tensor([*EDGES, torch.finfo().max])])
    check(lambda x: x.bfloat16().float(), torch.stack([x, -x]), rtol=0, atol=0)


@pytest.mark.parametrize("use", [lambda x: x + 0.1, lambda x: x > 0.1, lambda x: x.sum()])
def test_other_arithmetic_in_bfloat16_is_refused(use):
    with pytest.raises(Unsupported, match=r"the compiler has no .*bfloat16"):
        compiled(lambda x: use(x.bfloat16()).float(), torch.ones(1, 3))


def test_nearly_every_orthogonalised_matrix_has_pytorchs_bits():
    """A sum in another order can round the other way, and the iteration magnifies that."""

    def orthogonalised(x):
        return _zeropower_via_newtonschulz(x, (3.4445, -4.775, 2.0315), 5, 1e-7).float()

    x = torch.randn(200, 6, 4, generator=torch.Generator().manual_seed(0))
    gaps = (compiled(orthogonalised, x)[0] - torch.stack(list(map(orthogonalised, x)))).abs().amax((1, 2))
    assert (gaps == 0).double().mean() > 0.95
    assert gaps.max() < 0.1


def test_muon_trains_as_on_a_stock_trainer_and_a_replica_is_the_single_run():
    population = fit(WithMuon, replicas=3, max_steps=6, engine="compiled")
    expected, _ = stock(WithMuon, 2, DataLoader(clouds(22), 8), VAL, max_steps=6)
    # One rounding that goes the other way moves a weight by a few hundredths of the rate.
    torch.testing.assert_close(population.module(2).state_dict(), expected.state_dict(), rtol=0, atol=2e-3)
    alone = fit(WithMuon, seed=2, max_steps=6, engine="compiled")
    torch.testing.assert_close(population.module(2).state_dict(), alone.module().state_dict(), rtol=0, atol=0)


def replayed_with(factor):
    class Differing(WithMuon):
        def __init__(self):
            super().__init__()
            self.net[0], self.net[2] = nn.Linear(4, 40, bias=False), nn.Linear(40, 20, bias=False)

        def forward(self, x):
            return self.net(x) * (factor if type(self.trainer) is Trainer else 1.0)

    return Differing


def test_a_replay_may_differ_from_the_trace_by_rounding_but_not_by_its_gradient():
    options = {"engine": "compiled", "max_steps": 10, "log_every_n_steps": 1}
    assert fit(replayed_with(1 + 1e-5), **options).engine == "compiled"
    with pytest.raises(InputError, match="differs from the traced one"):
        fit(replayed_with(1.01), **options)
