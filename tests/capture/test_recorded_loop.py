"""Hooks, callbacks, optimisers and loaders as people write them: compiled, as stock, and resumed."""

from collections import defaultdict
from pathlib import Path

import pytest
import torch
from fitting import QUIET, VAL, stock
from lightning import Callback
from lightning.pytorch import callbacks as lightnings
from plain_modules import Classifier, clouds
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset, WeightedRandomSampler
from torchmetrics import MaxMetric

from population_trainer import PopulationTrainer
from population_trainer.core import checkpoint
from population_trainer.core.errors import InputError
from population_trainer.engines.context import RunContext, running_in

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = clouds(22)


class Manual(Classifier):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def loss(self, batch):
        return F.cross_entropy(self(batch[0]), batch[1])


class Critic(Manual):
    """Uneven updates, a scheduler, and gradients that are left over for the next batch."""

    def training_step(self, batch, index):
        often, seldom = self.optimizers()
        self.manual_backward(self.loss(batch))
        often.step()
        often.zero_grad()
        if index % 2:
            seldom.step()
            seldom.zero_grad()
            self.lr_schedulers().step()

    def configure_optimizers(self):
        seldom = torch.optim.Adam(self.net[2].parameters(), 0.05)
        schedule = torch.optim.lr_scheduler.ExponentialLR(seldom, 0.9)
        return [torch.optim.SGD(self.net[0].parameters(), 0.1, 0.5), seldom], [schedule]


class Cooling(Classifier):
    temperature = 2.0

    def forward(self, x):
        return super().forward(x) / self.temperature

    def on_train_batch_end(self, *_):
        self.temperature = max(1.2, 0.9 * self.temperature)


class Thawing(Classifier):
    def on_train_start(self):
        self.net[0].requires_grad_(False)

    def on_train_epoch_end(self):
        if self.current_epoch == 1:
            self.net[0].requires_grad_(True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


class ActsOnValidation(Classifier):
    def __init__(self):
        super().__init__()
        self.worst = MaxMetric()

    def on_validation_epoch_end(self):
        self.worst.update(self.trainer.callback_metrics["val_loss"])
        self.log("val_worst", self.worst.compute())

    def on_train_epoch_end(self):
        self.net[0].weight.data.mul_(1 - 0.05 * self.trainer.callback_metrics["val_loss"])


class ReadsTheNextRate(Classifier):
    def on_train_epoch_end(self):
        self.net[0].weight.data.mul_(1 - self.optimizers().param_groups[0]["lr"])

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.2)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


class Lookahead(Callback):
    def on_train_start(self, trainer, module):
        self.calls, self.slow = 0, [p.detach().clone() for p in module.parameters()]

    @torch.no_grad()
    def on_train_batch_end(self, trainer, module, *_):
        self.calls += 1
        if self.calls % 4 == 0:
            for slow, fast in zip(self.slow, module.parameters(), strict=True):
                fast.copy_(slow.lerp_(fast, 0.5))


class Stream(IterableDataset):
    def __iter__(self):
        while True:
            for x in torch.randn(3, 8, 4):
                yield x, x[:, :3].argmax(1)


def weighted():
    return DataLoader(ROWS, 8, sampler=WeightedRandomSampler(1.0 + ROWS.tensors[1], 20))


LONG_VALIDATION = DataLoader(clouds(45, seed=1), 4)
CASES = {
    "uneven updates": {"module": Critic},
    "a number that changes": {"module": Cooling},
    "the rate after its scheduler": {"module": ReadsTheNextRate},
    "unfreezing": {"module": Thawing},
    "acting on a long validation": {"module": ActsOnValidation, "val": LONG_VALIDATION},
    "a callback's own tensors": {"callbacks": lambda: [Lookahead()]},
    "a moving average": {"callbacks": lambda: [lightnings.EMAWeightAveraging(decay=0.7)]},
    "more accumulation": {"callbacks": lambda: [lightnings.GradientAccumulationScheduler({1: 2})]},
    "a sampler": {"train": weighted},
    "a stream": {"train": lambda: DataLoader(Stream(), None), "length": {"max_steps": 40}},
}


def fitted(module=Classifier, callbacks=list, train=None, val=VAL, length=None, **options):
    options = QUIET | {"precision": "64-true"} | (length or {"max_epochs": 4}) | options
    trainer = PopulationTrainer(callbacks=callbacks(), **{"engine": "compiled"} | options)
    return trainer.fit(module, train() if train else DataLoader(ROWS, 8), val)


def as_stock(seed, module=Classifier, callbacks=list, train=None, val=VAL, length=None):
    options = {"precision": "64-true", "callbacks": callbacks(), **(length or {"max_epochs": 4})}
    return stock(module, seed, train() if train else DataLoader(ROWS, 8), val, **options)


@pytest.mark.parametrize("name", CASES)
def test_it_is_compiled_ends_as_stock_and_resumes_bit_for_bit(name, tmp_path):
    with running_in(RunContext(folder=tmp_path)):
        whole = fitted(**CASES[name], replicas=2)
    expected, scores = as_stock(1, **CASES[name])
    torch.testing.assert_close(whole.module(1)(ROWS.tensors[0].double()), expected(ROWS.tensors[0].double()))
    assert whole.progress["steps"][1] == expected.global_step
    for score in (score for score in scores if score.startswith("val")):
        torch.testing.assert_close(
            whole.scores[score][1], scores[score], check_dtype=False, rtol=1e-6, atol=0
        )
    with running_in(RunContext(folder=tmp_path / "short")):
        fitted(**CASES[name] | {"length": {"max_steps": 6}}, replicas=2)
    with running_in(RunContext(start=checkpoint.read(tmp_path / "short/checkpoints/last.ckpt"))):
        torch.testing.assert_close(fitted(**CASES[name], replicas=2).weights, whole.weights, rtol=0, atol=0)


def test_the_first_networks_callback_ends_with_its_state():
    callback, expected = Lookahead(), Lookahead()
    fitted(callbacks=lambda: [callback], replicas=2, length={"max_epochs": 30})
    as_stock(0, callbacks=lambda: [expected], length={"max_epochs": 30})
    assert callback.calls == 90
    torch.testing.assert_close(callback.slow, expected.slow)


def test_lists_that_only_grow_get_each_networks_items():
    class Keeps(Classifier):
        def __init__(self):
            super().__init__()
            self.losses, self.history = [], defaultdict(list)

        def on_train_batch_end(self, outputs, *_):
            self.losses.append(outputs["loss"].item())

        def on_train_epoch_end(self):
            norms = {"epoch": self.current_epoch, "norms": self.net[0].weight.detach().norm(dim=1)}
            self.history["first"].append(norms)

    length = {"max_epochs": 30}
    found, (expected, _) = (
        fitted(Keeps, replicas=2, length=length).module(1),
        as_stock(1, Keeps, length=length),
    )
    assert len(found.losses) == 90
    torch.testing.assert_close([found.losses, found.history], [expected.losses, expected.history])


def test_a_callback_that_adds_an_epoch_gets_it():
    class Normalised(Classifier):
        def __init__(self):
            super().__init__()
            self.net.insert(0, torch.nn.BatchNorm1d(4))

    case = {"module": Normalised, "callbacks": lambda: [lightnings.StochasticWeightAveraging(0.05, 2)]}
    found, (expected, _) = fitted(**case, engine="auto"), as_stock(0, **case)
    torch.testing.assert_close(found.module().state_dict(), expected.state_dict())


def test_eager_does_not_take_over_state_that_only_the_fast_engines_hold(tmp_path):
    with running_in(RunContext(folder=tmp_path)):
        fitted(Cooling, length={"max_steps": 2})
    saved = checkpoint.read(tmp_path / "checkpoints/last.ckpt")
    with running_in(RunContext(start=saved)), pytest.raises(InputError, match="resume it with engine=auto"):
        fitted(Cooling, engine="eager")


class Rescales(Callback):
    def __init__(self, dataset):
        self.dataset = dataset

    def on_train_epoch_end(self, *_):
        self.dataset.tensors[0].mul_(0.5)


class Stops(Callback):
    def on_train_epoch_end(self, trainer, _):
        trainer.should_stop = True


class Writes(Callback):
    def on_train_end(self, *_):
        Path("done.txt").write_text("done")


class KeepsAView(Callback):
    def on_train_start(self, trainer, module):
        self.start = module.net[0].weight.detach()


@pytest.mark.parametrize(
    ("callback", "reason"),
    [
        (Rescales, "part of the data"),
        (lambda _: Stops(), "sets the Trainer's should_stop"),
        (lambda _: Writes(), "writes to done.txt"),
        (lambda _: KeepsAView(), "is a view of a weight"),
        (lambda _: lightnings.Timer("00:01:00:00"), "Timer has to see each network"),
    ],
)
def test_what_a_recording_would_miss_is_refused(callback, reason):
    rows = clouds(22)
    with pytest.raises(InputError, match=reason):
        fitted(callbacks=lambda: [callback(rows)], train=lambda: DataLoader(rows, 8))
    assert rows.tensors[0].equal(ROWS.tensors[0])
