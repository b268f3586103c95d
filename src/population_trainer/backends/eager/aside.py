"""Has Lightning validate a copy of a module, for scores at a step where the fit itself does not validate."""

from lightning import LightningModule, Trainer
from lightning.pytorch.loggers.logger import DummyLogger

from population_trainer.backends.eager.randomness import SeededDraws
from population_trainer.data.feed import Feed
from population_trainer.lightning_trainers import SILENT, new_trainer
from population_trainer.state.copying import copy_of
from population_trainer.state.snapshot import Snapshot
from population_trainer.tensors import Tensors
from population_trainer.tracing import private


def validated_aside(module: LightningModule, trainer: Trainer, feed: Feed, seed: int, epoch: int) -> Tensors:
    """What validation would log, where `trainer` stands. None of the user's callbacks sees it."""
    before, device, draws = Snapshot(module), trainer.strategy.root_device, SeededDraws(seed)
    twin = copy_of(module)
    options = {
        name: getattr(trainer, name) for name in ("precision", "max_steps", "max_epochs", "limit_val_batches")
    }
    options |= {"accelerator": device.type, "devices": 1 if device.index is None else [device.index]}
    own = new_trainer(
        options | SILENT | {"logger": DummyLogger(), "callbacks": [draws], "inference_mode": False}
    )
    private.seek(own, trainer.global_step, trainer.fit_loop.total_batch_idx + 1, epoch)
    try:
        with feed.lent() as data, draws.drawing:
            private.attach(own, twin, data)
            # With several processes, the fit's loaders have only this one's share of the rows.
            return private.validated(own, trainer.val_dataloaders if trainer.world_size == 1 else None)
    finally:
        before.restore()  # the copy shares its globals and class attributes
