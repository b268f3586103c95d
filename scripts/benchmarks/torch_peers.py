"""2-10-5-1 on XOR as people write it without gatelab: `torch_peers.py plain|lightning|lean STEPS`."""

import sys
import tempfile

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

X = torch.randint(2, (100, 2)).float()
Y = (X[:, :1] != X[:, 1:]).float()
NETWORK = nn.Sequential(nn.Linear(2, 10), nn.Sigmoid(), nn.Linear(10, 5), nn.Sigmoid(), nn.Linear(5, 1))


def plain(steps: int) -> None:
    optimizer = torch.optim.SGD(NETWORK.parameters(), 0.5)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(NETWORK(X), Y).backward()
        optimizer.step()


def lightning(steps: int, is_lean: bool) -> None:
    """With the Trainer's defaults, or lean: no progress bar, checkpoints or collating of rows."""
    from lightning import LightningModule, Trainer

    class Module(LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.network = NETWORK

        def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
            loss = nn.functional.binary_cross_entropy_with_logits(self.network(batch[0]), batch[1])
            self.log("loss", loss)
            return loss

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters(), 0.5)

    with tempfile.TemporaryDirectory() as folder:
        spared = {"enable_progress_bar": False, "enable_checkpointing": False} if is_lean else {}
        trainer = Trainer(accelerator="cpu", max_steps=steps, default_root_dir=folder, **spared)
        trainer.fit(
            Module(), DataLoader([(X, Y)], None) if is_lean else DataLoader(TensorDataset(X, Y), len(X))
        )


if __name__ == "__main__":
    kind, steps = sys.argv[1], int(sys.argv[2])
    if kind == "plain":
        plain(steps)
    else:
        lightning(steps, is_lean=kind == "lean")
