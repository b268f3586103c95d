"""The commonest Lightning program, on rows of the size of MNIST's: one side of it, for its own process.

Run as `digits_sized.py SIDE NETWORKS [ROWS]`. It prints the seconds of the fit, with any compiling.
"""

import sys
import time
from importlib import import_module

import torch
from lightning import LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

BATCH, EPOCHS, HELD_OUT = 64, 2, 5000
QUIET = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu"}


class Classifier(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(784, 32), nn.ReLU(), nn.Linear(32, 10))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch: list[Tensor]) -> None:
        self.log("val/loss", self.training_step(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def loaders(x: Tensor, y: Tensor) -> tuple[DataLoader, DataLoader]:
    train, val = TensorDataset(x[HELD_OUT:], y[HELD_OUT:]), TensorDataset(x[:HELD_OUT], y[:HELD_OUT])
    return DataLoader(train, BATCH, shuffle=True), DataLoader(val, BATCH)


def with_stock(networks: int, x: Tensor, y: Tensor) -> None:
    for _ in range(networks):
        Trainer(max_epochs=EPOCHS, enable_checkpointing=False, **QUIET).fit(Classifier(), *loaders(x, y))


def with_gatelab(networks: int, x: Tensor, y: Tensor) -> None:
    from population_trainer import PopulationTrainer

    PopulationTrainer(networks, max_epochs=EPOCHS, **QUIET).fit(Classifier, *loaders(x, y))


def with_jax(networks: int, x: Tensor, y: Tensor) -> None:
    import jax
    import jax.numpy as jnp
    from jax_peer import predict, update

    def loss(parameters: list, rows: jax.Array, labels: jax.Array) -> jax.Array:
        logits = jax.nn.log_softmax(predict(parameters, rows, "relu", 0))
        return -jnp.take_along_axis(logits, labels[:, None], 1).mean()

    def train(key: jax.Array, x: jax.Array, y: jax.Array) -> list:
        def step(state: list, given: tuple) -> tuple[list, None]:
            count, rows = given
            gradients = jax.grad(loss)([p for p, _ in state], x[rows], y[rows])
            return [
                update("adam", 0.001, count, p, g, s) for (p, s), g in zip(state, gradients, strict=True)
            ], None

        def epoch(state: list, number: jax.Array) -> tuple[list, jax.Array]:
            order = HELD_OUT + jax.random.permutation(jax.random.fold_in(key, number), len(x) - HELD_OUT)
            batches = order[: len(order) // BATCH * BATCH].reshape(-1, BATCH)
            state, _ = jax.lax.scan(step, state, (number * len(batches) + jnp.arange(len(batches)), batches))
            return state, loss([p for p, _ in state], x[:HELD_OUT], y[:HELD_OUT])

        starts = [0.03 * jax.random.normal(key, shape) for shape in ((32, 784), (32,), (10, 32), (10,))]
        return jax.lax.scan(epoch, [(p, (jnp.zeros_like(p),) * 2) for p in starts], jnp.arange(EPOCHS))

    keys = jax.random.split(jax.random.key(0), networks)
    jax.block_until_ready(jax.jit(jax.vmap(train, (0, None, None)))(keys, x.numpy(), y.numpy()))


if __name__ == "__main__":
    side, networks, rows, *_ = *sys.argv[1:], 55_000
    x = torch.rand(int(rows) + HELD_OUT, 784)
    import_module(
        {"gatelab": "population_trainer.engines.trainer", "jax": "jax"}.get(side, "torch")
    )  # before the clock starts
    start = time.perf_counter()
    {"stock": with_stock, "gatelab": with_gatelab, "jax": with_jax}[side](
        int(networks), x, x[:, :10].argmax(1)
    )
    print(time.perf_counter() - start)
