"""Gives work that uses one core, such as tracing and compiling, to forks, which have nothing to import."""

import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from typing import Any

import torch

from population_trainer.interruption import Interruption


def can_fork() -> bool:
    """It is safe only on Linux, and before CUDA is in use."""
    return sys.platform == "linux" and torch.get_num_threads() > 1 and not torch.cuda.is_initialized()


@contextmanager
def meanwhile(tasks: Sequence[Callable[[], object]]) -> Iterator[None]:
    """Does them beside the block if it can, and otherwise after it. They must affect only files."""

    def quietly(task: Callable[[], object]) -> None:
        try:
            task()
        except Exception:  # the tasks are then repeated here, where the error can be reported
            sys.exit(1)

    wait_for_forks = tasks and can_fork() and fork(quietly, tasks)
    try:
        yield
    finally:
        is_done = wait_for_forks and wait_for_forks()
    for task in () if is_done else tasks:
        task()


def fork(work: Callable[[Any], None], items: Sequence[Any]) -> Callable[[], bool]:
    """Gives a function that waits, and says whether all went well. After a signal, that raises."""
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

    def wait_for_all() -> bool:
        with Interruption() as interruption:
            while not interruption.signal and (running := [c.sentinel for c in children if c.is_alive()]):
                wait(running, timeout=0.1)
            for child in children:
                child.terminate()
            for child in children:
                child.join()
        if interruption.signal:
            raise interruption.error()
        return not any(child.exitcode for child in children)

    return wait_for_all
