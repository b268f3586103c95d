"""Decides whether this process can be forked safely. A fork has nothing to import, so it starts at once."""

import ctypes
import multiprocessing
import os
import re
import sys
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path

import torch

from population_trainer.core.system import threads

OMP_PAUSE_HARD = 2
#: Importing pyarrow starts it, and pandas imports that if it can. jemalloc does without it in a fork.
ALLOCATOR_THREAD = "jemalloc_bg_thd"
SECONDS_FOR_A_TRIAL = 5
SECONDS_TO_END = 0.1  # the system lists a thread for a moment after it was joined


def can_fork() -> bool:
    """Whether there are cores for forks, and a fork made now would lose no thread.

    A fork has only the thread that made it, and waits for ever for the locks and the work of the others.
    That rules out a notebook, a library such as polars, and a machine with a GPU after any `backward()`,
    which starts a thread for each device. Ask just before forking, and give each fork one thread of PyTorch.
    """
    if sys.platform != "linux" or torch.get_num_threads() == 1 or torch.cuda.is_initialized():
        return False
    if multiprocessing.current_process().daemon:  # such as a Pool's worker, which may have no children
        return False
    if not all(
        thread is threading.main_thread() or threads.is_worker(thread) for thread in threading.enumerate()
    ):
        return False
    with threads.using_threads(1):
        threads.end_workers()
        _end_library_threads()
        return _count_threads() == 1 or _trial_fork_has_every_thread()


def _end_library_threads() -> None:
    """Those of PyTorch's OpenMP and of NumPy's and SciPy's OpenBLAS, which start them again when needed."""
    if pause := getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None):
        pause(OMP_PAUSE_HARD)
    with suppress(OSError):  # those that stay are counted
        loaded = os.fsdecode(Path("/proc/self/maps").read_bytes())
        for library in set(re.findall(r"/.*/lib[^/\n]*openblas.*", loaded)):
            if shut_down := getattr(ctypes.CDLL(library), "blas_thread_shutdown_", None):
                shut_down()  # as it does by itself before each fork


def _trial_fork_has_every_thread() -> bool:
    """A library that is made for forks ends its threads before one, or starts new ones in it."""
    context = multiprocessing.get_context("fork")
    in_fork = context.RawValue("q", 0)

    def count() -> None:
        torch.set_num_threads(1)  # PyTorch then replaces the pool that its first such call started
        in_fork.value = _count_threads()

    trial = context.Process(target=count)
    try:
        with warnings.catch_warnings(action="ignore"):  # about the very threads that are being looked for
            trial.start()
    except OSError:  # there is no memory or no process to spare
        return False
    trial.join(SECONDS_FOR_A_TRIAL)
    trial.kill()
    trial.join()
    deadline = time.monotonic() + SECONDS_TO_END
    while _count_threads() != in_fork.value and time.monotonic() < deadline:
        time.sleep(0.002)
    return _count_threads() == in_fork.value > 0


def _count_threads() -> int:
    count = 0
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # it has just ended
            count += (thread / "comm").read_text(errors="replace").strip() != ALLOCATOR_THREAD
    return count
