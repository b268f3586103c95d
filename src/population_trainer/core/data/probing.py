"""Runs a user's data code without a trace left behind, and notes why another run of it might differ."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch
from lightning import LightningDataModule
from lightning.pytorch.utilities import CombinedLoader
from torch import nn

from population_trainer.core.data.variants import under_data_seed
from population_trainer.core.errors import Unsupported
from population_trainer.core.state.snapshot import OUTSIDE_WORLD, Snapshot, global_generators

#: Functions through which the system's randomness, a generator's state or a worker's number comes in.
UNREPEATABLE = {"urandom", "getpid", "seed", "initial_seed", "get_state", "getstate", "get_worker_info"}


def snapshot_of(data: Any) -> Snapshot:
    # A snapshot does not look into a library's own class, such as the data module that holds given loaders.
    things = data if type(data) is tuple else [data]
    opened = [parts_of(thing) for thing in things]
    return Snapshot(nn.Module(), data=opened if type(data) is tuple else opened[0])


def parts_of(thing: Any) -> Any:
    if isinstance(thing, CombinedLoader):
        return thing.flattened
    is_librarys = type(thing).__module__.startswith(("lightning.", "population_trainer."))
    return vars(thing) if is_librarys and isinstance(thing, LightningDataModule) else thing


@contextmanager
def undone(data: Any) -> Iterator[Snapshot]:
    """Gives the state that the data and the generators are put back to."""
    with under_data_seed():
        before = snapshot_of(data)
        try:
            yield before
        finally:
            before.restore()


@contextmanager
def without_trainer(data: LightningDataModule) -> Iterator[None]:
    """What the block reads from the Trainer would depend on the network or on the moment."""
    reads = []

    def trainer_of(reader: LightningDataModule) -> Any:
        reads.append(True)
        return vars(reader).get("trainer")

    trainer = property(trainer_of, lambda owner, value: vars(owner).update(trainer=value))
    with patch.object(type(data), "trainer", trainer, create=True):
        yield
    if reads:
        raise Unsupported("the data reads the Trainer")


def generator_states() -> Any:
    return global_generators(), torch.get_rng_state().numpy().tobytes()


@contextmanager
def noting_causes(data: LightningDataModule) -> Iterator[list[str]]:
    """Lists what the block does that makes its result depend on the network or on the moment."""
    causes: list[str] = []

    def note_call(frame: FrameType, event: str, called: Any) -> None:
        name = called.__name__ if event == "c_call" else frame.f_code.co_name
        if name == "get_worker_info" and frame.f_back.f_globals["__name__"].startswith("torch."):  # type: ignore[union-attr]
            return  # PyTorch's collating asks only where to put the batch
        if name in UNREPEATABLE or (event == "c_call" and called.__module__ in OUTSIDE_WORLD):
            causes.append(f"calls {name}()")

    before, profiler = generator_states(), sys.getprofile()
    with without_trainer(data):
        sys.setprofile(note_call)
        try:
            yield causes
        finally:
            sys.setprofile(profiler)
    if generator_states() != before:
        causes.append("draws random numbers")
