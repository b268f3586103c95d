"""Runs short jobs side by side in forked copies of this process.

Such a job is mostly tracing and compiling, which use one core. A fork has nothing to import again.
"""

import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

import torch

from population_trainer.interruption import Interruption


def fork(work: Callable[[Any], None], items: Sequence[Any]) -> Callable[[], None]:
    """Gives a function that waits for them. After a signal it lets them save, and then raises."""
    context, parent = multiprocessing.get_context("fork"), os.getpid()
    taken = context.Value("q", 0)

    def take_turns() -> None:
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        torch.set_num_threads(1)
        with suppress(KeyboardInterrupt):
            while os.getppid() == parent:
                with taken.get_lock():
                    place, taken.value = taken.value, taken.value + 1
                if place >= len(items):
                    return
                work(items[place])

    children = [context.Process(target=take_turns) for _ in range(min(len(items), torch.get_num_threads()))]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is multi-threaded")  # the children need none of those threads
        for child in children:
            child.start()

    def wait_for_all() -> None:
        with Interruption() as interruption:
            while not interruption.signal and (running := [c.sentinel for c in children if c.is_alive()]):
                wait(running, timeout=0.1)
            for child in children:
                child.terminate()
            for child in children:
                child.join()
        if interruption.signal:
            raise interruption.error()

    return wait_for_all
