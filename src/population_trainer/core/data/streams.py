"""Training batches that only Python can make. The host makes them, and a program reads them from a table."""

import copy
import itertools
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from lightning import LightningDataModule
from lightning.pytorch.utilities.data import sized_len
from torch import Tensor
from torch.utils.data import DataLoader

from population_trainer.core import lightning_internals
from population_trainer.core.data import loaders, probing
from population_trainer.core.data.sampler import NetworkData
from population_trainer.core.errors import Unsupported
from population_trainer.core.loop import limits
from population_trainer.core.state.kinds import GENERATORS
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.torch_internals import tree_leaves, tree_map

LONGEST_TRIAL = 2000  # batches that are read ahead to learn their shapes
WINDOW = 32  # batches in a table
Shapes = list[torch.Size]


class Streamed(loaders.Validated):
    """A batch lies in the first cells of its slot in the table. Its shape depends only on its index."""

    def __init__(self, data: LightningDataModule, train: Any, val: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, val, options)
        if options.get("overfit_batches") or options.get("accumulate_grad_batches", 1) > 1:
            raise Unsupported("only Python can make the batches, and they are accumulated or overfitted")
        self.data, self.train, self.options, self.token = data, train, options, object()
        lengths = [sized_len(loader) or limits.UNKNOWN_LENGTH for loader in loaders.each_of(train)]
        self.batches_per_epoch = limits.batches_allowed(options, max(lengths))
        trial = min(
            self.batches_per_epoch, LONGEST_TRIAL, limits.limit_of(options, "max_steps") or LONGEST_TRIAL
        )
        if any(getattr(loader, "num_workers", 0) for loader in loaders.each_of(train)):
            raise Unsupported(
                "only Python can make the batches, and the loader has workers; set num_workers=0"
            )
        with probing.undone((data, train)) as before:
            loaders.check_holds_no_network(before, "training")
            check_unchanged(before)  # before an iterator is used up
            stream = itertools.islice(self.batches(0, None), trial)
            with probing.without_trainer(data):
                shapes = [shapes_of(first := next(stream)), *map(shapes_of, stream)]
            check_unchanged(before)
        self.usual, self.odd = shapes[0], {index: own for index, own in enumerate(shapes) if own != shapes[0]}
        largest = iter([map(max, zip(*leaf, strict=True)) for leaf in zip(*shapes, strict=True)])
        self.parts["train"] = tree_map(
            lambda t: _padded(t, next(largest)).expand(WINDOW, *[-1] * t.dim()), first
        )

    @property
    def used_in_batch(self) -> Any:
        return self.token  # so that no other data module's networks share the trace

    def draw(self, settings: Any) -> NetworkData:
        return NetworkData(self.parts, {})

    def batch(self, draw: NetworkData, step: Tensor, is_short: bool = False) -> Any:
        index = step % self.batches_per_epoch
        shapes = iter(next((own for odd, own in self.odd.items() if index == odd), self.usual))
        return tree_map(
            lambda t: t[(step % WINDOW)[None]][0][(*map(slice, next(shapes)),)], draw.parts["train"]
        )

    def in_slot(self, batch: Any, count: int) -> list[Tensor]:
        """The leaves of the batch that comes after so many, in the shapes of the table's slots."""
        if shapes_of(batch) != self.odd.get(count % self.batches_per_epoch, self.usual):
            raise Unsupported(f"batch {count:,} has another shape than at its place in the first epoch")
        slots = zip(tree_leaves(batch), tree_leaves(self.parts["train"]), strict=True)
        return [_padded(leaf, table.shape[1:]).to(table.dtype) for leaf, table in slots]

    def batches(self, seed: int, validation_interval: int | None) -> Iterator[Any]:
        """One network's, with the draws that Lightning's loop would make, in its order."""
        place = SimpleNamespace(epoch=0)
        combined = lightning_internals.combined_anew(self.train)
        combined.flattened = [_of_one_network(loader, seed, place) for loader in combined.flattened]
        lengths = [sized_len(loader) or limits.UNKNOWN_LENGTH for loader in combined.flattened]
        allowed = [limits.batches_allowed(self.options, length) for length in lengths]
        combined.limits = [torch.inf if count == limits.UNKNOWN_LENGTH else count for count in allowed]
        fetcher = lightning_internals.fetcher_of(combined)
        for count in itertools.count():
            place.epoch, index = divmod(count, self.batches_per_epoch)
            if index == 0:
                iter(fetcher)
            if (fetched := next(fetcher, None)) is None or (
                fetcher.done and index + 1 < self.batches_per_epoch
            ):
                raise Unsupported("the training loader ends where its length does not say; give it __len__")
            if validation_interval and (count + 1) % validation_interval == 0:
                for loader in self.val:
                    iter(_of_one_network(loader, seed, place))  # which draws a seed for its workers
            yield fetched[0]


def check_unchanged(before: Snapshot) -> None:
    """Each network gets its own state of the data's generators. Nothing else may change."""
    for path in before.opaque + before.differences(before.again()):
        if path not in before.places or type(before.places[path].value) not in GENERATORS:
            raise Unsupported(f"reading the training rows may change {path}, which all networks share")


def _of_one_network(loader: Any, seed: int, place: SimpleNamespace) -> Any:
    if not isinstance(loader, DataLoader):
        return loader
    own = copy.copy(loader)
    vars(own).update(num_workers=0, persistent_workers=False, pin_memory=False)
    if loaders.is_shuffled(loader):
        vars(own).update(batch_sampler=copy.copy(loader.batch_sampler))
        own.batch_sampler.sampler = loaders.SeededOrder(loader, seed, lambda: place.epoch)  # type: ignore[union-attr]
    return own


def shapes_of(batch: Any) -> Shapes:
    leaves = tree_leaves(batch)
    if not all(isinstance(leaf, Tensor) for leaf in leaves):
        raise Unsupported("the training batches hold something other than tensors")
    return [leaf.shape for leaf in leaves]


def _padded(values: Tensor, sizes: Any) -> Tensor:
    if (shape := tuple(sizes)) == values.shape:
        return values
    result = values.new_zeros(shape)
    result[(*map(slice, values.shape),)] = values
    return result
