"""A learning-rate schedule that the fast engines can trace."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR


class Scheduler(LambdaLR):
    """`factor` gives the factor on the rate from the number of updates, a float64 scalar, in torch ops."""

    def __init__(self, optimizer: Optimizer, factor: Callable[[Tensor], Tensor]) -> None:
        super().__init__(optimizer, lambda step: float(factor(torch.tensor(step).double())))
        self.factor = factor

    def state_dict(self) -> dict:
        # Checkpoints hold plain containers only, and the module builds the schedule again.
        return {key: value for key, value in super().state_dict().items() if key != "factor"}
