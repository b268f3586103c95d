"""Heads, modules and callbacks as users might write them."""

import os
import random

import numpy as np
import torch
from lightning import Callback
from torch import nn

from gatelab import GateModule
from gatelab.heads import MLP
from gatelab.objectives import SigmoidBCE
from gatelab.tasks.task import Task


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.into, self.inner, self.out = nn.Linear(inputs, 4), nn.Linear(4, 4), nn.Linear(4, outputs)
        self.norm, self.gain = nn.LayerNorm(4), nn.Parameter(torch.tensor(1.0))
        self.unused = nn.Parameter(torch.ones(2))
        self.register_buffer("phase", torch.rand(4), persistent=False)

    def forward(self, x):
        x = (self.into(x) + self.phase).sin()
        return self.out(self.norm(x + nn.functional.silu(self.inner(x)))) * self.gain


class Stack(nn.Sequential):
    middle = nn.Tanh

    def __init__(self, inputs, outputs):
        super().__init__(nn.Linear(inputs, 4, bias=False), self.middle(), nn.Tanh(), nn.Linear(4, outputs))


class Normalised(Stack):
    def middle(self):
        return nn.BatchNorm1d(4)


class Dropping(Stack):
    middle = nn.Dropout


class RunningMaximum(Stack):
    def forward(self, x):
        return self[3](self[0](x).cummax(1).values)


class Branching(Stack):
    def forward(self, x):
        z = super().forward(x)
        return z if z.sum() > 0 else 2 * z


class Sign(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.sign())
    backward = staticmethod(lambda _, gradient: gradient)


class StraightThrough(Stack):
    def forward(self, x):
        return self[3](Sign.apply(self[0](x) + 0.1))


class HiddenRandomFeatures(Stack):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.shift = torch.randn(inputs)

    def forward(self, x):
        return super().forward(x + self.shift)


class Reinitialised(MLP):
    def __init__(self, inputs, outputs, seed=None):
        super().__init__(inputs, outputs, seed=seed)
        nn.init.orthogonal_(self.layers[0].weight)


class Focal(SigmoidBCE):
    def losses(self, z, y):
        return (z.sigmoid() - y).abs() ** 2 * super().losses(z, y)


class Scaled(GateModule):
    """Each subclass multiplies the loss by something."""

    def training_step(self, batch, batch_idx):
        return super().training_step(batch, batch_idx) * self.factor(batch, batch_idx)


class Penalised(GateModule):
    def training_step(self, batch, batch_idx):
        penalty = sum(parameter.square().sum() for parameter in self.parameters())
        self.log("penalty", penalty.item())
        return {"loss": super().training_step(batch, batch_idx) + 0.01 * penalty}

    def validation_step(self, batch, batch_idx):
        self.log("val/largest", self(batch.x).max(), batch_size=1)


class Pulled(GateModule):
    """Python multiplies two of its floats, one is in its picture, and the last needs a single value."""

    def __init__(self, *parts, pull: float, times: float, gain: float, power: float):
        super().__init__(*parts)
        self.strength, self.power = pull * times, power
        self.head.register_forward_hook(lambda _head, _inputs, z: z * gain)

    def training_step(self, batch, batch_idx):
        penalty = self.head.layers[0].weight.abs().pow(self.power).sum()
        return super().training_step(batch, batch_idx) + self.strength * penalty


class Unweighted(GateModule):
    def training_step(self, batch, batch_idx):
        return nn.functional.binary_cross_entropy_with_logits(self.head(batch.x), batch.y)


class Clamping(Scaled):
    def factor(self, batch, batch_idx):
        self.head.layers[0].bias.data.clamp_(-0.1, 0.1)
        return 1


class TwoRates(GateModule):
    def configure_optimizers(self):
        first, last = self.head.layers
        return self.optimizer([{"params": first.parameters(), "lr": 0.01}, {"params": last.parameters()}])


class LateSwitch(Scaled):
    def factor(self, batch, batch_idx):
        return 0.5 if self.global_step > 1000 else 1


class ByEpoch(Scaled):
    def factor(self, batch, batch_idx):
        return 1 / (1 + self.current_epoch)


class ByBatch(Scaled):
    def factor(self, batch, batch_idx):
        return 2 if batch_idx == 1 else 1


class Counting(Scaled):
    seen = 0

    def factor(self, batch, batch_idx):
        self.seen += 1
        return 1 / self.seen


class TensorCounting(Scaled):
    def __init__(self, *parts):
        super().__init__(*parts)
        self.seen = torch.zeros(())

    def factor(self, batch, batch_idx):
        return 1 / self.seen.add_(1)


class CountingInTheEnvironment(Scaled):
    def factor(self, batch, batch_idx):
        os.environ["CALLS"] += "."
        return 1 + len(os.environ["CALLS"]) % 7


class ShrinkingItsBatch(GateModule):
    def training_step(self, batch, batch_idx):
        batch.x.mul_(0.9)
        return super().training_step(batch, batch_idx)


class PythonRandom(Scaled):
    def factor(self, batch, batch_idx):
        return random.random()


class NumpyRandom(Scaled):
    def factor(self, batch, batch_idx):
        return np.random.rand()


class Listing(Scaled):
    def factor(self, batch, batch_idx):
        return abs(self.head(batch.x).tolist()[0][0])


class ThroughNumpy(Scaled):
    def factor(self, batch, batch_idx):
        return float(abs(self.head(batch.x).detach().numpy()).mean())


class Reassigning(Scaled):
    def factor(self, batch, batch_idx):
        self.head.layers[0].bias.data = self.head.layers[0].bias.data * 0.9
        return 1


class EpochLogging(Scaled):
    def factor(self, batch, batch_idx):
        self.log("mean input", batch.x.mean(), on_epoch=True, batch_size=1)
        return 1


class Hooked(GateModule):
    def on_train_batch_end(self, *_):
        self.head.layers[0].weight.detach().mul_(0.9)


class Plateau(GateModule):
    def configure_optimizers(self):
        optimizer = self.optimizer(self.parameters())
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(
            optimizer, patience=1, threshold=0.5, factor=0.8
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "train/loss"}}


class ShrinkingValidation(GateModule):
    def validation_step(self, batch, batch_idx):
        self.head.layers[0].weight.detach().mul_(0.5)


class Shrinker(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        module.head.layers[0].weight.detach().mul_(0.9)


class Failing(Stack):
    """Fails, or kills its process, once it trains."""

    def __init__(self, inputs, outputs, trouble="none"):
        super().__init__(inputs, outputs)
        self.trouble = trouble

    def forward(self, x):
        if self.trouble == "raise":
            raise RuntimeError("this head is broken")
        if self.trouble == "die":
            os._exit(9)
        return super().forward(x)


class OwnRate(GateModule):
    def __init__(self, head, objective, optimizer, *rest):
        super().__init__(head, objective, optimizer, *rest)
        self.rate = optimizer.keywords["lr"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.rate)


class ScaledByRate(Scaled):
    def factor(self, batch, batch_idx):
        return 1 + self.optimizer.keywords["lr"]


class StoppingValidation(GateModule):
    def validation_step(self, batch, batch_idx):
        if self.judge(batch)["loss"] < 0.7:
            self.trainer.should_stop = True


class CalibratingValidation(GateModule):
    def validation_step(self, batch, batch_idx):
        self.objective.threshold = 0.3


class OneCycle(GateModule):
    def configure_optimizers(self):
        optimizer = self.optimizer(self.parameters())
        cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, self.trainer.estimated_stepping_batches)
        return [optimizer], [{"scheduler": cycle, "interval": "step"}]


class RandomActivation(Stack):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.activation = random.choice([torch.sin, torch.tanh])

    def forward(self, x):
        return self[3](self.activation(self[0](x)))


class Annealing(Stack):
    gain = 1.0

    def forward(self, x):
        self.gain += 0.1 * self.training
        return self.gain * super().forward(x)

    def get_extra_state(self):
        return self.gain

    def set_extra_state(self, state):
        self.gain = state


class LateStart(torch.optim.SGD):
    updates = 0

    def step(self, closure):
        self.updates += 1
        return super().step(closure) if self.updates < 1000 else closure()


class Tilted(Task):
    """Its table depends on a float."""

    def __init__(self, tilt):
        super().__init__("tilted", ["a", "b"], ["y"])
        self.tilt = tilt

    def label(self, x):
        return (x.sum(1, keepdim=True) > self.tilt).to(x.dtype)


class LogsLate(GateModule):
    def training_step(self, batch, batch_idx):
        if self.global_step >= 5:
            self.log("late", torch.ones(()) * self.global_step)
        return super().training_step(batch, batch_idx)
