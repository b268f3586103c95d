"""Every network starts as `seed_everything(s); make_module()` would, however its weights were found."""

import copy
import os
import random

import numpy as np
import pytest
import torch
from lightning import LightningModule, seed_everything
from torch import initial_seed, nn
from torchmetrics import MeanMetric

from gatelab.data import GateDataModule
from gatelab.heads import MLP
from population_trainer.core.building.factory import NetworkFactory
from population_trainer.core.data.source import DataSource
from population_trainer.core.grid.swept import BUILDING

SEEDS = [3, 4, 5, 7, 8, 4]  # what is odd about 7 shows in no network that is built for a trial


class Holder(LightningModule):
    def __init__(self, *parts):
        super().__init__()
        self.parts = nn.ParameterList(part for part in parts if isinstance(part, torch.Tensor))
        self.layers = nn.ModuleList(part for part in parts if isinstance(part, nn.Module))


def seed():
    return BUILDING.get()["seed"]


def changed(layer, change):
    with torch.no_grad():
        change(next(layer.parameters()))
    return layer


RECORDED = {
    "layers": lambda: Holder(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.LSTM(3, 2), nn.Embedding(4, 2, 0)),
    "arithmetic": lambda: Holder(torch.randn(3, 20).exp().T * 2, torch.tensor([1.0, 2]).add_(torch.rand(2))),
    "in place": lambda: Holder(changed(nn.Linear(2, 3), lambda weight: weight[0].normal_().mul_(3))),
    "a copy and a metric": lambda: Holder(copy.deepcopy(nn.Linear(2, 2)), MeanMetric()),
    "seeded parts": lambda: Holder(nn.Linear(2, 2), MLP(2, 1), MLP(2, 1, seed=seed()), MLP(2, 1, seed=9)),
}
BUILT_EACH = {
    "initial_seed": lambda: Holder(torch.rand(2) + (initial_seed() == 7)),
    "environment": lambda: Holder(torch.rand(2) + (int(os.environ["PL_GLOBAL_SEED"]) == 7)),
    "the seed": lambda: Holder(torch.rand(2) + (seed() % 7 == 0)),
    "a branch": lambda: Holder(torch.ones(2) * (2 if torch.rand(()) < 0.1 else 1)),
    "numpy": lambda: Holder(torch.tensor(np.random.rand(2))),
    "python": lambda: Holder(torch.full((2,), float(random.random() < 0.3))),
    "manual_seed": lambda: Holder(torch.rand(2), torch.rand(2, generator=torch.manual_seed(1))),
    "a changed seeded part": lambda: Holder(changed(MLP(2, 1), lambda weight: weight.clamp_(max=0.9))),
    "a copied tensor": lambda: Holder(copy.deepcopy(torch.rand(2))),
    "orthogonal": lambda: Holder(changed(nn.Linear(3, 2), nn.init.orthogonal_)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", [*RECORDED, *BUILT_EACH])
def test_each_seed_has_the_weights_of_its_own_build(name, dtype):
    make, builds = (RECORDED | BUILT_EACH)[name], []
    factory = NetworkFactory(
        lambda: builds.append(1) or make(),
        DataSource(GateDataModule(), {"precision": torch.finfo(dtype).bits}),
    )
    found = factory.initial_weights({"seed": torch.tensor(SEEDS)})
    assert (len(builds) == 2) == (name in RECORDED)
    for place, own in enumerate(SEEDS):
        token = BUILDING.set({"seed": seed_everything(own, verbose=False)})
        expected = make().double() if dtype == torch.float64 else make()
        BUILDING.reset(token)
        torch.testing.assert_close(
            {n: t[place] for n, t in found.items()}, expected.state_dict(), rtol=0, atol=0
        )
