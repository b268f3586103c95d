"""Deals a task's distinct inputs to training, validation and test, each with all the rows that have it."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from gatelab.tasks.table import Table
from population_trainer.core import randomness
from population_trainer.core.errors import InputError, number, refuse, whole_number
from population_trainer.core.tensors import Tensors

HELD_OUT_ROWS = 1000  # judged in place of a table that is too large to list
AUTO_VAL_SIZE = 0.25  # held out by default, of a dataset with enough distinct inputs
ENOUGH_TO_BEAT_A_BASELINE, ENOUGH_TO_REACH_AN_ACCURACY = 20, 40
ONE_OR_THE_OTHER = "data.folds holds out each fold in turn; leave one of the two out."


class Split:
    """An order of the rows for each key: first the training rows, then validation, then test.

    With `folds`, all but the test rows are dealt to that many, and one of them is the validation part.
    """

    def __init__(
        self,
        table: Table | None,
        rows: int,
        val_size: float | Literal["auto"],
        test_size: float,
        most: int,
        folds: int | None,
    ) -> None:
        repeats = Repeats(table.input_groups()) if table and table.is_sample else None
        self.distinct = len(repeats.sizes) if repeats else rows
        test = self._count("data.test_size", test_size, table, most)
        self.folds = (
            0 if folds is None else whole_number("data.folds", folds, 2, max(2, self.distinct - test))
        )
        if self.folds:
            if not table:
                raise refuse("data.folds", folds, "this table is too large to list; use data.val_size.")
            if val_size not in (0, None, "auto"):
                raise refuse("data.val_size", val_size, ONE_OR_THE_OTHER)
            repeats = repeats or Repeats(np.arange(rows))
            self._classes = _classes_of(table, repeats)
            val_size = math.ceil(max(1, self.distinct - test) / self.folds)
        elif val_size == "auto":
            enough = ENOUGH_TO_BEAT_A_BASELINE if table and table.is_measured else ENOUGH_TO_REACH_AN_ACCURACY
            val_size = AUTO_VAL_SIZE if repeats and self.distinct >= enough else 0
        val = self._count("data.val_size", val_size, table, most) or (0 if table else HELD_OUT_ROWS)
        self.held_out = val + test
        if self.held_out >= self.distinct:
            held = f"{self.held_out} of {self.distinct} {'rows' if self.distinct == rows else 'inputs'}"
            raise InputError(f"data.val_size and data.test_size hold out {held}; lower them.")
        self._inputs = [self.distinct - self.held_out, val, test]
        if self.folds and (self.distinct - test) % self.folds:  # some folds leave one more to train on
            self._inputs[0] += 1
        self._repeats = repeats if self.folds or (self.held_out and self.distinct < rows) else None
        #: How many places each part has in the order.
        self.places = [repeats.most_rows[count] if repeats else count for count in self._inputs]

    def _count(self, key: str, size: float, table: Table | None, most: int) -> int:
        """A fraction of the distinct inputs, or a number of them."""
        if not isinstance(size, float) or size == 0:
            return whole_number(key, size or 0, 0, most)
        if not table:
            raise refuse(key, size, "this table is too large to list, so give a number of rows.")
        return max(1, round(number(key, size, 0, 1) * self.distinct))

    def order(self, key: Tensor, fold: Tensor | int) -> Tensors:
        """Without repeats the key is enough, so a huge table is never listed."""
        if not self._repeats:
            return {"split": key}
        groups = randomness.shuffled(key, torch.arange(self.distinct), self.distinct)
        dealt = (
            self._dealt(groups, fold) if self.folds else [(part, True) for part in groups.split(self._inputs)]
        )
        parts = [self._repeats.rows_of(part, is_own) for part, is_own in dealt if len(part)]
        rows, counts = map(torch.cat, zip(*parts, strict=True))
        return {"split": key, "rows": rows, "counts": counts, "train_rows": parts[0][1].sum()}

    def _dealt(self, groups: Tensor, fold: Tensor | int) -> list[tuple[Tensor, Tensor | bool]]:
        """Each part's groups, and which of those are its own. All folds need parts of one size."""
        train, val, test = self._inputs
        rest, tested = groups.split([self.distinct - test, test])
        # Class after class, the groups go to the folds in turn, so each fold gets its share of every class.
        is_val = self._classes[rest].argsort(stable=True).argsort() % self.folds == fold
        trained, validated = is_val.argsort(stable=True)[:train], (~is_val).argsort(stable=True)[:val]
        return [(rest[trained], ~is_val[trained]), (rest[validated], is_val[validated]), (tested, True)]

    def rows_at(self, order: Tensors, places: Tensor) -> tuple[Tensor, Tensor | None]:
        """Also gives which of them count, if some may be padding."""
        if self._repeats:
            return order["rows"][places], order["counts"][places]
        return randomness.shuffled(order["split"], places, self.distinct) if self.held_out else places, None


class Repeats:
    """A table's rows, in a group for each distinct input."""

    def __init__(self, group: np.ndarray) -> None:
        sizes = np.bincount(group)
        self.sizes = torch.from_numpy(sizes)
        self.rows = torch.from_numpy(group.argsort(kind="stable"))  # group after group
        self.ends = self.sizes.cumsum(0)
        self.most_rows = [0, *np.sort(sizes)[::-1].cumsum().tolist()]  # that 0, 1, 2, ... groups can have

    def rows_of(self, groups: Tensor, is_own: Tensor | bool) -> tuple[Tensor, Tensor]:
        """The rows of those that are the part's own, and which places count.

        All networks need one shape, so there are as many as the largest groups would have. The spare places
        repeat the first rows, and count for nothing.
        """
        ends = (self.sizes[groups] * is_own).cumsum(0)
        places = torch.arange(self.most_rows[len(groups)])
        wrapped = places % ends[-1]
        group = torch.searchsorted(ends, wrapped, right=True)
        return self.rows[self.ends[groups][group] - ends[group] + wrapped], places < ends[-1]


def _classes_of(table: Table, repeats: Repeats) -> Tensor:
    """A number for the labels of each group's first row. Amounts have no classes, so all get the same."""
    if not table.classes:
        return torch.zeros_like(repeats.sizes)
    labels = np.nan_to_num(table.outputs[repeats.rows[repeats.ends - repeats.sizes].numpy()], nan=-1)
    return torch.from_numpy(np.unique(labels, axis=0, return_inverse=True)[1].ravel())
