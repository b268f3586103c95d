"""The heads, objectives, schedules and gradients, against closed forms and PyTorch's own."""

import math

import custom_parts
import lightning
import pytest
import torch
from torch.nn import functional as F

import gatelab
from gatelab import objectives
from gatelab.finite_differences import FiniteDifferences
from gatelab.heads import MLP, Polynomial
from gatelab.heads.mlp import hidden_widths
from gatelab.sampling import Batch
from gatelab.schedules import Cosine, StepDecay
from population_trainer.core.errors import InputError
from population_trainer.core.loop.trainers import quiet_lightning

X = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]])
Y = torch.tensor([[0.0], [1], [1], [0]])


@pytest.mark.parametrize(
    ("depth", "width", "expected"),
    [
        (None, None, [10, 5]),
        (3, None, [10, 5, 5]),
        (1, None, [10]),
        (0, None, []),
        (None, 8, [8, 8]),
        (3, 2, [2, 2, 2]),
        (2, [4, 3], [4, 3]),
        (None, [4, 3, 2], [4, 3, 2]),
    ],
)
def test_depth_and_width_reshape_a_preset(depth, width, expected):
    assert hidden_widths([10, 5], depth, width) == expected


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("pinned", [False, True])
def test_a_polynomial_is_the_product_of_its_factors(shared, pinned):
    head = Polynomial(2, 2, degree=3, shared=shared, pinned=pinned, seed=0)
    for output in range(2):
        biases = [0.0] * pinned + head.bias[output].tolist()
        product = math.prod(X @ head.weight[output, 0 if shared else k] + biases[k] for k in range(3))
        torch.testing.assert_close(head(X)[:, output], product)


@pytest.mark.parametrize(
    ("init", "mean", "deviation"),
    [
        ("uniform", 0, 3**-0.5),
        ("positive", 0.5, 12**-0.5),
        ("normal", 0, 1),
        ("default", 0, 300**-0.5),
        ("xavier", 0, (2 / 500) ** 0.5),
        ("kaiming", 0, (2 / 100) ** 0.5),
        ("constant", 1, 0),
    ],
)
def test_initialisers_have_their_textbook_moments(init, mean, deviation):
    weight = MLP(100, 400, [], init=init, init_scale=2, seed=0).layers[0].weight.detach() / 2
    assert weight.mean().item() == pytest.approx(mean, abs=4 * deviation / 200)
    assert weight.std().item() == pytest.approx(deviation, rel=0.02)


def test_each_hidden_layer_may_have_its_own_activation():
    head = MLP(2, 1, [3, 2], activation=["relu", "tanh"], seed=0)
    first, second, last = head.layers
    assert head(X).equal(last(second(first(X).relu()).tanh()))
    assert head.extra_repr() == "2-3-2-1 relu, tanh"
    with pytest.raises(InputError, match=r"model\.activation=.* there are 1, .* tanh_mse"):
        MLP(2, 1, [3], activation=["relu", "tanh"])


@pytest.mark.parametrize(("objective", "targets"), [("tanh_mse", 2 * Y - 1), ("relu_mse", Y)])
def test_an_activation_on_the_output_reaches_its_targets(objective, targets):
    setup = (
        f"objective={objective} model.width=[8,4] model.activation=[relu,tanh] optimizer.lr=0.1 replicas=8"
    )
    population, results = gatelab.train(*setup.split(), "engine=compiled", "trainer.max_steps=1000")
    outputs = population.module(results["loss"].argmin())(X)
    torch.testing.assert_close(outputs, targets, atol=0.1, rtol=0)


def test_unseeded_heads_differ_as_other_modules_do():
    assert not torch.equal(MLP(2, 1).layers[0].weight, MLP(2, 1).layers[0].weight)


ORACLES = {
    objectives.SigmoidBCE: lambda z, y, **how: F.binary_cross_entropy(z.sigmoid(), y, **how),
    objectives.MSE: F.mse_loss,
    objectives.SigmoidMSE: lambda z, y, **how: F.mse_loss(z.sigmoid(), y, **how),
    objectives.ReluMSE: lambda z, y, **how: F.mse_loss(z.relu(), y, **how),
    objectives.TanhMSE: lambda z, y, **how: F.mse_loss(z.tanh(), y.where(y == 1, -1), **how),
    objectives.Hinge: lambda z, y, **how: F.margin_ranking_loss(z, 0 * z, 2 * y - 1, margin=1, **how),
    objectives.SoftmaxCrossEntropy: lambda z, y, **how: F.cross_entropy(z, y[:, 0].long(), **how),
}


@pytest.mark.parametrize("kind", ORACLES)
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_weight_counts_as_that_many_rows(kind, reduction):
    objective, counts = kind(reduction=reduction), torch.tensor([3, 0, 1, 2])
    z = torch.randn(4, objective.units, generator=torch.Generator().manual_seed(0))
    expected = ORACLES[kind](
        z.repeat_interleave(counts, 0), Y.repeat_interleave(counts, 0), reduction=reduction
    )
    torch.testing.assert_close(objective.loss(z, Y, counts[:, None].float()), expected)


def test_ties_go_to_class_zero_and_infinite_outputs_are_wrong():
    z = torch.tensor([[0.0], [math.inf], [1], [math.nan]])
    assert objectives.SigmoidBCE().is_right(z, Y)[:, 0].tolist() == [True, False, True, False]
    assert objectives.SoftmaxCrossEntropy(3).decide(torch.tensor([[1.0, 2, 2]])).item() == 1


def test_the_perceptron_rule_adds_error_times_input():
    overrides = "experiment=rosenblatt", "data=and", "weights=[[[-1,2]],[0.5]]", "trainer.max_steps=1"
    layer = gatelab.train(*overrides).population.module().head.layers[0]
    errors = X.prod(1) - (X @ torch.tensor([-1.0, 2]) + 0.5 > 0).float()
    assert layer.weight[0].tolist() == (torch.tensor([-1, 2]) + errors @ X).tolist()
    assert layer.bias.item() == 0.5 + errors.sum()


@pytest.mark.parametrize(
    "build",
    [
        lambda: MLP(2, 1, [3, 2], activation="tanh"),
        lambda: Polynomial(2, 1, 3, pinned=True),
        lambda: custom_parts.Normalised(2, 1),
        lambda: custom_parts.Branching(2, 1),
        lambda: custom_parts.Residual(2, 1),
    ],
)
def test_finite_differences_agree_with_backpropagation(build):
    torch.manual_seed(0)
    head, objective, batch = build(), objectives.SigmoidBCE(), Batch(X, Y, torch.ones_like(Y))
    loss = objective.loss(head(X), Y, batch.w)
    nudged = FiniteDifferences()(loss, head, objective, batch)
    gradients = [
        torch.autograd.grad(value, list(head.parameters()), materialize_grads=True)
        for value in (nudged, loss)
    ]
    assert nudged == loss
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-6)


def test_finite_differences_really_use_their_step():
    head, objective, batch = MLP(2, 1, [], seed=0), objectives.SigmoidBCE(), Batch(X, Y, torch.ones_like(Y))
    FiniteDifferences(step=2)(torch.tensor(0.0), head, objective, batch).backward()
    above, below = (objective.loss(head(X) + nudge, Y, batch.w) for nudge in (2, -2))
    assert head.layers[0].bias.grad.item() == pytest.approx((above - below).item() / 4, rel=1e-4)


@pytest.mark.parametrize(
    ("schedule", "reference"),
    [
        (Cosine(20, final=0.1), lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 20, 0.1)),
        (StepDecay(0.5, 3), lambda o: torch.optim.lr_scheduler.StepLR(o, 3, 0.5)),
    ],
)
def test_schedules_match_pytorchs(schedule, reference):
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    scheduler = reference(optimizer)
    for step in range(20):
        assert schedule.factor(torch.tensor(float(step))).item() == pytest.approx(
            scheduler.get_last_lr()[0], rel=1e-5
        )
        optimizer.step()
        scheduler.step()


def test_the_module_and_data_module_work_in_a_stock_trainer():
    module, data = gatelab.GateModule(Polynomial(2, 1, seed=0)), gatelab.GateDataModule("xor", batch_size=25)
    with quiet_lightning():
        trainer = lightning.Trainer(
            max_epochs=40,
            accelerator="cpu",
            barebones=False,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(module, data)
        (scores,) = trainer.test(module, data, verbose=False)
    assert trainer.global_step == 160
    assert scores["test/accuracy"] == 1
    assert module(X).round().equal(Y)


def test_more_than_two_classes_need_a_softmax():
    with pytest.raises(InputError, match="objective=cross_entropy"):
        gatelab.train("data=count_ones", "objective=bce")
    population = gatelab.train("data=count_ones", "data.bits=4", "model=wide").population
    x = population.data().rows.parts["table"].x
    assert population.module()(x).argmax(1).tolist() == x.sum(1).tolist()
