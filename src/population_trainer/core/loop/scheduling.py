"""When Lightning steps a scheduler, and a schedule that the fast engines can trace."""

from collections.abc import Callable, Sequence

import torch
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from population_trainer.core.loop.cadence import Cadence


class Scheduler(LambdaLR):
    """`factor` gives the factor on the rate from the number of updates, a float64 scalar, in torch ops."""

    def __init__(self, optimizer: Optimizer, factor: Callable[[Tensor], Tensor]) -> None:
        super().__init__(optimizer, lambda step: float(factor(torch.tensor(step).double())))
        self.factor = factor

    def state_dict(self) -> dict:
        # Checkpoints hold plain containers only, and the module builds the schedule again.
        return {key: value for key, value in super().state_dict().items() if key != "factor"}


def traced_factor(configs: Sequence[LRSchedulerConfig]) -> Callable[[Tensor], Tensor] | None:
    """The factor, if the whole schedule is one `Scheduler` that steps with each update."""
    if len(configs) != 1 or type(scheduler := configs[0].scheduler) is not Scheduler:
        return None
    return scheduler.factor if (configs[0].interval, configs[0].frequency) == ("step", 1) else None


def step_after(update: int, configs: Sequence[LRSchedulerConfig], cadence: Cadence) -> None:
    """Steps the schedulers that read no score, as Lightning does after this update."""
    epoch, place = divmod(update, cadence.updates)
    counts = {"step": min((place + 1) * cadence.accumulated, cadence.batches)}
    if place + 1 == cadence.updates:
        counts["epoch"] = epoch + 1
    for interval, count in counts.items():
        for config in configs:
            if config.interval == interval and count % config.frequency == 0 and not config.reduce_on_plateau:
                config.scheduler.step()  # type: ignore[call-arg]


def period_of(config: LRSchedulerConfig, cadence: Cadence) -> int | None:
    """The updates between two steps of a scheduler, if they are always as many."""
    if config.interval == "epoch":
        return config.frequency * cadence.updates
    is_regular = config.frequency == 1 or (
        cadence.accumulated == 1 and cadence.batches % config.frequency == 0
    )
    return config.frequency if is_regular else None
