"""The data of one fit, whether it came as a data module or as loaders."""

from collections.abc import Mapping, Sequence, Sized
from functools import cached_property
from typing import Any

import torch
from lightning import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils.data import DataLoader

from population_trainer.data import loaders
from population_trainer.data.sampler import Draw, Epoch, SampledDataModule, Sampler, Whole
from population_trainer.data.variants import Variants, is_of_data, under_data_seed
from population_trainer.errors import InputError, Unsupported
from population_trainer.settings import Spread, groups_of
from population_trainer.tensors import Tensors
from population_trainer.tracing.private import tree_map_only

UNKNOWN_LENGTH = 2**40  # of an epoch, where the loader cannot say


class Loaders(LightningDataModule):
    def __init__(self, train: Any, val: Any) -> None:
        super().__init__()
        self.train, self.val = train, val

    def train_dataloader(self) -> Any:
        return self.train

    def val_dataloader(self) -> Any:
        return [] if self.val is None else self.val


class Feed:
    """`data` is the data module of the network that is served. `swept` has the values of a job's keys."""

    def __init__(
        self, data: Any, dtype: torch.dtype = torch.float32, swept: Mapping[str, Sequence[Any]] | None = None
    ) -> None:
        self.dtype, self.variants = dtype, data if type(data) is Variants else None
        #: The first value of each key that the data differs by.
        self.varied = {k: v[0] for k, v in (swept or {}).items() if self.variants and is_of_data(k)}
        self._prepared: list[LightningDataModule] = []
        self._use(self.variants.built_for(self.varied) if self.variants else data)
        self.grid = self.sampled.sampler.grid if self.sampled else {}

    def _use(self, data: LightningDataModule) -> None:
        self.data, self.sampled = data, data if isinstance(data, SampledDataModule) else None
        for cached in ("batches_per_epoch", "sampler", "_judged_by_all"):
            vars(self).pop(cached, None)
        if data not in self._prepared:
            self._prepared.append(data)
            if self.sampled:
                self.sampled.sampler.dtype = self.dtype
            with under_data_seed():
                data.prepare_data()
                data.setup("fit")

    def groups_in(self, settings: Tensors) -> list[Tensor]:
        """The networks of each data module."""
        if not self.varied:
            return [torch.arange(len(settings["seed"]))]
        return groups_of(Spread(settings, {}, list(self.varied)).which)

    def train_loader(self) -> Any:
        with under_data_seed():
            return self.data.train_dataloader()

    def val_loader(self) -> Any:
        with under_data_seed():
            loader = self.data.val_dataloader() if is_overridden("val_dataloader", self.data) else None
        return None if isinstance(loader, list) and not loader else loader

    @cached_property
    def batches_per_epoch(self) -> int:
        try:
            count = len(self.train_loader())
        except TypeError:
            return UNKNOWN_LENGTH
        if not count:
            raise InputError(
                "The training loader has no batch; lower its batch_size, or set drop_last=False."
            )
        return count

    @cached_property
    def sampler(self) -> Sampler:
        """The data as a pure function, for the fast engines."""
        if self.sampled is None:
            rows = loaders.Rows(self.train_loader(), self.val_loader())
            rows.parts = self.in_precision(rows.parts)
            return rows
        if not (isinstance(self.train_loader(), Epoch) and isinstance(self.val_loader(), Whole)):
            raise Unsupported("the data module gives each network its own rows, through loaders of its own")
        return self.sampled.sampler

    @property
    def judged_batches(self) -> int:
        """How many training batches the judged rows would fill."""
        if self.sampled:
            return self.sampled.sampler.judged_batches
        val = self.val_loader()
        return (
            max(1, len(val))
            if isinstance(val, DataLoader) and isinstance(val.dataset, Sized)
            else min(self.batches_per_epoch, 1000)
        )

    def in_precision(self, batch: Any) -> Any:
        """As Lightning's 64-true converts it."""
        if self.dtype == torch.float32:
            return batch
        return tree_map_only(Tensor, lambda t: t.to(self.dtype) if t.is_floating_point() else t, batch)

    def choose(self, settings: Tensors) -> None:
        """Makes `data` the data module of one network, but draws none of its rows."""
        if self.variants:
            data = self.variants.built_for({key: float(settings[key]) for key in self.varied})
            if data is not self.data:
                self._use(data)

    def serve(self, settings: Tensors) -> None:
        self.choose(settings)
        if self.sampled:
            self.sampled.serve(settings)

    @cached_property
    def _judged_by_all(self) -> Draw:
        loader = self.val_loader() or self.train_loader()
        with under_data_seed():
            return Draw({"table": self.in_precision(loaders.as_one_batch(loader))}, {})

    def judged(self) -> Draw:
        """What `judge` sees of the network that is served."""
        return self.sampled.rows if self.sampled else self._judged_by_all

    def resumable(self, seed: int, step: int) -> Any:
        """The training loader of the network that is served, from its `step`-th batch on."""
        if self.sampled:
            self.sampled.step = step
        loader = self.train_loader()
        is_plain = isinstance(loader, Epoch | list | tuple | dict) or not isinstance(loader, Sized)
        return (
            loader
            if is_plain or self.batches_per_epoch == UNKNOWN_LENGTH
            else loaders.Resumable(loader, seed, step)
        )
