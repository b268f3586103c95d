"""Data as a pure function of a network's settings and of the step, which a trace can hold."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import torch
from lightning import LightningDataModule
from torch import Tensor

from population_trainer.core.tensors import Tensors


class NetworkData(NamedTuple):
    """All that one network's data depends on."""

    #: Each is a batch. "table" is what `judge` sees; "train", "val" and "test" are there if they exist.
    parts: dict[str, Any]
    keys: Tensors


class Sampler:
    """Its methods serve one network, in ops that `torch.vmap` can map over many."""

    batches_per_epoch: int
    validation_sizes: tuple[int, ...] = (1,)  # the batches of each loader
    has_short_batch = False  # the last of each epoch
    is_split = False  # then the parts other than the table are judged too
    judged_batches = 1  # how many training batches the judged rows would fill
    dtype = torch.float32

    @property
    def grid(self) -> dict[str, list[Any]]:
        """Settings that the data itself adds. Each combination is trained with every seed."""
        return {}

    @property
    def used_in_batch(self) -> Any:
        """An object of the user's whose code `batch` runs, so that its state must be watched."""
        return None

    def draw(self, settings: Tensors) -> NetworkData:
        raise NotImplementedError

    def batch(self, draw: NetworkData, step: Tensor, is_short: bool = False) -> Any:
        """What a network that has had `step` batches gets next."""
        raise NotImplementedError

    def validation_batch(self, draw: NetworkData, loader: int, index: int | Tensor) -> Any:
        """Only a batch that is neither the first nor the last has a tensor for its index."""
        return draw.parts.get("val", draw.parts["table"])

    def shard(self, batch: Any, rank: int, processes: int, module: Any) -> tuple[Any, float]:
        """One process's rows of a batch, and the factor on its gradient in the sum over all processes."""
        raise NotImplementedError

    def merged(self) -> "Sampler | None":
        """A sampler that serves each distinct sample once, with its count as a factor of the batch's `w`."""
        return None


class SampledDataModule(LightningDataModule):
    """A data module that can give each network data of its own. Its loaders serve one network at a time."""

    def __init__(self, sampler: Sampler) -> None:
        super().__init__()
        self.sampler = sampler
        #: How many batches were served, which with the seed decides the next one.
        self.step = 0

    @cached_property
    def rows(self) -> NetworkData:
        """What the loaders serve: the data of seed 0, until `serve` chooses another network."""
        return self.sampler.draw({"seed": torch.tensor(0)})

    def serve(self, settings: Tensors) -> None:
        self.rows, self.step = self.sampler.draw(settings), 0

    def state_dict(self) -> dict[str, int]:
        return {"step": self.step}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.step = state_dict["step"]


class EpochLoader:
    """The training loader. A DataLoader would cost more per batch than the update does."""

    def __init__(self, data: SampledDataModule) -> None:
        self.data = data

    def __len__(self) -> int:
        return self.data.sampler.batches_per_epoch

    def __iter__(self) -> Iterator[Any]:
        for _ in range(len(self)):
            self.data.step += 1
            yield self.data.sampler.batch(self.data.rows, torch.tensor(self.data.step - 1))


class SingleBatchLoader:
    """A loader of one batch."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Any]:
        yield self.batch
