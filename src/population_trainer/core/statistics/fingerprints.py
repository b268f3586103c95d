"""A number for each network that is the same for two of them only if nothing ever told them apart."""

import zlib

import numpy as np
import torch

from population_trainer.core.history import History
from population_trainer.core.statistics.results import loss_among
from population_trainer.core.tensors import Tensors

CHUNK_VALUES = 4_000_000
ODD_MULTIPLIER = np.uint32(0x9E3779B1)


def of(weights: Tensors, scores: Tensors, history: History, steps: torch.Tensor) -> np.ndarray:
    """A checksum of the final weights and scores, and of the loss on the way there.

    The weights alone would not do: networks from different starts can reach one minimum, or all become NaN.
    """
    found: list[int] = []
    finals = [scores[name] for name in sorted(scores)] + list(weights.values())
    size = max(1, CHUNK_VALUES // max(1, sum(values[0].numel() for values in finals)))
    for start in range(0, len(steps), size):
        parts = [values[start : start + size] for values in finals]
        rows = torch.cat([part.reshape(len(part), -1).contiguous().view(torch.uint8) for part in parts], 1)
        found += map(zlib.crc32, rows.numpy())
    # Without a loss, any score will do. A validation's has values from the start.
    name = loss_among(scores) or min(scores, key=lambda name: (not name.startswith("val"), name), default="")
    return np.array(found) ^ _of_losses(history, name, steps.numpy())


def _of_losses(history: History, name: str, steps: np.ndarray) -> np.ndarray:
    """At the marks that every run has. Those after a network has stopped depend on the others."""
    mixed = np.zeros(len(steps), np.uint32)
    for row in history.logarithmic_rows if name in history.curves else ():
        words = history.curves[name][row].float().numpy().view(np.uint32)
        np.copyto(mixed, mixed * ODD_MULTIPLIER + words, where=history.marks[row] < steps)
    return mixed
