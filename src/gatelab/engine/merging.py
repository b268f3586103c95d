"""Serves repeated samples as weighted rows, where `row_proof.py` shows that this changes nothing."""

import copy

import numpy as np
import torch

from gatelab.data import GateDataModule
from gatelab.population import Tensors, check_size

X, Y, W = (f"data/train/{name}" for name in "xyw")


def merged_form_of(data: GateDataModule) -> GateDataModule | None:
    table = data.task.table
    # A row of nothing but don't-cares has no weight, so w would not tell how often it was drawn.
    if not data.has_repeats_to_merge or table is None or np.isnan(table.outputs).all(1).any():
        return None
    merged = copy.copy(data)
    merged.merge_repeats = True
    return merged


def without_undrawn_rows(arrays: Tensors) -> Tensors:
    """Each row that a network never drew is replaced by one of its samples, taken from a row that has more.

    A weight of 0 would not be enough, since the loss may be infinite on that row, and 0 * inf is NaN.
    """
    counts = arrays[W].amax(2).long()  # [networks, rows]
    is_undrawn = counts == 0
    if not is_undrawn.any():
        return arrays
    check_size(len(counts), sum(arrays[name][0].numel() for name in (X, Y, W)), "data cells")
    spare_so_far = (counts - 1).clamp(min=0).cumsum(1)
    donors = torch.searchsorted(spare_so_far, is_undrawn.cumsum(1))
    sources = donors.where(is_undrawn, torch.arange(counts.shape[1]))
    counts = (counts + is_undrawn).scatter_add(1, sources, -is_undrawn.long())
    x, y, w = (arrays[name].take_along_dim(sources[..., None], 1) for name in (X, Y, W))
    return arrays | {X: x, Y: y, W: w.sign() * counts[..., None]}
