"""Sorting on the compiler, against PyTorch's CPU kernels. Each row of an input is one network."""

import math

import pytest
import torch
from fitting import assert_as_stock, fit
from plain_modules import Classifier
from test_compiler import check, compiled, program_of
from torch.nn import functional as F

from population_trainer.core.errors import InputError

#: PyTorch leaves open which of equal values `topk`, `kthvalue` and a sort without `stable` point to.
WITH_TIES = {
    "sort": lambda x: (*x.sort(stable=True), *x.sort(dim=0, descending=True, stable=True), x.sort().values),
    "argsort": lambda x: (x.flatten().argsort(stable=True), x.argsort(dim=1, descending=True, stable=True)),
    "topk": lambda x: (x.topk(3).values, x.topk(2, 0, largest=False).values, x.topk(0).values),
    "kthvalue": lambda x: (x.kthvalue(2).values, x.kthvalue(4, 0, keepdim=True).values),
    "median": lambda x: (*x.median(1), *x.median(0, keepdim=True), x.median()),
    "one value": lambda x: (*x[0, 0].sort(), *x[0, 0].median(0), *x[:, :1].topk(1)),
}


@pytest.mark.parametrize("name", WITH_TIES)
@pytest.mark.parametrize(
    "values", [[0.0, -0.0, 1, 1, -2, 3, math.inf, -math.inf, math.nan], [0, 1, -(2**40)]]
)
def test_ties_and_nans_go_as_in_pytorch(name, values):
    picks = torch.randint(len(values), (20, 4, 19), generator=torch.Generator().manual_seed(0))
    check(WITH_TIES[name], torch.tensor(values)[picks], rtol=0, atol=0)


def test_topk_points_to_different_places_that_hold_its_values():
    x = torch.tensor([[1, math.nan, 1, math.nan, 0, 1]])
    assert compiled(lambda x: x.topk(4).indices, x)[0].tolist() == [[1, 3, 0, 2]]


def test_a_longer_axis_takes_no_more_ops():
    short, long = (program_of(lambda x: x.sort(), torch.zeros(1, length))[0] for length in (5, 300))
    assert len(short.graph.nodes) == len(long.graph.nodes)


class Trimmed(Classifier):
    """Keeps the strongest units, and learns from the easier samples."""

    def forward(self, x):
        hidden = self.net[:2](x)
        return self.net[2](torch.zeros_like(hidden).scatter(1, *hidden.topk(3)[::-1]))

    def training_step(self, batch, batch_idx):
        losses = F.cross_entropy(self(batch[0]), batch[1], reduction="none")
        return losses.sort().values[:-2].mean() + losses.median()


def test_a_module_that_sorts_trains_as_on_a_stock_trainer():
    assert_as_stock(Trimmed, max_epochs=3)


def test_a_long_sort_is_left_to_vmap():
    class Long(Classifier):
        def forward(self, x):
            return self.net(x) + self.net(x).flatten().repeat(200).sort().values[0]

    with pytest.raises(InputError, match="at most 1,024 values, not 4,800"):
        fit(Long, engine="compiled", max_steps=2)
    assert fit(Long, max_steps=2).engine == "vmap"
