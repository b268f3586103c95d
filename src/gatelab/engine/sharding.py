"""Shares each batch between the processes of `trainer=ddp`, so that together they make the same update."""

from collections.abc import Iterator

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from gatelab.data import Batch, GateDataModule


class Shards(Callback):
    """The training loader of one process, and the callback that weights its gradient."""

    def __init__(self, data: GateDataModule, is_summed: bool) -> None:
        self.epoch, self.is_summed = data.train_dataloader(), is_summed

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.rank, self.processes = trainer.global_rank, trainer.world_size

    def __len__(self) -> int:
        return len(self.epoch)

    def __iter__(self) -> Iterator[Batch]:
        for x, y, w in self.epoch:
            # A process with no row left repeats one that counts for nothing.
            places = torch.arange(self.rank, max(len(x), self.rank + 1), self.processes)
            rows = places % len(x)
            shard = Batch(x[rows], y[rows], w[rows] * (places < len(x)).unsqueeze(1))
            self.share = 1.0 if self.is_summed else float(shard.w.sum() / w.sum().clamp(min=1e-12))
            yield shard

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        # DDP averages the gradients as equals, but the shards' weights need not be equal.
        loss.register_hook(lambda gradient: gradient * self.share * self.processes)
