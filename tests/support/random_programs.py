"""Ordinary Lightning programs, drawn from a seed: Trainer options, loaders, hooks and callbacks together."""

import random
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from lightning import Callback, LightningDataModule, LightningModule
from lightning.pytorch import callbacks as stock
from plain_modules import clouds
from torch import nn
from torch.nn import functional as F
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, WeightedRandomSampler
from torchmetrics import MaxMetric, MeanMetric

X, Y = clouds(35).tensors
ROWS, HELD_OUT = TensorDataset(X[:22], Y[:22]), TensorDataset(X[22:], Y[22:])


class Base(LightningModule):
    def __init__(self, optimizer, schedule):
        super().__init__()
        self.first, self.last = nn.Linear(4, 5), nn.Linear(5, 3)
        self.parts = optimizer, schedule

    def forward(self, x):
        return self.last(self.first(x).tanh())

    def loss(self, batch):
        if isinstance(batch, dict):
            return sum(map(self.loss, batch.values()))
        return F.cross_entropy(self(batch[0]), batch[1])

    def training_step(self, batch, index):
        self.log("train/loss", loss := self.loss(batch), on_step=False, on_epoch=True, batch_size=5)
        return loss

    def validation_step(self, batch, index, dataloader_idx=0):
        if dataloader_idx == 0:
            self.log("val/loss", self.loss(batch), add_dataloader_idx=False)
        else:
            self.log("val/other", self.loss(batch))

    def configure_optimizers(self):
        optimizer = OPTIMIZERS[self.parts[0]](self.parameters())
        if self.parts[1] is None:
            return optimizer
        make, stepping = SCHEDULES[self.parts[1]]
        return [optimizer], [{"scheduler": make(optimizer), **stepping}]


class BatchNorm:
    def __init__(self, *parts):
        super().__init__(*parts)
        self.norm = nn.BatchNorm1d(4)

    def forward(self, x):
        return super().forward(self.norm(x))


class BestSoFar:
    """Its metric is never reset, so it also holds what the sanity check saw."""

    def __init__(self, *parts):
        super().__init__(*parts)
        self.worst = MaxMetric()

    def validation_step(self, batch, index, dataloader_idx=0):
        super().validation_step(batch, index, dataloader_idx)
        self.worst.update(self.first.weight.abs().sum() * -batch[0].abs().mean())

    def on_validation_epoch_end(self):
        self.log("val/worst", self.worst.compute())


class ResetAfterSanityCheck(BestSoFar):
    def on_train_start(self):
        self.worst.reset()


class LogsAMetric:
    def __init__(self, *parts):
        super().__init__(*parts)
        self.size = MeanMetric()

    def on_after_backward(self):
        self.size(self.last.weight.detach().norm())
        self.log("train/size", self.size, on_step=False, on_epoch=True)


class Clamps:
    def on_train_batch_end(self, *_):
        self.last.bias.detach().clamp_(-0.2, 0.2)


class ReadsTheClock:
    def loss(self, batch):
        return super().loss(batch) * (1 + 0.01 * self.global_step + 0.1 * self.current_epoch)


class ResetsAtStart:
    def on_fit_start(self):
        self.first.reset_parameters()


class BuildsInSetup:
    def setup(self, stage):
        self.extra = nn.Linear(3, 3)

    def forward(self, x):
        return self.extra(super().forward(x))


class ShrinksAtTheEnd:
    def on_fit_end(self):
        self.last.weight.detach().mul_(0.5)


class LeavesTheEpoch:
    def on_train_batch_start(self, batch, index):
        return -1 if index == 3 else None


class SkipsABatch:
    def training_step(self, batch, index):
        return None if index == 1 else super().training_step(batch, index)


class PerturbedEachEpoch:
    def on_train_epoch_start(self):
        self.last.bias.detach().add_(0.05 * torch.randn(3) + 0.05 * random.random())


class DecaysItsRate:
    def on_train_epoch_end(self):
        self.trainer.optimizers[0].param_groups[0]["lr"] *= 0.9


class Cools:
    temperature = 2.0

    def forward(self, x):
        self.temperature *= 0.97 if self.training else 1
        return super().forward(x) / self.temperature


class NoisyWithNumpy:
    def training_step(self, batch, index):
        loss = super().training_step(batch, index)
        return loss if loss is None else loss * np.random.uniform(0.5, 1)


class ChangesTheBatch:
    def on_after_batch_transfer(self, batch, index):
        return batch if isinstance(batch, dict) else (2 * batch[0] - 1, batch[1])


class TwoOptimisers:
    def __init__(self, *parts):
        super().__init__(*parts)
        self.automatic_optimization = False

    def training_step(self, batch, index):
        for optimizer in self.optimizers():
            optimizer.zero_grad()
            self.manual_backward(self.loss(batch))
            optimizer.step()

    def configure_optimizers(self):
        return torch.optim.SGD(self.first.parameters(), 0.1), torch.optim.Adam(self.last.parameters(), 0.05)


class Jittered(Dataset):
    """With the global generators, and with one of its own."""

    def __init__(self):
        self.generator = np.random.RandomState(0)

    def __len__(self):
        return 22

    def __getitem__(self, row):
        return X[row] + 0.1 * torch.randn(4) + np.random.normal(0, 0.1) + 0.1 * self.generator.rand(), Y[row]


class Stream(IterableDataset):
    def __iter__(self):
        for x in torch.randn(5, 6, 4):
            yield x, x[:, :3].argmax(1)


class Curriculum(LightningDataModule):
    def __len__(self):
        return 22

    def __getitem__(self, row):
        return X[row] * (1 + 0.2 * (self.trainer.current_epoch if self.trainer else 0)), Y[row]

    def train_dataloader(self):
        return DataLoader(self, 5)

    def val_dataloader(self):
        return DataLoader(HELD_OUT, 5)


class Growing(LightningDataModule):
    def train_dataloader(self):
        return DataLoader(ROWS, 5 + self.trainer.current_epoch % 2)

    def val_dataloader(self):
        return self.train_dataloader()


class OneTable(Growing):
    def train_dataloader(self):
        return DataLoader(ROWS, 5)


class Counts(Callback):
    calls = 0

    def on_train_batch_end(self, trainer, module, *_):
        self.calls += 1
        if self.calls % 7 == 0:
            module.first.weight.detach().mul_(0.5)

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


def centred(rows):
    x, y = map(torch.stack, zip(*rows, strict=True))
    return x - x.mean(0), y


OPTIMIZERS = {
    "sgd": partial(torch.optim.SGD, lr=0.2),
    "momentum": partial(torch.optim.SGD, lr=0.1, momentum=0.8),
    "adam": partial(torch.optim.Adam, lr=0.05),
}
PLATEAU = partial(lr_scheduler.ReduceLROnPlateau, factor=0.5, patience=0, threshold=0.05)
SCHEDULES = {
    "by step": (partial(lr_scheduler.ExponentialLR, gamma=0.95), {"interval": "step"}),
    "by epoch": (partial(lr_scheduler.StepLR, step_size=2, gamma=0.5), {}),
    "plateau": (PLATEAU, {"monitor": "val/loss", "strict": False}),
}
# In each pair, the first has the commonest.
HOOKS = (
    [BatchNorm, BestSoFar, ResetAfterSanityCheck, LogsAMetric, Clamps, ReadsTheClock],
    [
        *(ResetsAtStart, BuildsInSetup, ShrinksAtTheEnd, LeavesTheEpoch, SkipsABatch, PerturbedEachEpoch),
        *(DecaysItsRate, Cools, NoisyWithNumpy, ChangesTheBatch, TwoOptimisers),
    ],
)
TRAINING = (
    {
        "in order": lambda: DataLoader(ROWS, 5),
        "whole batches": lambda: DataLoader(ROWS, 5, drop_last=True),
        "shuffled": lambda: DataLoader(ROWS, 5, shuffle=True),
        "one table": OneTable,
    },
    {
        "weighted": lambda: DataLoader(ROWS, 5, sampler=WeightedRandomSampler(1.0 + Y[:22], 20)),
        "own generator": lambda: DataLoader(
            ROWS, 5, shuffle=True, generator=torch.Generator().manual_seed(3)
        ),
        "collated": lambda: DataLoader(ROWS, 5, collate_fn=centred),
        "jittered": lambda: DataLoader(Jittered(), 5),
        "stream": lambda: DataLoader(Stream(), None),
        "two": lambda: {"a": DataLoader(ROWS, 5), "b": DataLoader(HELD_OUT, 5)},
        "curriculum": Curriculum,
        "growing": Growing,
    },
)
VALIDATION = (
    {"one": lambda: DataLoader(HELD_OUT, 5), "whole": lambda: DataLoader(HELD_OUT, 20)},
    {"two": lambda: [DataLoader(HELD_OUT, 5), DataLoader(ROWS, 11)]},
)
CALLBACKS = (
    {
        "early stopping": lambda _: stock.EarlyStopping("val/loss", 0.03, patience=2, strict=False),
        "best": lambda folder: stock.ModelCheckpoint(folder, "{epoch}-{step}", "val/loss", save_top_k=2),
    },
    {
        "each epoch": lambda folder: stock.ModelCheckpoint(folder, "all-{epoch}-{step}", save_top_k=-1),
        "moving average": lambda _: stock.EMAWeightAveraging(decay=0.8),
        "swa": lambda _: stock.StochasticWeightAveraging(0.05, 2, annealing_epochs=1),
        "accumulation": lambda _: stock.GradientAccumulationScheduler({1: 2}),
        "pruning": lambda _: stock.ModelPruning("l1_unstructured", amount=2, parameter_names=["weight"]),
        "counts": lambda _: Counts(),
    },
)
OPTIONS = (
    [
        *({"accumulate_grad_batches": count} for count in (2, 3)),
        {"gradient_clip_val": 0.3},
        {"gradient_clip_val": 0.05, "gradient_clip_algorithm": "value"},
        *({"val_check_interval": interval} for interval in (1, 2, 0.5, 1.0)),
        *({"val_check_interval": interval, "check_val_every_n_epoch": None} for interval in (1, 3, 5)),
        {"check_val_every_n_epoch": 2},
        *({"limit_val_batches": limit} for limit in (1, 0.7)),
        *({"num_sanity_val_steps": count} for count in (0, 1, -1)),
    ],
    [
        *({"limit_train_batches": limit} for limit in (3, 0.5)),
        {"overfit_batches": 2},
        {"min_epochs": 3},
        {"min_steps": 12},
        {"reload_dataloaders_every_n_epochs": 1},
    ],
)
LENGTHS = [{"max_epochs": 3}, {"max_epochs": 5}, {"max_steps": 13}, {"max_steps": 20, "max_epochs": 4}]


@dataclass
class Program:
    hooks: list
    optimizer: str
    schedule: str | None
    training: str
    validation: str
    callback_names: list
    options: dict = field(default_factory=dict)

    def module(self):
        return self.module_class(self.optimizer, self.schedule)

    @property
    def module_class(self):
        return type("Drawn", (*self.hooks, Base), {})

    def data(self):
        training = (TRAINING[0] | TRAINING[1])[self.training]()
        if isinstance(training, LightningDataModule):
            return {"datamodule": training}
        return {
            "train_dataloaders": training,
            "val_dataloaders": (VALIDATION[0] | VALIDATION[1])[self.validation](),
        }

    def callbacks(self, folder):
        return [(CALLBACKS[0] | CALLBACKS[1])[name](folder) for name in self.callback_names]


def drawn_program(seed):
    """Half of them keep to the commonest parts."""
    generator = random.Random(seed)
    is_plain = generator.random() < 0.5

    def some(pair, count):
        return generator.sample([*pair[0], *([] if is_plain else pair[1])], count)

    hooks = sorted(some(HOOKS, generator.randint(0, 3)), key=lambda hook: -len(hook.__mro__))
    options = {"precision": "64-true", **generator.choice(LENGTHS)}
    for option in some(OPTIONS, generator.randint(0, 3)):
        options |= option
    return Program(
        hooks,
        generator.choice(list(OPTIMIZERS)),
        generator.choice([None, None, *SCHEDULES]),
        *some(TRAINING, 1),
        *some(VALIDATION, 1),
        some(CALLBACKS, generator.randint(0, 2)),
        options,
    )
