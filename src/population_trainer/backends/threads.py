"""The worker threads that take blocks of networks."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

SMALLEST_FLOAT = 5e-324


@cache
def _pool(threads: int, _process: int) -> ThreadPoolExecutor:
    # Arithmetic on numbers below 1e-38 is slow on many CPUs. The setting belongs to each thread, so it
    # never reaches the user's own code.
    return ThreadPoolExecutor(threads, "population", initializer=torch.set_flush_denormal, initargs=(True,))


def on_threads(function: Callable[..., Any], work: Iterable[Any], threads: int) -> None:
    if len(work := list(work)) > 1:
        list(_pool(threads, os.getpid()).map(function, work))  # a forked child needs a pool of its own
        return
    was_flushing = SMALLEST_FLOAT * 2 == 0  # waking another thread would take longer than a small step
    torch.set_flush_denormal(True)
    try:
        function(*work)
    finally:
        torch.set_flush_denormal(was_flushing)


@contextmanager
def using_threads(count: int) -> Iterator[int]:
    """Sets PyTorch's number of threads for a while, and gives the number that it had."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield before
    finally:
        torch.set_num_threads(before)
