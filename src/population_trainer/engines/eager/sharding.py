"""Shares each batch between the processes of `trainer=ddp`, so that together they make the same update."""

from collections.abc import Iterator
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from population_trainer.core.data.sampler import Sampler


class Shards(Callback):
    """The training loader of one process, and the callback that weights its gradient."""

    def __init__(self, loader: Any, sampler: Sampler, trainer: Trainer) -> None:
        self.loader, self.sampler, self.module = loader, sampler, trainer.lightning_module
        self.rank, self.processes = trainer.global_rank, trainer.world_size

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        for batch in self.loader:
            shard, self.share = self.sampler.shard(batch, self.rank, self.processes, self.module)
            yield shard

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        # DDP averages the gradients as equals, but the shards' weights need not be equal.
        loss.register_hook(lambda gradient: gradient * self.share * self.processes)
