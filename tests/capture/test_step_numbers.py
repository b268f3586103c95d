"""Modules that read the step, the epoch or the batch's index, and accumulated gradients."""

import math

import pytest
import torch
from fitting import VAL, assert_as_stock, fit, stock
from plain_modules import Classifier, WithMetrics, clouds
from torch.nn import functional as F
from torch.utils.data import DataLoader

from population_trainer.core.errors import InputError

FACTORS = {
    "arithmetic": lambda self, index: 0.9**self.global_step + index / 7 + self.current_epoch,
    "min": lambda self, _: min(1.0, self.global_step / 5) * self.current_epoch / self.trainer.max_epochs,
    "math": lambda self, _: math.cos(math.pi * self.global_step / self.trainer.estimated_stepping_batches),
    "if": lambda self, index: 2.0 if index % 2 == 0 and self.trainer.current_epoch >= 2 else 0.5,
    "a list": lambda self, _: [0.1, 1.0, 3.0][self.current_epoch // 2],
    "a dictionary": lambda self, _: {1: 3.0}.get(self.current_epoch // 2, 0.1),
    "the rate": lambda self, _: self.optimizers().param_groups[0]["lr"] * 5,
}


def annealed(factor):
    class Annealed(Classifier):
        def training_step(self, batch, batch_idx):
            penalty = self.net[0].weight.square().mean()
            return F.cross_entropy(self(batch[0]), batch[1]) + factor(self, batch_idx) * penalty

    return Annealed


@pytest.mark.parametrize("name", FACTORS)
def test_a_factor_that_follows_the_step_is_compiled(name):
    assert_as_stock(annealed(FACTORS[name]), max_epochs=5)


def test_branches_run_on_vmap_too():
    assert_as_stock(annealed(FACTORS["if"]), "vmap", max_epochs=4)


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_validation_may_read_the_step(engine):
    class Weighted(Classifier):
        def validation_step(self, batch, batch_idx):
            self.log("val_loss", self(batch[0]).mean() * min(self.global_step, 7) + self.current_epoch)

    train, curve = DataLoader(clouds(22), 8), fit(Weighted, max_epochs=4, engine=engine).curve("val_loss")
    for epochs in range(1, 5):
        _, expected = stock(Weighted, 0, train, VAL, max_epochs=epochs)
        torch.testing.assert_close(curve[epochs * len(train), 0], expected["val_loss"])


class Thawing(Classifier):
    def training_step(self, batch, batch_idx):
        hidden = self.net[:2](batch[0])
        return self.net[2](hidden.detach() if self.global_step < 5 else hidden).square().mean()


class Shrinking(Classifier):
    def on_train_epoch_end(self):
        if self.global_step == 6:
            self.net[0].weight.data.mul_(0.5)


class Freezing(Classifier):
    def on_train_epoch_end(self):
        if self.current_epoch == 2:
            self.net[0].requires_grad_(False)


class WarmingByHand(Classifier):
    def training_step(self, batch, batch_idx):
        if self.global_step == 7:
            self.optimizers().param_groups[0]["lr"] = 0.5
        return super().training_step(batch, batch_idx)


@pytest.mark.parametrize("module", [Thawing, Shrinking, Freezing, WarmingByHand])
def test_what_happens_only_at_a_late_step_is_compiled(module):
    assert_as_stock(module, max_epochs=4)


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (annealed(lambda self, _: int(self.global_step)), "more than 24 paths"),
        (annealed(lambda self, _: bool(self.net[0].bias[0] > 0)), r"test_step_numbers.py, line \d+: .*`if`"),
    ],
)
def test_what_happens_only_at_a_late_step_is_seen_before_training(module, reason):
    with pytest.raises(InputError, match=reason):
        fit(module, max_epochs=9, engine="compiled")


@pytest.mark.parametrize("batches", [2, 3, 5])
def test_accumulated_gradients_and_the_hooks_that_change_them(batches):
    class Hooked(annealed(FACTORS["arithmetic"])):
        def on_after_backward(self):
            self.net[0].weight.grad.mul_(0.9)

        def on_before_optimizer_step(self, optimizer):
            self.net[2].bias.grad.sign_()

    assert_as_stock(Hooked, max_epochs=4, accumulate_grad_batches=batches)


def test_accumulating_keeps_the_scores_of_an_epoch():
    options = {"max_epochs": 4, "accumulate_grad_batches": 2, "gradient_clip_val": 0.1}
    fast, eager = (fit(WithMetrics, engine=engine, **options) for engine in ("compiled", "eager"))
    torch.testing.assert_close((fast.weights, fast.scores), (eager.weights, eager.scores))


def test_a_hook_may_change_the_weights_after_each_batch():
    class Clamped(Classifier):
        @torch.no_grad()
        def on_train_batch_end(self, outputs, batch, batch_idx):
            if self.global_step > 2:
                self.net[0].weight.mul_(0.9).clamp_(-0.3, 0.3)

    assert_as_stock(Clamped, max_epochs=4, val_check_interval=0.5)
