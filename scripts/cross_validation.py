"""Five-fold cross-validation over widths on scikit-learn's digits, as one population."""

from pathlib import Path

import matplotlib.pyplot as plt
import torch
from lightning import LightningDataModule, LightningModule
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import gatelab

pixels, labels = load_digits(return_X_y=True)
ROWS = TensorDataset(torch.tensor(pixels / 16).float(), torch.tensor(labels))
FOLDS = list(StratifiedKFold(5, shuffle=True, random_state=0).split(pixels, labels))


class Digits(LightningDataModule):
    def __init__(self, fold: int) -> None:
        super().__init__()
        self.train, self.val = (Subset(ROWS, rows.tolist()) for rows in FOLDS[fold])

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.train, batch_size=64, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.val, batch_size=len(self.val))


class Reader(LightningModule):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.log("accuracy", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


trainer = gatelab.PopulationTrainer(replicas=4, max_epochs=40)
population = trainer.fit(Reader, datamodule=Digits, grid={"width": [8, 16, 32, 64], "fold": range(5)})
table = population.summary().set_index("width").sort_index()
print(table[["networks", "mean_accuracy", "accuracy_low", "accuracy_high"]])

axes = plt.figure(layout="constrained").add_subplot(xscale="log", xlabel="width", ylabel="held-out accuracy")
axes.fill_between(table.index, table.accuracy_low, table.accuracy_high, alpha=0.2, label="95% interval")
axes.plot(table.mean_accuracy, "o-", label="mean over 5 folds and 4 seeds")
axes.set_xticks(table.index, table.index)
axes.minorticks_off()
axes.legend(loc="lower right")
Path("outputs").mkdir(exist_ok=True)
plt.savefig("outputs/cross_validation.png")
