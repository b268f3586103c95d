"""LightningModules and data that have never heard of gatelab."""

import torch
from lightning import LightningDataModule, LightningModule
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split
from torchmetrics import Accuracy, F1Score, MaxMetric, MeanMetric, MeanSquaredError, MetricCollection


def clouds(rows, seed=0):
    """Three classes in four dimensions, with integer labels."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(3, (rows,), generator=generator)
    return TensorDataset(torch.eye(4)[labels] + 0.6 * torch.randn(rows, 4, generator=generator), labels)


class Classifier(LightningModule):
    def __init__(self, lr=0.1, momentum=0.0, penalty=0.0, activation="Tanh", width=5):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(4, width), getattr(nn, activation)(), nn.Linear(width, 3))

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = F.cross_entropy(self(x), y) + self.hparams.penalty * self.net[0].weight.abs().sum()
        self.log("train_loss", loss, on_step=True, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        x, y = batch
        z = self(x)
        self.log("val_loss", F.cross_entropy(z, y))
        self.log("val_acc", (z.argmax(1) == y).float().mean())
        self.log("val_peak", z.max(), reduce_fx="max")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr, momentum=self.hparams.momentum)


class WithMetrics(Classifier):
    """Keeps its books in torchmetrics objects and hooks, as modules from common templates do."""

    def __init__(self, lr=0.05):
        super().__init__(lr)
        self.train_acc, self.val_acc = (Accuracy("multiclass", num_classes=3) for _ in range(2))
        self.train_loss, self.val_loss, self.best = MeanMetric(), MeanMetric(), MaxMetric()
        self.others = MetricCollection(
            {"f1": F1Score("multiclass", num_classes=3, average="macro")}, prefix="val/"
        )

    def setup(self, stage):
        if self.hparams.get("compile") and stage == "fit":
            self.net = torch.compile(self.net)

    def on_train_start(self):
        self.val_acc.reset()
        self.best.reset()

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = F.cross_entropy(z := self(x), y)
        self.train_loss(loss)
        self.train_acc(z.argmax(1), y)
        self.log("train/loss", self.train_loss, on_step=False, on_epoch=True, prog_bar=True)
        self.log("train/acc", self.train_acc, on_step=False, on_epoch=True)
        return loss

    def on_train_epoch_end(self):
        self.log("train/size", self.net[0].weight.norm())

    def validation_step(self, batch, batch_idx):
        x, y = batch
        self.val_loss(F.cross_entropy(z := self(x), y))
        self.val_acc(z, y)
        self.others.update(z, y)
        self.log_dict({"val/loss": self.val_loss, "val/acc": self.val_acc})
        self.log_dict(self.others)

    def on_validation_epoch_end(self):
        self.best(self.val_acc.compute())
        self.log("val/acc_best", self.best.compute(), sync_dist=True)

    def configure_optimizers(self):
        return {"optimizer": torch.optim.Adam(self.trainer.model.parameters(), self.hparams.lr)}


class Binary(LightningModule):
    """Its rows are dictionaries, and it says when it is solved."""

    def __init__(self):
        super().__init__()
        self.line, self.accuracy, self.error = nn.Linear(4, 1), Accuracy("binary"), MeanSquaredError()

    def training_step(self, batch, batch_idx):
        z = self.line(batch["x"])[:, 0]
        self.log("train_acc", self.accuracy(z, batch["y"]))
        return F.binary_cross_entropy_with_logits(z, batch["y"].float())

    def validation_step(self, batch, batch_idx):
        z = self.line(batch["x"])[:, 0]
        self.log("solved", (self.accuracy(z, batch["y"]) > 0.7).float())
        self.error.update(z.sigmoid(), batch["y"].float())

    def on_validation_epoch_end(self):
        self.log("val_mse", self.error.compute())
        self.error.reset()

    def configure_optimizers(self):
        return torch.optim.RMSprop(self.parameters(), 0.05)


class Records(Dataset):
    def __init__(self, rows, jitter=0.0):
        self.x, self.y = (column.numpy() for column in clouds(rows).tensors)
        self.jitter = jitter

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        x = torch.from_numpy(self.x[row])
        return {"x": x + self.jitter * torch.randn(4) if self.jitter else x, "y": int(self.y[row] == 1)}


class Clouds(LightningDataModule):
    def __init__(self, batch_size=8, seed=5):
        super().__init__()
        self.batch_size, self.seed = batch_size, seed

    def setup(self, stage):
        self.train, self.val = random_split(clouds(50, self.seed), [30, 20])

    def train_dataloader(self):
        return DataLoader(self.train, self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, 16)


class ScaledClouds(Clouds):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def setup(self, stage):
        x, y = clouds(50).tensors
        self.train, self.val = random_split(TensorDataset(self.scale * x, y), [30, 20])
