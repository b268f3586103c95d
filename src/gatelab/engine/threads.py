"""The worker threads that take blocks of networks."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch


@cache
def _pool(threads: int, _process: int) -> ThreadPoolExecutor:
    # Arithmetic on numbers below 1e-38 is slow on many CPUs. The setting belongs to each thread, so it
    # never reaches the user's own code.
    return ThreadPoolExecutor(threads, "gatelab", initializer=torch.set_flush_denormal, initargs=(True,))


def on_threads(function: Callable[..., Any], work: Iterable[Any], threads: int) -> None:
    list(_pool(threads, os.getpid()).map(function, work))  # a forked child needs a pool of its own
