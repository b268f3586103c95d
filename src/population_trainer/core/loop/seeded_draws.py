"""The callback by which every engine gets the same draws."""

from contextlib import ExitStack
from typing import Any

import torch
from lightning import Callback, Trainer

from population_trainer.core.draws import SeededRandomOps, key_of


class SeededDraws(Callback):
    """Puts each training batch and each validation or test under `SeededRandomOps`."""

    def __init__(self, seed: int, is_recorded: bool = False) -> None:
        self.key, self.is_recorded, self.drawing = key_of(torch.tensor(seed)), is_recorded, ExitStack()

    def _draw_at(self, moment: int, is_validation: bool) -> None:
        ops = SeededRandomOps(self.key, torch.tensor(moment), is_validation, self.is_recorded)
        self.drawing.enter_context(ops)

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        batch, processes = trainer.fit_loop.total_batch_idx, trainer.world_size
        self._draw_at(batch if processes == 1 else batch * processes + trainer.global_rank, False)

    def on_validation_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._draw_at(trainer.global_step, True)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.drawing.close()

    def on_train_epoch_end(self, *_: Any, **__: Any) -> None:
        self.drawing.close()  # a module that leaves its epoch from `on_train_batch_start` ends no batch

    def on_validation_end(self, *_: Any, **__: Any) -> None:
        self.drawing.close()

    on_test_start, on_test_end = on_validation_start, on_validation_end
