"""The two things that eager replaces so that all engines agree: a shuffle's order and the draws in a step."""

import random
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from torch.utils.data import DataLoader

from population_trainer.core import draws, randomness
from population_trainer.core.data.loaders import order_of
from population_trainer.core.state.kinds import GENERATORS, contents_of, refill
from population_trainer.core.state.snapshot import Snapshot


class SeededOrder:
    """Stands in for the `RandomSampler` of a loader, while that is the only one that is trained on."""

    def __init__(self, loader: DataLoader, trainer: Trainer, seed: int) -> None:
        self.loader, self.trainer, self.key = loader, trainer, randomness.stream(torch.tensor(seed), "order")

    def __len__(self) -> int:
        return len(self.loader.sampler)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[int]:
        if self.trainer.train_dataloader is self.loader and self.trainer.training:
            epoch = torch.tensor(self.trainer.current_epoch)
            yield from order_of(self.key, epoch, torch.arange(len(self)), len(self)).tolist()
        else:
            yield from self.loader.sampler


class SeededDraws(Callback):
    """Puts each training batch and each validation under `SeededRandomOps`."""

    def __init__(self, seed: int) -> None:
        self.key, self.drawing = draws.key_of(torch.tensor(seed)), ExitStack()

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        moment = trainer.fit_loop.total_batch_idx * trainer.world_size + trainer.global_rank
        self.drawing.enter_context(draws.SeededRandomOps(self.key, torch.tensor(moment)))

    def on_validation_start(self, trainer: Trainer, *_: Any) -> None:
        self.drawing.enter_context(
            draws.SeededRandomOps(self.key, torch.tensor(trainer.global_step), is_validation=True)
        )

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.drawing.close()

    def on_train_epoch_end(self, *_: Any, **__: Any) -> None:
        self.drawing.close()  # a module that leaves its epoch from `on_train_batch_start` ends no batch

    def on_validation_end(self, *_: Any, **__: Any) -> None:
        self.drawing.close()


class Generators:
    """The global random generators, and those that the data holds."""

    def __init__(self, data: Snapshot, device: torch.device) -> None:
        self.own = [place.value for place in data.places.values() if type(place.value) in GENERATORS]
        self.gpu = device if device.type == "cuda" else None
        self.remembered: dict[str, Any] = {}  # their states at named moments of this epoch

    def remember(self, moment: str) -> None:
        self.remembered[moment] = self.states()

    def states(self) -> dict[str, Any]:
        states = {"torch": torch.get_rng_state(), "numpy": np.random.get_state(), "python": random.getstate()}
        states["own"] = list(map(contents_of, self.own))
        return states | ({"gpu": torch.cuda.get_rng_state(self.gpu)} if self.gpu else {})

    def set(self, states: dict[str, Any]) -> None:
        torch.set_rng_state(states["torch"])
        np.random.set_state(states["numpy"])
        random.setstate(states["python"])
        for generator, state in zip(self.own, states["own"], strict=False):
            refill(generator, state)
        if self.gpu and "gpu" in states:
            torch.cuda.set_rng_state(states["gpu"], self.gpu)
