"""Samples and batches a task, as pure functions of a seed and a step that `torch.vmap` can map."""

import copy
import math
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gatelab.splitting import Split
from gatelab.tasks.task import Task
from population_trainer.core import randomness
from population_trainer.core.data.sampler import NetworkData, Sampler
from population_trainer.core.errors import flag, number, refuse, whole_number
from population_trainer.core.statistics.folds import FOLD
from population_trainer.core.tensors import Tensors

MAX_CELLS = 100_000_000  # rows times columns of a sample or a batch
NUMBERED_BITS = 30  # of an unlisted row; its other bits are simply random
CHANCES = 2**30  # label noise is drawn in whole numbers, which every engine computes alike


class Batch(NamedTuple):
    x: Tensor  # [rows, inputs]
    y: Tensor  # [rows, outputs], always finite
    w: Tensor  # [rows, outputs], how much each cell counts: 0 for a don't-care or padding


class TaskSampler(Sampler):
    def __init__(
        self,
        task: Task,
        samples: int | None,
        noise: float,
        signed: bool,
        batch_size: int | None,
        online: bool,
        val_size: float | Literal["auto"],
        test_size: float,
        seed: int | None,
        label_noise: float,
        folds: int | None,
        has_threshold: bool,
    ) -> None:
        self.task = task
        self.noise, self.signed = number("data.noise", noise), flag("data.signed", signed)
        self.label_noise = number("data.label_noise", label_noise, 0, 1)
        self.online = flag("data.online", online)
        self.seed = None if seed is None else whole_number("data.seed", seed, 0, randomness.MAX_SEED)
        most = MAX_CELLS // (len(self.task.input_names) + len(self.task.output_names))
        self.samples = None if samples is None else whole_number("data.samples", samples, 1, most)
        self.batch_size = None if batch_size is None else whole_number("data.batch_size", batch_size, 1, most)

        table = self.task.table
        self.listed = table is not None
        self.rows = len(table.inputs) if table else 2 ** min(len(self.task.input_names), NUMBERED_BITS)
        self.split = Split(table, self.rows, val_size, test_size, most, folds)
        self.train_rows, self.val_rows, self.test_rows = self.split.places
        self.is_split = self.split.held_out > 0
        self._check_combination()
        #: Whether the verdict rests on the validation rows alone.
        self.judges_held_out = not self.listed or (has_threshold and self.val_rows > 0)
        self.judged_rows = self.val_rows if self.judges_held_out else self.rows
        if self.test_rows and not self.judges_held_out:
            self.judged_rows = self.train_rows + self.val_rows
        # `signed` must leave real inputs as they are, and those that a file writes as -1 and 1 already.
        keeps_sign: Any = (~np.isin(np.nan_to_num(table.inputs), (0, 1))).any(0) if table and signed else []
        self._keeps_sign = [*map(bool, keeps_sign)]
        trained = self.batch_size if self.online else self.samples or self.train_rows
        assert trained is not None
        size = min(self.batch_size or trained, trained)
        self.batches_per_epoch = math.ceil(trained / size)
        self.judged_batches = math.ceil(self.judged_rows / size)
        #: Serve each distinct sample once, weighted by its count.
        self.merge_repeats = False

    def _check_combination(self) -> None:
        if self.online and self.samples is not None:
            raise refuse("data.samples", self.samples, "data.online draws new rows; set data.samples=null.")
        if self.online and self.batch_size is None:
            raise refuse("data.batch_size", None, "data.online needs a size, such as data.batch_size=32.")
        if not (self.listed or self.online or self.samples):
            fix = f"{self.task.name} is too large to list; set data.samples=1000 or data.online=true."
            raise refuse("data.samples", None, fix)
        if self.label_noise and self.task.classes is None:
            raise refuse("data.label_noise", self.label_noise, "this task has no classes; leave it at 0.")
        if self.signed and self.task.table and self.task.table.real_inputs.all():
            raise refuse("data.signed", True, "this task's inputs are not bits; leave it false.")

    @property
    def grid(self) -> dict[str, list[Any]]:
        numbers = getattr(self.task, "numbers", None)  # of a family of functions
        folds = {FOLD: [*range(self.split.folds)]} if self.split.folds else {}
        return folds | ({} if numbers is None else {"data.number": numbers})

    @property
    def used_in_batch(self) -> Task | None:
        return self.task if self.online and not self.listed else None

    @property
    def has_repeats_to_merge(self) -> bool:
        return (self.samples or 0) > self.train_rows and self.batches_per_epoch == 1 and not self.is_noisy

    @property
    def is_noisy(self) -> bool:
        return bool(self.noise or self.label_noise)

    @property
    def judges_whole_table(self) -> bool:
        return not (self.judges_held_out or self.test_rows)

    def part_rows(self) -> dict[str, int]:
        """How many rows each part of a draw has, before any are merged."""
        rows = {
            "table": self.judged_rows,
            "val": self.val_rows * self.listed,
            "test": self.test_rows,
            "train": (self.samples or self.train_rows) * (self.listed or not self.online),
        }
        return {part: count for part, count in rows.items() if count}

    def own_cells(self, has_own_function: bool = False) -> int:
        """At most how many values of a draw differ between networks, once any repeats are merged."""
        rows, outputs = self.part_rows(), len(self.task.output_names)
        if self.has_repeats_to_merge:
            rows["train"] = self.train_rows
        is_sampled = self.is_split or self.samples or self.is_noisy
        is_shared = {"table": self.judges_whole_table, "train": not is_sampled}
        has_own_rows = self.seed is None or self.split.folds
        own = sum(count for part, count in rows.items() if has_own_rows and not is_shared.get(part))
        labelled = sum(rows.values()) if has_own_function else own
        return own * len(self.task.input_names) + labelled * 2 * outputs  # each target has a weight

    def draw(self, settings: Tensors) -> NetworkData:
        keys = self._keys(settings)
        # Places in the split order: first the training rows, then validation, then test.
        test_start = self.train_rows + self.val_rows
        val_places = torch.arange(self.train_rows, test_start)
        if self.judges_held_out:
            parts = {"table": self._take(keys, val_places, keys["split"])}
        elif self.test_rows:
            parts = {"table": self._take(keys, torch.arange(test_start))}
        else:
            parts = {"table": self.whole_table(keys)}
        if self.listed and self.val_rows:
            parts["val"] = self._take(keys, val_places)
        if self.test_rows:
            parts["test"] = self._take(keys, test_start + torch.arange(self.test_rows), ~keys["split"])
        if self.listed or not self.online:
            parts["train"] = self._sample(keys, self._data_key(settings, "sample"), self.samples)
        return NetworkData(parts, keys)

    def whole_table(self, keys: Tensors) -> Batch:
        return self._rows(keys, torch.arange(self.rows))

    def training_rows(self, settings: Tensors) -> Batch:
        """What a network is trained on, without any noise. Padding has no weight."""
        keys = self._keys(settings)
        return self._take(keys, self._places(keys, self._data_key(settings, "sample"), self.samples))

    def _data_key(self, settings: Tensors, purpose: str) -> Tensor:
        return randomness.stream(settings["seed"] if self.seed is None else torch.tensor(self.seed), purpose)

    def _keys(self, settings: Tensors) -> Tensors:
        keys = self.split.order(self._data_key(settings, "split"), settings.get(FOLD, 0))
        keys["order"] = randomness.stream(settings["seed"], "order")
        if "data.number" in settings:
            keys["function"] = settings["data.number"]
        if self.task.table and self.task.table.has_missing_numbers:
            keys["medians"] = self._medians(keys, torch.from_numpy(self.task.table.inputs))
        return keys

    def _medians(self, keys: Tensors, inputs: Tensor) -> Tensor:
        """Of each input on the training rows. It is 0 if none of them has that input."""
        rows, counts = self.split.rows_at(keys, torch.arange(self.train_rows))
        x = inputs[rows] if counts is None else inputs[rows].where(counts.unsqueeze(1), torch.nan)
        lower, upper = x.nanmedian(0).values, -(-x).nanmedian(0).values  # they differ if the count is even
        return (lower / 2 + upper / 2).nan_to_num()

    def batch(self, draw: NetworkData, step: Tensor, is_short: bool = False) -> Batch:
        if self.online:
            return self._sample(draw.keys, randomness.stream(draw.keys["order"], step), self.batch_size)
        if self.batch_size is None or self.batches_per_epoch == 1:
            return draw.parts["train"]
        x, y, w = draw.parts["train"]
        epoch, index = step // self.batches_per_epoch, step % self.batches_per_epoch
        places = index * self.batch_size + torch.arange(self.batch_size)
        rows = randomness.shuffled(randomness.stream(draw.keys["order"], epoch), places % len(x), len(x))
        # A short last batch is filled with rows that count for nothing, so every batch has one shape.
        return Batch(x[rows], y[rows], w[rows] * (places < len(x)).unsqueeze(1))

    def _places(self, keys: Tensors, key: Tensor, count: int | None) -> Tensor:
        rows: Any = keys.get("train_rows", self.train_rows)  # those before any padding
        return randomness.integers(key, (count,), rows) if count else torch.arange(self.train_rows)

    def _sample(self, keys: Tensors, key: Tensor, count: int | None) -> Batch:
        places = self._places(keys, key, count)
        if self.merge_repeats:
            x, y, w = self._take(keys, torch.arange(self.train_rows))
            counts = places.new_zeros(self.train_rows).scatter_add(0, places, torch.ones_like(places))
            return Batch(x, y, w * counts.unsqueeze(1))
        x, y, w = self._take(keys, places, randomness.stream(key, "bits"))
        if self.noise:
            x = x + (self.noise * randomness.normal(randomness.stream(key, "noise"), x.shape)).to(x.dtype)
        return Batch(x, self._mislabelled(y, key) if self.label_noise else y, w)

    def _mislabelled(self, y: Tensor, key: Tensor) -> Tensor:
        """With the chance `label_noise`, a label becomes one of the other classes, each as likely."""
        classes = self.task.classes
        assert classes is not None
        chance = randomness.integers(randomness.stream(key, "mislabelled"), y.shape, CHANCES)
        other = randomness.integers(randomness.stream(key, "other class"), y.shape, classes - 1).to(y.dtype)
        return y.where(chance >= round(self.label_noise * CHANCES), other + (other >= y))

    def _take(self, keys: Tensors, places: Tensor, key: Tensor | None = None) -> Batch:
        """The rows at some places in the split order. Different parts never give the same input."""
        rows, counts = self.split.rows_at(keys, places)
        x, y, w = self._rows(keys, rows, key)
        return Batch(x, y, w if counts is None else w * counts.unsqueeze(1))

    def _rows(self, keys: Tensors, rows: Tensor, key: Tensor | None = None) -> Batch:
        if self.task.table:
            x, y = (
                torch.from_numpy(self.task.table.inputs)[rows],
                torch.from_numpy(self.task.table.outputs)[rows],
            )
        else:
            assert key is not None
            bits = torch.arange(len(self.task.input_names))
            numbered = (rows.unsqueeze(1) >> bits.clamp(max=NUMBERED_BITS)) & 1
            x = numbered.where(bits < NUMBERED_BITS, randomness.integers(key, numbered.shape, 2)).float()
            y = self.task.label(x)
        if "function" in keys:
            y = self.task.label_as(x, keys["function"])  # type: ignore[attr-defined]
        y = y.to(self.dtype)
        return Batch(self.as_inputs(x, keys), y.where(y == y, 0), (y == y).to(self.dtype))

    def as_inputs(self, x: Tensor, keys: Tensors) -> Tensor:
        """Rows of the table as one network gets them: with missing numbers filled in, and with signs."""
        x = (x.where(x == x, keys["medians"]) if "medians" in keys else x).to(self.dtype)
        if any(self._keeps_sign):
            return x.where(torch.tensor(self._keeps_sign), 2 * x - 1)
        return 2 * x - 1 if self.signed else x

    def merged(self) -> "TaskSampler | None":
        table = self.task.table
        # A row of nothing but don't-cares has no weight, so w would not tell how often it was drawn.
        if not self.has_repeats_to_merge or table is None or np.isnan(table.outputs).all(1).any():
            return None
        merged = copy.copy(self)
        merged.merge_repeats = True
        return merged

    def shard(self, batch: Batch, rank: int, processes: int, module: Any) -> tuple[Batch, float]:
        x, y, w = batch
        # A process with no row left repeats one that counts for nothing.
        places = torch.arange(rank, max(len(x), rank + 1), processes)
        rows = places % len(x)
        shard = Batch(x[rows], y[rows], w[rows] * (places < len(x)).unsqueeze(1))
        is_summed = getattr(getattr(module, "objective", None), "reduction", None) == "sum"
        return shard, 1.0 if is_summed else float(shard.w.sum() / w.sum().clamp(min=1e-12))
