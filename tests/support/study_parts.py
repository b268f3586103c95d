"""A module that can be tested, and data that is cut into folds."""

import torch
from lightning import LightningDataModule, LightningModule
from plain_modules import clouds
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset
from torchmetrics import Accuracy


class Deep(LightningModule):
    def __init__(self, width=4, depth=1, lr=0.05, activation=nn.Tanh):
        super().__init__()
        sizes = [4, *[width] * depth]
        hidden = [layer for size in sizes[:-1] for layer in (nn.Linear(size, width), activation())]
        self.net, self.lr = nn.Sequential(*hidden, nn.Linear(sizes[-1], 3)), lr
        self.accuracy = Accuracy("multiclass", num_classes=3)

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        self.log("loss", loss := F.cross_entropy(self(batch[0]), batch[1]))
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", F.cross_entropy(self(batch[0]), batch[1]))

    def test_step(self, batch, batch_idx):
        self.accuracy(z := self(batch[0]), batch[1])
        self.log_dict({"test_loss": F.cross_entropy(z, batch[1]), "acc": self.accuracy})

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.lr)


class Folds(LightningDataModule):
    def __init__(self, fold=0, rows=24, seed=0, shuffle=False):
        super().__init__()
        self.fold, self.rows, self.seed, self.shuffle = fold, rows, seed, shuffle

    def setup(self, stage):
        if stage == "test":
            self.test = clouds(20, self.seed + 100)
        else:
            rows, places = clouds(self.rows, self.seed), torch.arange(self.rows)
            self.train = Subset(rows, places[places % 3 != self.fold].tolist())
            self.val = Subset(rows, places[places % 3 == self.fold].tolist())

    def train_dataloader(self):
        return DataLoader(self.train, 8, shuffle=self.shuffle)

    def val_dataloader(self):
        return DataLoader(self.val, 6)

    def test_dataloader(self):
        return DataLoader(self.test, 16)


class TemplateModule(Deep):
    """As in lightning-hydra-template, it is given its network, its optimiser and its scheduler."""

    def __init__(self, net, optimizer, scheduler, compile):
        super().__init__()
        self.save_hyperparameters(logger=False, ignore=["net"])
        self.net = net

    def setup(self, stage):
        if self.hparams.compile and stage == "fit":
            self.net = torch.compile(self.net)

    def configure_optimizers(self):
        optimizer = self.hparams.optimizer(params=self.trainer.model.parameters())
        scheduler = {"scheduler": self.hparams.scheduler(optimizer=optimizer), "monitor": "val_loss"}
        return {"optimizer": optimizer, "lr_scheduler": scheduler | {"interval": "epoch", "frequency": 1}}
