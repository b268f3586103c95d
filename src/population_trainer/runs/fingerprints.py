"""A number for each network that is the same for two of them only if nothing ever told them apart."""

import zlib

import numpy as np
import torch

from population_trainer.history import History
from population_trainer.runs.results import loss_among
from population_trainer.tensors import Tensors

CHUNK_VALUES = 4_000_000


def of(weights: Tensors, scores: Tensors, history: History, steps: torch.Tensor) -> np.ndarray:
    """A checksum of the final weights and scores, and of the loss on the way there.

    The weights alone would not do: networks from different starts can reach one minimum, or all become NaN.
    """
    found: list[int] = []
    losses = history.curves.get(loss_among(scores) or "", torch.zeros(len(history.marks), len(steps))).T
    finals = [scores[name] for name in sorted(scores)] + list(weights.values())
    each = len(history.marks) + sum(values[0].numel() for values in finals)
    for chunk in torch.arange(len(steps)).split(max(1, CHUNK_VALUES // each)):
        # What is recorded after a network has stopped depends on how long the others go on.
        is_running = torch.tensor(history.marks) < steps[chunk, None]
        parts = [losses[chunk].where(is_running, 0), *(values[chunk] for values in finals)]
        rows = torch.cat([part.reshape(len(chunk), -1).contiguous().view(torch.uint8) for part in parts], 1)
        found += map(zlib.crc32, rows.numpy())
    return np.array(found)
