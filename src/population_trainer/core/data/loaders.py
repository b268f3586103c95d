"""Reads a DataLoader's rows into a sampler, where they are proved to be the same in every epoch."""

import itertools
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from lightning import LightningDataModule
from lightning.pytorch.utilities import CombinedLoader
from lightning.pytorch.utilities.data import sized_len
from torch import Tensor
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    Subset,
    TensorDataset,
    default_collate,
)

from population_trainer.core import randomness
from population_trainer.core.data import probing
from population_trainer.core.data.sampler import NetworkData, Sampler
from population_trainer.core.errors import InputError, Unsupported
from population_trainer.core.tensors import Tensors
from population_trainer.core.torch_internals import tree_leaves, tree_map

LONGEST_STREAM = 10_000  # batches, of a loader with no length that is judged
MOST_VALUES = 100_000_000  # of a dataset that is read into memory


def is_shuffled(loader: Any) -> bool:
    """Whether it is what `DataLoader(dataset, batch_size, shuffle=True)` makes."""
    if not _is_batched(loader) or type(order := loader.batch_sampler.sampler) is not RandomSampler:
        return False
    return not order.replacement and order.generator is None and len(order) == len(loader.dataset)


def _is_batched(loader: Any) -> bool:
    is_plain = type(loader) is DataLoader and not isinstance(loader.dataset, IterableDataset)
    return is_plain and type(loader.batch_sampler) is BatchSampler


def order_of(key: Tensor, epoch: Tensor, places: Tensor, rows: int) -> Tensor:
    return randomness.shuffled(randomness.stream(key, epoch), places, rows)


class Rows(Sampler):
    """Every network has the same rows, and a shuffling loader gives each its own order."""

    def __init__(self, data: LightningDataModule, train: Any, val: Any) -> None:
        rows = _rows_of(data, train, "training")
        self.is_shuffled, self.size = is_shuffled(train), train.batch_sampler.batch_size
        self.count, self.batches_per_epoch = len(train.dataset), len(train)
        self.has_short_batch = self.size < self.count < self.batches_per_epoch * self.size
        self.parts = {"train": rows, "table": rows if val is None else _rows_of(data, val, "validation")}
        self.val_starts = range(0) if val is None else _starts_of(val)
        if val is not None and is_shuffled(val):
            raise Unsupported("the validation loader shuffles; give it shuffle=False")

    def draw(self, settings: Tensors) -> NetworkData:
        return NetworkData(self.parts, {"order": randomness.stream(settings["seed"], "order")})

    def batch(self, draw: NetworkData, step: Tensor, is_short: bool = False) -> Any:
        if self.count <= self.size and not self.is_shuffled:
            return draw.parts["train"]
        size = self.count % self.size if is_short or self.count < self.size else self.size
        epoch, index = step // self.batches_per_epoch, step % self.batches_per_epoch
        places = (index * self.size + torch.arange(size)).clamp(max=self.count - 1)
        rows = order_of(draw.keys["order"], epoch, places, self.count) if self.is_shuffled else places
        return tree_map(lambda column: column[rows], draw.parts["train"])

    def validation_batches(self, draw: NetworkData) -> list[Any]:
        return [
            tree_map(
                lambda column, start=start: column[start : start + self.val_starts.step], draw.parts["table"]
            )
            for start in self.val_starts
        ]


def _starts_of(loader: DataLoader) -> range:
    size = loader.batch_sampler.batch_size  # type: ignore[union-attr]
    return range(0, len(loader) * size, size)


def _rows_of(data: LightningDataModule, loader: Any, role: str) -> Any:
    """All its rows as one batch. Reading them must change nothing, so that every epoch reads the same."""
    is_ordered = _is_batched(loader) and type(loader.batch_sampler.sampler) is SequentialSampler
    if not (is_ordered or is_shuffled(loader)):
        raise Unsupported(f"the {role} loader is not one DataLoader with a batch_size, in order or shuffled")
    if loader.collate_fn is not default_collate or loader.worker_init_fn:
        raise Unsupported(f"the {role} loader has a collate_fn or a worker_init_fn of its own")
    dataset = loader.dataset
    if _is_only_a_container(dataset):
        return _read(dataset, role, nullcontext([]))
    with probing.undone(dataset) as before:
        for place in before.places.values():
            if hasattr(type(place.value), "__getitems__") and type(place.value) is not Subset:
                raise Unsupported(f"the {role} dataset has __getitems__, so a row may depend on its batch")
        rows = _read(dataset, role, probing.noting_causes(data))
        for path in before.opaque + before.differences(before.again()):
            raise Unsupported(f"reading the {role} rows may change {path}, so they may differ between epochs")
    return rows


def _is_only_a_container(dataset: Any) -> bool:
    """Then no code of the user's makes its rows, which spares watching that."""
    if type(dataset) is Subset:
        return _is_only_a_container(dataset.dataset)
    return type(dataset) in (list, tuple, Tensor, TensorDataset)


def _read(dataset: Any, role: str, watching: AbstractContextManager[list[str]]) -> Any:
    first = tree_leaves(default_collate([dataset[0]]))
    if not all(isinstance(column, Tensor) for column in first):
        raise Unsupported(f"the {role} rows hold something other than numbers")
    if len(dataset) * sum(map(torch.numel, first)) > MOST_VALUES:
        raise Unsupported(f"the {role} rows hold over {MOST_VALUES:,} values")
    with watching as causes:
        rows = [dataset[index] for index in range(len(dataset))]
    for cause in causes:
        raise Unsupported(f"reading the {role} rows {cause}, so they may differ between epochs")
    return default_collate(rows)


def each_of(loaders: Any) -> list[Any]:
    """Lightning takes one loader, or several in any lists and dictionaries."""
    return loaders.flattened if isinstance(loaders, CombinedLoader) else tree_leaves(loaders) or [None]


def as_one_batch(loader: Any) -> Any:
    batches = list(itertools.islice(loader, sized_len(loader) or LONGEST_STREAM))
    if sized_len(loader) is None and len(batches) == LONGEST_STREAM:
        raise InputError("judge sees all its rows at once, and they do not end; give it a validation loader.")
    return tree_map(lambda *columns: torch.cat(columns), *batches)
