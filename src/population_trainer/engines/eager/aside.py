"""Has Lightning validate a copy of a module, for scores at a step where the fit itself does not validate."""

from lightning import LightningModule, Trainer
from lightning.pytorch.loggers.logger import DummyLogger

from population_trainer.core import lightning_internals
from population_trainer.core.data.source import DataSource
from population_trainer.core.loop.seeded_draws import SeededDraws
from population_trainer.core.loop.trainers import SILENT, new_trainer
from population_trainer.core.state.copying import copy_of
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.tensors import Tensors

SAME_OPTIONS = "precision", "max_steps", "max_epochs", "limit_val_batches"


def validated_aside(
    module: LightningModule, trainer: Trainer, data_source: DataSource, seed: int, epoch: int
) -> Tensors:
    """What validation would log, where `trainer` stands. None of the user's callbacks sees it."""
    before, device, draws = Snapshot(module), trainer.strategy.root_device, SeededDraws(seed)
    twin = copy_of(module)
    own = new_trainer(
        {
            **SILENT,
            **{name: getattr(trainer, name) for name in SAME_OPTIONS},
            "accelerator": device.type,
            "devices": 1 if device.index is None else [device.index],
            "logger": DummyLogger(),
            "callbacks": [draws],
            "inference_mode": False,  # as within a fit
        }
    )
    # With several processes, the fit's loaders have only this one's share of the rows.
    loaders = trainer.val_dataloaders if trainer.world_size == 1 else None
    lightning_internals.seek(own, trainer.global_step, trainer.fit_loop.total_batch_idx + 1, epoch)
    try:
        with data_source.lent() as data, draws.drawing:
            lightning_internals.attach(own, twin, data)
            return lightning_internals.validated(own, loaders)
    finally:
        before.restore()  # the copy shares its globals and class attributes
