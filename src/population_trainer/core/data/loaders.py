"""Reads a DataLoader's rows into a sampler, where they are proved to be the same in every epoch."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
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
from population_trainer.core.loop import limits
from population_trainer.core.state.snapshot import Snapshot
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


class SeededOrder:
    """Stands in for the `RandomSampler` of a loader. `epoch` gives None while it is not trained on."""

    def __init__(self, loader: DataLoader, seed: int, epoch: Callable[[], int | None]) -> None:
        self.sampler: Any = loader.sampler
        self.epoch, self.key = epoch, randomness.stream(torch.tensor(seed), "order")

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[int]:
        if (epoch := self.epoch()) is None:
            yield from self.sampler
        else:
            yield from order_of(self.key, torch.tensor(epoch), torch.arange(len(self)), len(self)).tolist()


class Validated(Sampler):
    """Every network is validated on the same rows."""

    def __init__(self, data: LightningDataModule, val: Any, options: Mapping[str, Any]) -> None:
        self.val = [] if val is None else each_of(val)
        if any(map(is_shuffled, self.val)):
            raise Unsupported("the validation loader shuffles; give it shuffle=False")
        self.parts: dict[str, Any] = {}
        self.sizes: list[int | None] = []  # of each loader's batches, or None if they are kept one by one
        counts = []
        for place, loader in enumerate(self.val):
            try:
                self.parts[_part_of(place)], count = _rows_of(data, loader, "validation"), len(loader)
                self.sizes.append(loader.batch_sampler.batch_size)
            except (Unsupported, RuntimeError):
                self.parts[f"batches {place}"] = batches = _batches_of(data, loader)
                self.sizes.append(None)
                count = len(batches)
            counts.append(limits.batches_allowed(options, count, "val"))
        self.validation_sizes = tuple(counts)

    def validation_batch(self, draw: NetworkData, loader: int, index: int | Tensor) -> Any:
        if (size := self.sizes[loader]) is None:
            if isinstance(index, Tensor):
                raise Unsupported("its many batches are not rows of one table")
            return draw.parts[f"batches {loader}"][index]
        start = index * size
        rows = start + torch.arange(size) if isinstance(start, Tensor) else slice(start, start + size)
        return tree_map(lambda column: column[rows], draw.parts[_part_of(loader)])


class Rows(Validated):
    """Every network has the same rows, and a shuffling loader gives each its own order."""

    def __init__(self, data: LightningDataModule, train: Any, val: Any, options: Mapping[str, Any]) -> None:
        rows = _rows_of(data, train, "training")
        super().__init__(data, val, options)
        self.parts = {"train": rows, "table": rows} | self.parts
        self.is_shuffled = is_shuffled(train) and not options.get("overfit_batches")
        self.count, self.size = len(tree_leaves(rows)[0]), train.batch_sampler.batch_size
        self.batches_per_epoch = limits.batches_allowed(options, len(train))
        self.has_short_batch = self.size < self.count < self.batches_per_epoch * self.size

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


def _part_of(loader: int) -> str:
    return f"validation {loader}" if loader else "table"


def _rows_of(data: LightningDataModule, loader: Any, role: str) -> Any:
    """All its rows as one batch. Reading them must change nothing, so that every epoch reads the same."""
    is_ordered = _is_batched(loader) and type(loader.batch_sampler.sampler) is SequentialSampler
    if not (is_ordered or is_shuffled(loader)):
        raise Unsupported(f"the {role} loader is not one DataLoader with a batch_size, in order or shuffled")
    if loader.worker_init_fn:
        raise Unsupported(f"the {role} loader has a worker_init_fn")
    if loader.collate_fn is default_collate and (rows := _held_rows(loader.dataset)) is not None:
        return rows
    with _reading(data, loader, role) as (before, noting_causes):
        kinds = (type(place.value) for place in before.places.values())
        is_by_batch = any(hasattr(kind, "__getitems__") and kind is not Subset for kind in kinds)
        if is_shuffled(loader) and (is_by_batch or loader.collate_fn is not default_collate):
            raise Unsupported(f"a {role} row may depend on the others of its batch")
        return _read(loader, role, noting_causes())


def _batches_of(data: LightningDataModule, loader: Any) -> list[Any]:
    if sized_len(loader) is None or getattr(loader, "num_workers", False):
        raise Unsupported("the validation loader has no length, or has workers that may draw")
    with _reading(data, loader, "validation") as (_, noting_causes):
        iterator = iter(loader)  # which draws a seed for workers
        noting_causes()
        batches = list(iterator)
    if not all(isinstance(leaf, Tensor) for leaf in tree_leaves(batches)):
        raise Unsupported("the validation batches hold something other than tensors")
    return batches


@contextmanager
def _reading(
    data: LightningDataModule, loader: Any, role: str
) -> Iterator[tuple[Snapshot, Callable[[], list[str]]]]:
    """Gives the loader's state, and a function that starts to note why another reading might differ."""
    noted: list[list[str]] = []

    def note() -> list[str]:
        noted.append(noting.enter_context(probing.noting_causes(data)))
        return noted[0]

    with probing.undone(loader) as before:
        check_holds_no_network(before, role)
        with ExitStack() as noting:
            yield before, note
        changed = before.opaque + before.differences(before.again())
        for cause in noted[0] + [f"may change {path}" for path in changed]:
            raise Unsupported(f"reading the {role} rows {cause}, so they may differ between epochs")


def check_holds_no_network(data: Snapshot, role: str) -> None:
    if any(isinstance(place.value, torch.nn.Parameter) for place in data.places.values()):
        raise Unsupported(f"the {role} data holds a network, which may be the one in training")


def _held_rows(dataset: Any) -> Any:
    """None unless it is a mere container of tensors, so that no code of the user's makes its rows."""
    if type(dataset) is Subset and (rows := _held_rows(dataset.dataset)) is not None:
        return tree_map(lambda column: column[torch.as_tensor(dataset.indices)], rows)
    if type(dataset) is TensorDataset:
        return [column.detach().cpu() for column in dataset.tensors]
    return dataset.detach().cpu() if type(dataset) is Tensor else None


def _read(loader: DataLoader, role: str, causes: list[str]) -> Any:
    """In the loader's batches, and in order. It gives up at the first of the `causes`."""
    dataset: Any = loader.dataset
    size, batches = loader.batch_sampler.batch_size, []  # type: ignore[union-attr]
    for indices in BatchSampler(range(len(dataset)), size, drop_last=False):
        rows = (
            dataset.__getitems__(indices)
            if hasattr(dataset, "__getitems__")
            else [dataset[k] for k in indices]
        )
        batches.append(loader.collate_fn(rows))
        columns = tree_leaves(batches[-1])
        if not all(isinstance(column, Tensor) and column.shape[:1] == (len(indices),) for column in columns):
            raise Unsupported(
                f"the {role} batches hold something other than a tensor with a place for each row"
            )
        if sum(map(torch.numel, columns)) * len(dataset) > MOST_VALUES * len(indices):
            raise Unsupported(f"the {role} rows hold over {MOST_VALUES:,} values")
        if causes:
            break
    return tree_map(lambda *columns: torch.cat(columns), *batches)


def each_of(loaders: Any) -> list[Any]:
    """Lightning takes one loader, or several in any lists and dictionaries."""
    return loaders.flattened if isinstance(loaders, CombinedLoader) else tree_leaves(loaders) or [None]


def as_one_batch(loader: Any) -> Any:
    batches = list(itertools.islice(loader, sized_len(loader) or LONGEST_STREAM))
    if sized_len(loader) is None and len(batches) == LONGEST_STREAM:
        raise InputError("judge sees all its rows at once, and they do not end; give it a validation loader.")
    return tree_map(lambda *columns: torch.cat(columns), *batches)
