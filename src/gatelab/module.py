"""The LightningModule. Edit it freely: the fast engines trace whatever it computes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler
from torchmetrics import MeanMetric

import gatelab
from gatelab.baselines import Baseline, Mean
from gatelab.finite_differences import FiniteDifferences
from gatelab.objectives import Objective, SigmoidBCE
from gatelab.sampling import Batch
from gatelab.schedules import Schedule
from population_trainer.core.errors import one_of


class GateModule(LightningModule):
    solved_accuracy = 1.0  # the share of the judged cells that must be right
    baseline: Baseline | None = None  # on measured data, a network must beat this instead
    weight_penalty = 0.0  # times the first layer's squared weights, to keep it from learning noise

    def __init__(
        self,
        head: nn.Module,
        objective: Objective | None = None,
        optimizer: Callable[..., torch.optim.Optimizer] | None = None,
        schedule: Schedule | Callable[..., LRScheduler] | None = None,
        gradients: FiniteDifferences | None = None,
        interval: str = "step",
        monitor: str = "val/loss",
    ) -> None:
        super().__init__()
        self.head = head
        self.objective = objective or SigmoidBCE()
        self.optimizer = optimizer or partial(torch.optim.SGD, lr=0.5)
        self.schedule = schedule
        self.gradients = gradients
        # When the scheduler steps, and the score that ReduceLROnPlateau watches.
        self.stepping = {
            "interval": one_of("module.interval", interval, ("step", "epoch")),
            "monitor": monitor,
        }
        # A weighted mean, because a row may stand for several samples and a don't-care for none.
        self.train_accuracy = MeanMetric(nan_strategy="ignore")

    def forward(self, x: Tensor) -> Tensor:
        return self.objective.output(self.head(x))

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        x, y, w = batch  # [rows, inputs], [rows, outputs], [rows, outputs]
        z = self.head(x)
        loss = self.objective.loss(z, y, w)
        if self.gradients:
            loss = self.gradients(loss, self.head, self.objective, batch)
        self.log("train/loss", loss)
        if not isinstance(self.baseline, Mean):  # a measured amount is neither right nor wrong
            self.train_accuracy(self.objective.is_right(z, y), w)
            self.log("train/accuracy", self.train_accuracy)
        if self.weight_penalty:
            first_layer = next(weight for weight in self.head.parameters() if weight.dim() > 1)
            loss = loss + self.weight_penalty * first_layer.square().sum()
        return loss

    def judge(self, batch: Batch) -> dict[str, Tensor]:
        """The scores behind every verdict, curve and early stop, on every engine."""
        x, y, w = batch
        z = self.head(x)
        if self.baseline:
            return {"loss": self.objective.loss(z, y, w), **self.baseline.judge(self.objective, z, y, w)}
        right = self.objective.is_right(z, y)
        accuracy, is_perfect = (w * right).sum() / w.sum(), (right | (w == 0)).all()
        return {
            "loss": self.objective.loss(z, y, w),
            "accuracy": accuracy,
            "solved": is_perfect if self.solved_accuracy == 1 else accuracy >= self.solved_accuracy,
        }

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._log_scores("val", batch)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._log_scores("test", batch)

    def predict_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return self(batch.x)

    def _log_scores(self, part: str, batch: Batch) -> None:
        scores = {f"{part}/{name}": score.float() for name, score in self.judge(batch).items()}
        self.log_dict(scores, batch_size=len(batch.x), sync_dist=True)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = self.optimizer(self.parameters())
        if self.schedule is None:
            return optimizer
        stepping: Any = {"scheduler": self.schedule(optimizer), **self.stepping}
        return {"optimizer": optimizer, "lr_scheduler": stepping}

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *options: Any, **parts: Any) -> Any:
        """Without a `head` to load it into, the first network is rebuilt from the checkpoint's config."""
        if "head" in parts:
            return super().load_from_checkpoint(checkpoint_path, *options, **parts)
        return gatelab.load(checkpoint_path).to(parts.get("map_location") or "cpu")
