"""Steps `ReduceLROnPlateau` with each validation, where Lightning would step it sooner and fail."""

from collections.abc import Callable, Collection

from lightning import Trainer
from lightning.pytorch.utilities.types import LRSchedulerConfig

from population_trainer.core.history import LAST_STEP


class PacedPlateaus:
    def __init__(self, trainer: Trainer, validation_names: Callable[[], Collection[str]]) -> None:
        self.trainer, self.validation_names = trainer, validation_names
        self.paced: list[LRSchedulerConfig] = []

    def take_over(self) -> None:
        trainer = self.trainer
        for config in trainer.lr_scheduler_configs if trainer.lightning_module.automatic_optimization else ():
            would_fail = config.reduce_on_plateau and config.strict and _is_early(config, trainer)
            if would_fail and config.monitor in self.validation_names():
                config.frequency = LAST_STEP
                self.paced.append(config)

    def step(self) -> None:
        for config in self.paced:
            score = self.trainer.callback_metrics[str(config.monitor)]
            self.trainer.lightning_module.lr_scheduler_step(config.scheduler, score)


def _is_early(config: LRSchedulerConfig, trainer: Trainer) -> bool:
    """Whether its first step comes at an earlier batch than the first validation."""
    epoch = trainer.num_training_batches
    first_step = max(config.frequency, min(trainer.accumulate_grad_batches, epoch))
    first_validation = trainer.val_check_batch or LAST_STEP  # it has none if it goes by the clock
    if (epochs := trainer.check_val_every_n_epoch or 1) > 1:
        first_validation += (epochs - 1) * epoch
    return (config.frequency * epoch if config.interval == "epoch" else first_step) < first_validation
