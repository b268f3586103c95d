"""Serves repeated samples as weighted rows, where `row_proof.py` shows that this changes nothing."""

import torch

from population_trainer.core.tensors import Tensors, check_size

SAMPLES = "data/train/"
WEIGHTS = f"{SAMPLES}w"


def without_undrawn_rows(arrays: Tensors) -> Tensors:
    """Each row that a network never drew is replaced by one of its samples, taken from a row that has more.

    A weight of 0 would not be enough, since the loss may be infinite on that row, and 0 * inf is NaN.
    """
    counts = arrays[WEIGHTS].amax(2).long()  # [networks, rows]
    is_undrawn = counts == 0
    if not is_undrawn.any():
        return arrays
    names = [name for name in arrays if name.startswith(SAMPLES)]
    check_size(len(counts), sum(arrays[name][0].numel() for name in names), "data cells")
    spare_so_far = (counts - 1).clamp(min=0).cumsum(1)
    donors = torch.searchsorted(spare_so_far, is_undrawn.cumsum(1))
    sources = donors.where(is_undrawn, torch.arange(counts.shape[1]))
    counts = (counts + is_undrawn).scatter_add(1, sources, -is_undrawn.long())
    moved = {name: arrays[name].take_along_dim(sources[..., None], 1) for name in names}
    return arrays | moved | {WEIGHTS: moved[WEIGHTS].sign() * counts[..., None]}
