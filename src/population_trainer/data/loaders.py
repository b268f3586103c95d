"""Reads a DataLoader's rows into a sampler, and gives any loader an order that can be resumed."""

from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    default_collate,
)

from population_trainer import randomness
from population_trainer.data.sampler import Draw, Sampler
from population_trainer.errors import Unsupported
from population_trainer.seeding import seed_all
from population_trainer.state.snapshot import Snapshot, global_generators
from population_trainer.tensors import Tensors
from population_trainer.tracing.private import tree_leaves, tree_map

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

    def __init__(self, train: Any, val: Any) -> None:
        rows = _rows_of(train, "training")
        self.is_shuffled, self.size = is_shuffled(train), train.batch_sampler.batch_size
        self.count, self.batches_per_epoch = len(train.dataset), len(train)
        self.has_short_batch = self.size < self.count < self.batches_per_epoch * self.size
        self.parts = {"train": rows, "table": rows if val is None else _rows_of(val, "validation")}
        self.val_starts = range(0) if val is None else _starts_of(val)
        if val is not None and is_shuffled(val):
            raise Unsupported("the validation loader shuffles; give it shuffle=False")

    def draw(self, settings: Tensors) -> Draw:
        return Draw(self.parts, {"order": randomness.stream(settings["seed"], "order")})

    def batch(self, draw: Draw, step: Tensor, is_short: bool = False) -> Any:
        if self.count <= self.size and not self.is_shuffled:
            return draw.parts["train"]
        size = self.count % self.size if is_short or self.count < self.size else self.size
        epoch, index = step // self.batches_per_epoch, step % self.batches_per_epoch
        places = (index * self.size + torch.arange(size)).clamp(max=self.count - 1)
        rows = order_of(draw.keys["order"], epoch, places, self.count) if self.is_shuffled else places
        return tree_map(lambda column: column[rows], draw.parts["train"])

    def validation_batches(self, draw: Draw) -> list[Any]:
        return [
            tree_map(
                lambda column, start=start: column[start : start + self.val_starts.step], draw.parts["table"]
            )
            for start in self.val_starts
        ]


def _starts_of(loader: DataLoader) -> range:
    size = loader.batch_sampler.batch_size  # type: ignore[union-attr]
    return range(0, len(loader) * size, size)


def _rows_of(loader: Any, role: str) -> Any:
    """All its rows as one batch. Reading them must change nothing, so that every epoch reads the same."""
    is_ordered = _is_batched(loader) and type(loader.batch_sampler.sampler) is SequentialSampler
    if not (is_ordered or is_shuffled(loader)):
        raise Unsupported(f"the {role} loader is not one DataLoader with a batch_size, in order or shuffled")
    if loader.collate_fn is not default_collate or loader.worker_init_fn:
        raise Unsupported(f"the {role} loader has a collate_fn or a worker_init_fn of its own")
    dataset = loader.dataset

    def state() -> Snapshot:
        # A list of rows has no code that could change it, and would be slow to walk.
        watched = None if type(dataset) in (list, tuple) else dataset
        return Snapshot(
            nn.Module(), dataset=watched, torch_generator=torch.get_rng_state(), **global_generators()
        )

    with isolate_rng(include_cuda=False):
        before, first = state(), tree_leaves(default_collate([dataset[0]]))
        if not all(isinstance(column, Tensor) for column in first):
            raise Unsupported(f"the {role} rows hold something other than numbers")
        if len(dataset) * sum(map(torch.numel, first)) > MOST_VALUES:
            raise Unsupported(f"the {role} rows hold over {MOST_VALUES:,} values")
        rows = next(
            iter(DataLoader(dataset, batch_sampler=[list(range(len(dataset)))], generator=torch.Generator()))
        )
        for path in before.opaque + before.differences(state()):
            before.restore()
            raise Unsupported(f"reading the {role} rows may change {path}, so they may differ between epochs")
    return rows


class Resumable:
    """A user's training loader for one network. What it serves depends only on the seed and the step."""

    def __init__(self, loader: Any, seed: int, step: int) -> None:
        self.loader, self.key, self.step = loader, randomness.stream(torch.tensor(seed), "order"), step

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        epoch, done = divmod(self.step, len(self))
        self._seed_for(-1 - epoch)  # for samplers and workers
        batches = iter(self._loader_for(epoch))
        for index in range(len(self)):
            self._seed_for(epoch * len(self) + index)  # for rows that are augmented at random
            if (batch := next(batches, None)) is None:
                return
            if index >= done:
                self.step += 1
                yield batch

    def _seed_for(self, moment: int) -> None:
        seed_all(int(randomness.stream(self.key, torch.tensor(moment))) % 2**32)

    def _loader_for(self, epoch: int) -> Any:
        loader = self.loader
        if generator := getattr(
            loader, "generator", None
        ):  # or each network would find it as the last left it
            generator.manual_seed(torch.initial_seed())
        if not is_shuffled(loader):
            return loader
        rows = len(loader.dataset)
        order = order_of(self.key, torch.tensor(epoch), torch.arange(rows), rows).tolist()
        batches = BatchSampler(order, loader.batch_sampler.batch_size, loader.batch_sampler.drop_last)
        kept = "num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn"
        return DataLoader(
            loader.dataset, batch_sampler=batches, **{name: getattr(loader, name) for name in kept}
        )


def as_one_batch(loader: Any) -> Any:
    return tree_map(lambda *columns: torch.cat(columns), *loader)
