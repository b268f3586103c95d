"""Splits, samples and batches a task, as pure functions of a seed and a step that `torch.vmap` can map."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gatelab.tasks.task import Task
from population_trainer import randomness
from population_trainer.data.sampler import Draw, Sampler
from population_trainer.errors import InputError, flag, number, refuse, whole_number
from population_trainer.tensors import Tensors

HELD_OUT_ROWS = 1000  # judged in place of a table that is too large to list
MAX_CELLS = 100_000_000  # rows times columns of a sample or a batch
NUMBERED_BITS = 30  # of an unlisted row; its other bits are simply random


class Batch(NamedTuple):
    x: Tensor  # [rows, inputs]
    y: Tensor  # [rows, outputs], always finite
    w: Tensor  # [rows, outputs], how much each cell counts: 0 for a don't-care


class TaskSampler(Sampler):
    def __init__(
        self,
        task: Task,
        samples: int | None,
        noise: float,
        signed: bool,
        batch_size: int | None,
        online: bool,
        val_size: float,
        test_size: float,
        seed: int | None,
    ) -> None:
        self.task = task
        self.noise, self.signed = number("data.noise", noise), flag("data.signed", signed)
        self.online = flag("data.online", online)
        self.seed = None if seed is None else whole_number("data.seed", seed, 0, randomness.MAX_SEED)
        most = MAX_CELLS // (len(self.task.input_names) + len(self.task.output_names))
        self.samples = None if samples is None else whole_number("data.samples", samples, 1, most)
        self.batch_size = None if batch_size is None else whole_number("data.batch_size", batch_size, 1, most)

        table = self.task.table
        self.listed = table is not None
        self.rows = len(table.inputs) if table else 2 ** min(len(self.task.input_names), NUMBERED_BITS)
        self.test_rows = self._part_size("data.test_size", test_size, most)
        self.val_rows = self._part_size("data.val_size", val_size, most) or (0 if table else HELD_OUT_ROWS)
        self.train_rows = self.rows - self.val_rows - self.test_rows
        self._check_combination()
        # A file may write some inputs as -1 and 1 already, and `signed` must leave those as they are.
        self._is_written_signed = (abs(table.inputs) == 1).all(0).tolist() if table and signed else []
        self.is_split = self.train_rows < self.rows
        trained = self.batch_size if self.online else self.samples or self.train_rows
        assert trained is not None
        size = min(self.batch_size or trained, trained)
        self.batches_per_epoch = math.ceil(trained / size)
        self.judged_batches = math.ceil((self.rows - self.test_rows if self.listed else self.val_rows) / size)
        #: Serve each distinct sample once, weighted by its count.
        self.merge_repeats = False

    def _part_size(self, key: str, size: float, most: int) -> int:
        """A fraction of the table, or a number of rows."""
        if not isinstance(size, float) or size == 0:
            return whole_number(key, size or 0, 0, most)
        if not self.listed:
            raise refuse(key, size, "this table is too large to list, so give a number of rows.")
        return max(1, round(number(key, size, 0, 1) * self.rows))

    def _check_combination(self) -> None:
        if self.train_rows < 1:
            held = self.val_rows + self.test_rows
            raise InputError(
                f"data.val_size and data.test_size hold out {held} of {self.rows} rows; lower them."
            )
        if self.online and self.samples is not None:
            raise refuse("data.samples", self.samples, "data.online draws new rows; set data.samples=null.")
        if self.online and self.batch_size is None:
            raise refuse("data.batch_size", None, "data.online needs a size, such as data.batch_size=32.")
        if not (self.listed or self.online or self.samples):
            fix = f"{self.task.name} is too large to list; set data.samples=1000 or data.online=true."
            raise refuse("data.samples", None, fix)
        if self.signed and self.task.classes is None:
            raise refuse("data.signed", True, "this task's inputs are not bits; leave it false.")

    @property
    def grid(self) -> dict[str, list[Any]]:
        numbers = getattr(self.task, "numbers", None)  # of a family of functions
        return {} if numbers is None else {"data.number": numbers}

    @property
    def used_in_batch(self) -> Task | None:
        return self.task if self.online and not self.listed else None

    @property
    def has_repeats_to_merge(self) -> bool:
        return (self.samples or 0) > self.train_rows and self.batches_per_epoch == 1 and not self.noise

    def part_rows(self) -> dict[str, int]:
        """How many rows each part of a draw has, before any are merged."""
        rows = {
            "table": self.rows - self.test_rows if self.listed else self.val_rows,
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
        is_sampled = self.is_split or self.samples or self.noise
        is_shared = {"table": self.listed and not self.test_rows, "train": not is_sampled}
        own = sum(count for part, count in rows.items() if self.seed is None and not is_shared.get(part))
        labelled = sum(rows.values()) if has_own_function else own
        return own * len(self.task.input_names) + labelled * 2 * outputs  # each target has a weight

    def draw(self, settings: Tensors) -> Draw:
        seed, function = settings["seed"], settings.get("data.number")
        data_seed = seed if self.seed is None else torch.tensor(self.seed)
        keys = {"split": randomness.stream(data_seed, "split"), "order": randomness.stream(seed, "order")}
        if function is not None:
            keys["function"] = function
        # Places in the split order: first the training rows, then validation, then test.
        test_start = self.rows - self.test_rows
        parts = {}
        if not self.listed:
            parts["table"] = self._take(keys, torch.arange(self.train_rows, test_start), keys["split"])
        else:
            parts["table"] = self._take(keys, torch.arange(test_start), shuffle=self.test_rows > 0)
            if self.val_rows:
                parts["val"] = self._take(keys, torch.arange(self.train_rows, test_start))
        if self.test_rows:
            parts["test"] = self._take(keys, torch.arange(test_start, self.rows), ~keys["split"])
        if self.listed or not self.online:
            parts["train"] = self._sample(keys, randomness.stream(data_seed, "sample"), self.samples)
        return Draw(parts, keys)

    def batch(self, draw: Draw, step: Tensor, is_short: bool = False) -> Batch:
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

    def _sample(self, keys: dict[str, Tensor], key: Tensor, count: int | None) -> Batch:
        places = (
            randomness.integers(key, (count,), self.train_rows) if count else torch.arange(self.train_rows)
        )
        if self.merge_repeats:
            x, y, w = self._take(keys, torch.arange(self.train_rows))
            counts = places.new_zeros(self.train_rows).scatter_add(0, places, torch.ones_like(places))
            return Batch(x, y, w * counts.unsqueeze(1))
        x, y, w = self._take(keys, places, randomness.stream(key, "bits"))
        if self.noise:
            x = x + (self.noise * randomness.normal(randomness.stream(key, "noise"), x.shape)).to(x.dtype)
        return Batch(x, y, w)

    def _take(
        self, keys: dict[str, Tensor], places: Tensor, key: Tensor | None = None, shuffle: bool = True
    ) -> Batch:
        """The rows at some places in the split order. Different places never give the same input."""
        rows = randomness.shuffled(keys["split"], places, self.rows) if self.is_split and shuffle else places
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
        x, y = x.to(self.dtype), y.to(self.dtype)
        return Batch(self._with_signs(x) if self.signed else x, y.where(y == y, 0), (y == y).to(self.dtype))

    def _with_signs(self, x: Tensor) -> Tensor:
        if any(self._is_written_signed):
            return x.where(torch.tensor(self._is_written_signed), 2 * x - 1)
        return 2 * x - 1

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
