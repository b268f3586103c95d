"""Gradient descent sharpens a network until the Hessian's top eigenvalue is 2 / rate (Cohen et al., 2021)."""

from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import pandas as pd
import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import gatelab

X = torch.linspace(-1, 1, 20)[:, None]
Y = 16 * X**5 - 20 * X**3 + 5 * X  # the fifth Chebyshev polynomial
RATES, STEPS = [0.05, 0.1, 0.2], 40_000


class Curve(LightningModule):
    def __init__(self, lr: float) -> None:
        super().__init__()
        self.lr, self.net = lr, nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        self.log("train_loss", loss := nn.functional.mse_loss(self.net(batch[0]), batch[1]))
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), self.lr)


def sharpness(module: Curve) -> Tensor:
    def loss(flat: Tensor) -> Tensor:
        parts = zip(own.items(), flat.split([p.numel() for p in own.values()]), strict=True)
        weights = {name: part.view_as(p) for (name, p), part in parts}
        return nn.functional.mse_loss(torch.func.functional_call(module.net, weights, X), Y)

    own = dict(module.net.named_parameters())
    hessian = torch.func.jacrev(torch.func.grad(loss))(nn.utils.parameters_to_vector(own.values()))
    return torch.linalg.eigvalsh(hessian)[-1]


with TemporaryDirectory() as root:
    trainer = gatelab.PopulationTrainer(8, max_steps=STEPS, checkpoint_every=1000, default_root_dir=root)
    trainer.fit(Curve, DataLoader(TensorDataset(X, Y), len(X)), grid={"lr": RATES})
    saved = [gatelab.load_population(file, Curve) for file in Path(root).rglob("step_*.ckpt")]
table = pd.concat(each.results().assign(sharpness=each.map(sharpness).numpy()) for each in saved)
print(table[table.steps == STEPS].groupby("lr")["sharpness"].agg(["min", "median", "max"]))

axes = plt.figure(layout="constrained").add_subplot(xlabel="update", ylabel="top eigenvalue of the Hessian")
for k, (lr, rows) in enumerate(table.groupby("lr")):
    axes.plot(rows.pivot(index="steps", columns="seed", values="sharpness"), color=f"C{k}", alpha=0.5)
    axes.axhline(2 / lr, color=f"C{k}", linestyle="--", label=f"rate {lr}")
axes.legend(title="Dashes mark 2 / rate")
Path("outputs").mkdir(exist_ok=True)
plt.savefig("outputs/edge_of_stability.png")
