"""The worker threads that take blocks of networks."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Thread
from typing import Any

import torch

SMALLEST_FLOAT = 5e-324
WORKER_NAME = "population-worker"

_pools: dict[tuple[int, int], ThreadPoolExecutor] = {}


def _pool(threads: int) -> ThreadPoolExecutor:
    key = threads, os.getpid()  # a forked child needs one of its own
    if key not in _pools:
        # Arithmetic on numbers below 1e-38 is slow on many CPUs. The setting belongs to each thread, so it
        # never reaches the user's own code.
        _pools[key] = ThreadPoolExecutor(threads, WORKER_NAME, torch.set_flush_denormal, (True,))
    return _pools[key]


def is_worker(thread: Thread) -> bool:
    return thread.name.startswith(WORKER_NAME)


def end_workers() -> None:
    """New ones start when there is work again."""
    while _pools:
        (_, process), pool = _pools.popitem()
        if process == os.getpid():
            pool.shutdown()


def on_threads(function: Callable[..., Any], work: Iterable[Any], threads: int) -> None:
    """The calling thread takes an item too if each has a thread, since waking one outlasts a small step."""
    work = list(work)
    own = work[:1] if len(work) <= threads else work if threads == 1 else []
    pool = _pool(threads)
    others = [pool.submit(function, item) for item in work[len(own) :]]
    was_flushing = SMALLEST_FLOAT * 2 == 0
    torch.set_flush_denormal(True)
    try:
        for item in own:
            function(item)
    finally:
        torch.set_flush_denormal(was_flushing)
        wait(others)
    for other in others:
        other.result()


@contextmanager
def using_threads(count: int) -> Iterator[int]:
    """Sets PyTorch's number of threads for a while, and gives the number that it had."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield before
    finally:
        torch.set_num_threads(before)
