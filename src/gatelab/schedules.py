"""Learning-rate schedules: each is the factor on the rate after a number of updates."""

import math

from torch import Tensor
from torch.optim import Optimizer

from population_trainer.core.errors import number, whole_number
from population_trainer.core.loop.scheduling import Scheduler


class Schedule:
    def factor(self, step: Tensor) -> Tensor:
        """`step` is a float64 scalar. Use torch ops on it, so that the schedule can be traced."""
        raise NotImplementedError

    def __call__(self, optimizer: Optimizer) -> Scheduler:
        return Scheduler(optimizer, self.factor)


class Cosine(Schedule):
    """Up in a straight line for `warmup` updates, then down half a cosine to `final` at `steps`."""

    def __init__(self, steps: int, warmup: int = 0, final: float = 0.0) -> None:
        self.steps = whole_number("schedule.steps", steps, 1)
        self.warmup = whole_number("schedule.warmup", warmup, 0, steps - 1)
        self.final = number("schedule.final", final, 0, 1)

    def factor(self, step: Tensor) -> Tensor:
        done = ((step - self.warmup) / (self.steps - self.warmup)).clamp(0, 1)
        decay = self.final + (1 - self.final) * (1 + (math.pi * done).cos()) / 2
        return decay * ((step + 1) / (self.warmup + 1)).clamp(max=1)


class StepDecay(Schedule):
    """Multiply by `gamma` after every `every` updates."""

    def __init__(self, gamma: float, every: int = 1) -> None:
        self.gamma = number("schedule.gamma", gamma, 0, 1)
        self.every = whole_number("schedule.every", every, 1)

    def factor(self, step: Tensor) -> Tensor:
        return self.gamma ** (step / self.every).floor()
