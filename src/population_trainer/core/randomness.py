"""Random numbers as pure functions of a key, so no generator state has to be saved or shared.

Each function serves one network. `torch.vmap` makes it serve many, with the same numbers.
"""

import math
import zlib

import torch
from torch import Tensor

MAX_SEED = 2**32 - 1

# SplitMix64's constants, written as signed integers because torch has no arithmetic on uint64.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_MULTIPLIERS = 0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64
# The shifts and multipliers of Wellons's lowbias32.
_SHORT_INCREMENT = 0x9E3779B9 - 2**32
_SHORT_ROUNDS = (16, 0x7FEB352D), (15, 0x846CA68B - 2**32)


def _top_bits(words: Tensor, count: int) -> Tensor:
    return (words >> (64 - count)) & (2**count - 1)


def _scramble(words: Tensor) -> Tensor:
    words = (words ^ _top_bits(words, 34)) * _MULTIPLIERS[0]
    words = (words ^ _top_bits(words, 37)) * _MULTIPLIERS[1]
    return words ^ _top_bits(words, 33)


def stream(key: Tensor, purpose: str | Tensor) -> Tensor:
    """An independent key for a named purpose, or for each of some counters, from a seed or another key."""
    counter = torch.tensor(zlib.crc32(purpose.encode())) if isinstance(purpose, str) else purpose
    return _scramble(_scramble(key) + (counter + 1) * _INCREMENT)


def words(key: Tensor, shape: tuple[int, ...]) -> Tensor:
    return stream(key, torch.arange(math.prod(shape)).view(shape))


def short_words(key: Tensor, places: Tensor, bits: int) -> Tensor:
    """For each place, so many bits as an int32. A vector holds twice as many of these words."""
    words = (places.int() * _SHORT_INCREMENT + key.int()) ^ (key >> 32).int()
    for shift, multiplier in _SHORT_ROUNDS:
        words = (words ^ ((words >> shift) & (2 ** (32 - shift) - 1))) * multiplier
    return (words >> (32 - bits)) & (2**bits - 1)


def integers(key: Tensor, shape: tuple[int, ...], count: int) -> Tensor:
    """Uniform on 0 to count - 1, for a count up to 2**30."""
    return (_top_bits(words(key, shape), 33) * count) >> 33


def uniform(key: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Uniform on the open interval (0, 1), in float64."""
    return (_top_bits(words(key, shape), 52).double() + 0.5) * 2.0**-52


def normal(key: Tensor, shape: tuple[int, ...]) -> Tensor:
    radius, turn = uniform(key, (2, *shape))
    return (-2 * radius.log()).sqrt() * (2 * math.pi * turn).cos()


def shuffled(key: Tensor, positions: Tensor, count: int) -> Tensor:
    """What a random permutation of `count` things puts at `positions`.

    This is the swap-or-not shuffle. It needs no sorting, so one batch costs the same however long the
    epoch is, and a table of 2**30 rows can be split without listing it.
    """
    rounds = (count.bit_length() + 8,)
    positions = positions.int()  # twice as many fit in a vector
    for pivot, salt in zip(integers(key, rounds, count).int(), words(~key, rounds).int(), strict=True):
        partners = pivot - positions
        partners = torch.where(partners < 0, partners + count, partners)
        both_swap = (torch.maximum(positions, partners) + 1) * salt < 0
        positions = torch.where(both_swap, partners, positions)
    return positions.long()
