"""Keeps the rows that share an input together, so that a split never has that input on two sides."""

import numpy as np
import torch
from torch import Tensor


class Repeats:
    """A table's rows, in a group for each distinct input."""

    def __init__(self, inputs: np.ndarray) -> None:
        _, group, sizes = np.unique(inputs, axis=0, return_inverse=True, return_counts=True)
        self.sizes = torch.from_numpy(sizes)
        self.rows = torch.from_numpy(group.ravel().argsort(kind="stable"))  # group after group
        self.ends = self.sizes.cumsum(0)
        self.most_rows = [0, *np.sort(sizes)[::-1].cumsum().tolist()]  # that 0, 1, 2, ... groups can have

    def rows_of(self, groups: Tensor) -> tuple[Tensor, Tensor]:
        """Their rows, and which of those count.

        All networks need one shape, so there are as many as the largest groups would have. The spare places
        repeat the first rows, and count for nothing.
        """
        ends = self.sizes[groups].cumsum(0)
        places = torch.arange(self.most_rows[len(groups)])
        wrapped = places % ends[-1]
        group = torch.searchsorted(ends, wrapped, right=True)
        return self.rows[self.ends[groups][group] - ends[group] + wrapped], places < ends[-1]
