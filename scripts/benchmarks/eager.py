"""What the eager engine adds to a stock Trainer, for each network and on one thread."""

import time
from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any

import pandas as pd
import torch
from lightning import LightningModule, Trainer, seed_everything
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import gatelab
from gatelab.heads.mlp import MLP
from population_trainer.core.loop.trainers import SILENT, quiet_lightning
from population_trainer.core.system.threads import using_threads

NETWORKS, ROUNDS = 2, 9


class Classifier(LightningModule):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Dropout(dropout), nn.Linear(32, 10))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch: list[Tensor]) -> None:
        self.log("val/loss", self.training_step(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def loaders() -> dict[str, Any]:
    train, val = (TensorDataset(torch.randn(rows, 64), torch.randint(10, (rows,))) for rows in (1440, 360))
    return {"train_dataloaders": DataLoader(train, 32, shuffle=True), "val_dataloaders": DataLoader(val, 128)}


def deep() -> LightningModule:
    return gatelab.GateModule(MLP(2, 1, hidden=[10, 5]))


def gates() -> dict[str, Any]:
    return {"datamodule": gatelab.GateDataModule()}


BY_STEPS = {"check_val_every_n_epoch": None, "val_check_interval": 50}
CASES = {
    "2-10-5-1 on XOR, 1,000 updates": (deep, gates, {"max_steps": 1000, **BY_STEPS}),
    "2-10-5-1 on XOR, 100 updates": (deep, gates, {"max_steps": 100, **BY_STEPS}),
    "64-32-10, 10 shuffled epochs of 45 batches": (partial(Classifier, 0), loaders, {"max_epochs": 10}),
    "the same for 1 epoch": (partial(Classifier, 0), loaders, {"max_epochs": 1}),
    "the same for 10 epochs, with dropout": (partial(Classifier, 0.2), loaders, {"max_epochs": 10}),
}


def with_stock(make_module: Callable[[], LightningModule], data: dict[str, Any], options: dict) -> None:
    for seed in range(NETWORKS):
        seed_everything(seed, verbose=False)
        Trainer(accelerator="cpu", **SILENT, **options).fit(make_module(), **data)


def with_eager(make_module: Callable[[], LightningModule], data: dict[str, Any], options: dict) -> None:
    trainer = gatelab.PopulationTrainer(NETWORKS, engine="eager", accelerator="cpu", **SILENT, **options)
    trainer.fit(make_module, **data)


def measure(only: str) -> pd.DataFrame:
    rows = []
    for work, (make_module, data, options) in (case for case in CASES.items() if only in case[0]):
        times: dict[Callable, list[float]] = {with_stock: [], with_eager: []}
        for fit in [*times] * ROUNDS:
            with using_threads(1), quiet_lightning():
                start = time.process_time()
                fit(make_module, data(), options)
                times[fit].append((time.process_time() - start) / NETWORKS)
        stock, eager = map(fmean, times.values())
        rows.append(
            {"work": work, "stock": f"{stock:.3f}", "eager": f"{eager:.3f}", "ratio": f"{eager / stock:.2f}"}
        )
    return pd.DataFrame(rows)
