"""The data of one fit, whether it came as a data module or as loaders."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities.data import sized_len
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from population_trainer.core.data import loaders, probing
from population_trainer.core.data.sampler import (
    EpochLoader,
    NetworkData,
    SampledDataModule,
    Sampler,
    SingleBatchLoader,
)
from population_trainer.core.data.streams import Streamed
from population_trainer.core.data.variants import Variants, factory_of, under_data_seed
from population_trainer.core.errors import (
    InputError,
    Unsupported,
    check_lightning_import,
    message_of,
    stepping_down_on_errors,
)
from population_trainer.core.grid import varying
from population_trainer.core.grid.settings import Choices, groups_of, labels_of, settings_of
from population_trainer.core.loop import limits
from population_trainer.core.loop.limits import NO_LIMIT, UNKNOWN_LENGTH
from population_trainer.core.loop.trainers import SILENT, new_trainer, quiet_lightning
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.tensors import Tensors
from population_trainer.core.torch_internals import tree_map_only

LOADER_HOOKS = "train_dataloader", "val_dataloader"
LENGTHS = "max_steps", "max_epochs", "accumulate_grad_batches", "limit_train_batches", "overfit_batches"


class Loaders(LightningDataModule):
    """Those that `fit` was given. Where one is None, Lightning asks the module for it."""

    def __init__(self, train: Any, val: Any) -> None:
        super().__init__()
        self.train, self.val = train, val

    def train_dataloader(self) -> Any:
        return self.train

    def val_dataloader(self) -> Any:
        return self.val


def data_among(train: Any, val: Any, datamodule: Any) -> Any:
    """The data module, or the factory of such, that the arguments of `fit` stand for."""
    if datamodule is None and _is_or_makes_datamodule(train):  # as Lightning allows
        train, datamodule = None, train
    for data in (train, datamodule):
        check_lightning_import("datamodule", data)
    if datamodule is None:
        return Loaders(train, val)
    if not _is_or_makes_datamodule(datamodule) or train is not None or val is not None:
        raise InputError("datamodule: give either loaders or a LightningDataModule, and not both.")
    return datamodule


def _is_or_makes_datamodule(data: Any) -> bool:
    is_factory = callable(data) and not hasattr(type(data), "__iter__")
    return is_factory or issubclass(type(data), LightningDataModule | Variants)


class Probed(NamedTuple):
    """The loaders as far as they are known before training."""

    train: Any
    val: Any
    doubt: str = ""  # why training may get others


class DataSource:
    """`data` is the data module of the network that is served.

    `options` are the Trainer's, and `first` has the first network's settings. It is set up for `stage`.
    """

    def __init__(
        self,
        data: Any,
        options: Mapping[str, Any],
        first: Mapping[str, Any] | None = None,
        choices: Choices | None = None,
        stage: str = "fit",
    ) -> None:
        self.options, self.factory, self.choices, self.stage = options, factory_of(data), choices or {}, stage
        self.dtype = torch.float64 if str(options.get("precision")).startswith("64") else torch.float32
        #: The first value of each key that the data differs by.
        self.lender: LightningModule | None = None
        self.varied = self.factory.read_of(first or {}) if self.factory else {}
        self._prepared: set[int] = set()
        self._use(self.factory.built_for(self.varied) if self.factory else data)
        self.grid = self._grid_of_data()

    def _grid_of_data(self) -> dict[str, list[Any]]:
        return self.sampled.sampler.grid if self.sampled else {}

    def borrow_loaders(self, module: LightningModule) -> None:
        """From a module that has its own, where they stand for those of every network."""
        if isinstance(self.data, Loaders) and any(is_overridden(hook, module) for hook in LOADER_HOOKS):
            self.lender, before = module, Snapshot(module)
            for path in before.differences(before.again()) if self.probed else ():
                self.probed = Probed(None, None, f"making the loaders changes {path}")

    def _use(self, data: LightningDataModule) -> None:
        self.data, self.sampled = data, data if isinstance(data, SampledDataModule) else None
        self._judged: NetworkData | None = None
        for cached in ("probed", "sampler"):
            vars(self).pop(cached, None)
        if id(data) not in self._prepared:
            self._prepared.add(id(data))
            if self.sampled:
                self.sampled.sampler.dtype = self.dtype
            if is_overridden("prepare_data", data) or is_overridden("setup", data):
                with patch.object(data, "trainer", self.idle_trainer), under_data_seed():
                    data.prepare_data()
                    data.setup(self.stage)

    @cached_property
    def idle_trainer(self) -> Trainer:
        """For the `setup` of the data or of a module, which may ask it how long the run is."""
        lengths = {name: value for name in LENGTHS if (value := self.options.get(name)) is not None}
        with quiet_lightning():
            return new_trainer({"max_epochs": NO_LIMIT, **lengths, **SILENT, "accelerator": "cpu"})

    def groups_in(self, settings: Tensors) -> list[Tensor]:
        """The networks of each data module."""
        if not self.varied:
            return [torch.arange(len(settings["seed"]))]
        return groups_of(labels_of(settings, list(self.varied)))

    @contextmanager
    def lent(self) -> Iterator[dict[str, Any]]:
        """Gives the data as arguments of `Trainer.fit`. It has been set up, once for all networks."""
        if isinstance(self.data, Loaders):
            yield {"train_dataloaders": self.data.train, "val_dataloaders": self.data.val}
            return
        done: Any = dict.fromkeys(("prepare_data", "setup", "teardown"), lambda stage="": None)
        with patch.multiple(self.data, trainer=self.data.trainer, **done):
            yield {"datamodule": self.data}

    def loader(self, hook: str, module: LightningModule | None = None) -> Any:
        """What Lightning would get from `train_dataloader` or `val_dataloader`, or None."""
        found = getattr(self.data, hook)() if is_overridden(hook, self.data) else None
        if found is None and isinstance(self.data, Loaders) and is_overridden(hook, module):
            found = getattr(module, hook)()
        return None if isinstance(found, list) and not found else found

    @cached_property
    def probed(self) -> Probed:
        if self.sampled or (isinstance(self.data, Loaders) and self.lender is None):
            with under_data_seed():
                return Probed(self.loader("train_dataloader"), self.loader("val_dataloader"))
        try:
            with probing.undone(self.data), probing.noting_causes(self.data) as causes:
                train, val = (self.loader(hook, self.lender) for hook in LOADER_HOOKS)
        except Unsupported as refusal:
            return Probed(None, None, str(refusal))
        except Exception as error:  # it may need a Trainer, and if not, eager will show the fault
            return Probed(None, None, f"without a Trainer, making the loaders fails with {message_of(error)}")
        return Probed(train, val, f"making the loaders {causes[0]}" if causes else "")

    @property
    def batches_per_epoch(self) -> int:
        """As far as the loaders say. Options, hooks and callbacks can still change it."""
        # A sampled module's validation loader draws its rows, whose size may not have been checked yet.
        train = self.loader("train_dataloader") if self.sampled else self.probed.train
        lengths = list(map(sized_len, loaders.each_of(train)))
        if lengths == [0]:
            raise InputError(
                "The training loader has no batch; lower its batch_size, or set drop_last=False."
            )
        return max(UNKNOWN_LENGTH if length is None else length for length in lengths)

    @cached_property
    def sampler(self) -> Sampler:
        """The data as a pure function, for the fast engines."""
        train, val, doubt = self.probed
        if doubt:
            raise Unsupported(doubt)
        if self.sampled is None:
            with stepping_down_on_errors("reading the rows"):
                rows = self._rows(train, val)
            rows.parts = self.in_precision(rows.parts)
            return rows
        if not (isinstance(train, EpochLoader) and isinstance(val, SingleBatchLoader)):
            raise Unsupported("the data module gives each network its own rows, through loaders of its own")
        if limits.batches_allowed(self.options, len(train)) != len(train):
            raise Unsupported("the batches of an epoch are limited, and the data module counts its own")
        return self.sampled.sampler

    def _rows(self, train: Any, val: Any) -> loaders.Validated:
        """The host makes the training batches unless they are proved to come from fixed rows."""
        with suppress(Exception):
            return loaders.Rows(self.data, train, val, self.options)
        return Streamed(self.data, train, val, self.options)

    @property
    def judged_batches(self) -> int:
        """How many training batches the judged rows would fill."""
        if self.sampled:
            return self.sampled.sampler.judged_batches
        return sized_len(loaders.each_of(self.probed.val)[0]) or min(self.batches_per_epoch, 1000)

    def objects(self) -> dict[int, Any]:
        """All that the data and its loaders hold, by id."""
        places = probing.snapshot_of((self.data, self.probed.train, self.probed.val)).places.values()
        return {id(place.value): place.value for place in places if place.value is not None}

    def in_precision(self, batch: Any) -> Any:
        """As Lightning's 64-true converts it."""
        if self.dtype == torch.float32:
            return batch
        return tree_map_only(Tensor, lambda t: t.to(self.dtype) if t.is_floating_point() else t, batch)

    def choose(self, settings: Tensors) -> None:
        """Makes `data` the data module of one network, but draws none of its rows."""
        self._choose(settings_of({key: settings[key][None] for key in self.varied}, self.choices, 0))

    def _choose(self, values: Mapping[str, Any]) -> None:
        if self.factory and (data := self.factory.built_for(values)) is not self.data:
            self._use(data)
            if (grid := self._grid_of_data()) != self.grid:
                keys = " and ".join(grid | self.grid)
                raise InputError(f"grid: its data modules differ in their values of {keys}; fit each alone.")

    def of_network(self, settings: Mapping[str, Any]) -> "DataSource":
        """A copy with that network's data module. These `settings` are plain values."""
        source = copy.copy(self)
        source._choose({key: varying.first_of(settings[key]) for key in self.varied})
        return source

    def for_stage(self, stage: str) -> "DataSource":
        """A copy whose data modules are set up for "test" or "validate"."""
        source = copy.copy(self)
        source.stage, source._prepared = stage, set()  # anew, since another stage may have undone it
        source._use(self.data)
        return source

    def serve(self, settings: Tensors) -> None:
        self.choose(settings)
        if self.sampled:
            self.sampled.serve(settings)

    def judged(self, module: LightningModule) -> NetworkData:
        """What `judge` sees of the network that is served."""
        if self.sampled:
            return self.sampled.rows
        if self._judged is None:
            with probing.undone(self.data):
                if (found := self.loader("val_dataloader", module)) is None:
                    found = self.loader("train_dataloader", module)
                rows = loaders.as_one_batch(loaders.each_of(found)[0])
            self._judged = NetworkData({"table": self.in_precision(rows)}, {})
        return self._judged
