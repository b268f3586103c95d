"""Forks that take work in turn: a sweep's short jobs, eager's networks, and a run's figures."""

import io
import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import Any, Self

import torch

from population_trainer.core.system import forking
from population_trainer.core.system.interruption import Interruption

Send = Callable[[Any], None]
SECONDS_BETWEEN_LOOKS = 0.1


class Pool:
    """Ask `forking.can_fork` first. `work` gets an item, and a function that sends `receive` a message.

    Leaving the block ends the forks. As after any SIGTERM, one that is training first saves.
    """

    def __init__(
        self,
        work: Callable[[Any, Send], object],
        items: Sequence[Any],
        processes: int,
        receive: Callable[[Any], None] = lambda _: None,
    ) -> None:
        self.work, self.items, self.receive, self.parent = work, items, receive, os.getpid()
        context = multiprocessing.get_context("fork")
        self.taken, self.is_done = context.Value("q", 0), context.RawArray("b", len(items))
        self.readers: list[Any] = []
        self.children = []
        for _ in range(min(len(items), processes)):
            reader, writer = context.Pipe(duplex=False)
            self.readers.append(reader)
            self.children.append(context.Process(target=self._take_turns, args=(writer,)))
            with writer, warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*is multi-threaded")  # `can_fork` has accounted for those
                self.children[-1].start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child in self.children if self.readers else ():
            child.terminate()
        while self.readers:
            self.listen(seconds=None)
        for child in self.children:
            child.join()

    @property
    def unfinished(self) -> list[Any]:
        """Their errors are not shown, so the caller repeats them, and gets those with a traceback."""
        return [item for item, is_done in zip(self.items, self.is_done, strict=True) if not is_done]

    def wait(self, interruption: Interruption, meanwhile: Callable[[], None] = lambda: None) -> None:
        """After a signal, this raises."""
        while self.readers and not interruption.signal:
            self.listen(SECONDS_BETWEEN_LOOKS)
            meanwhile()
        if interruption.signal:
            raise interruption.error()

    def listen(self, seconds: float | None) -> None:
        ready: Any = wait(self.readers, seconds) if self.readers else []
        for reader in ready:
            try:
                message = reader.recv_bytes()
            except (EOFError, OSError):  # its fork has ended
                self.readers.remove(reader)
                reader.close()
            else:
                self.receive(torch.load(io.BytesIO(message), weights_only=False))

    def _take_turns(self, writer: Connection) -> None:
        def send(message: Any) -> None:
            torch.save(message, file := io.BytesIO())  # pickle itself fails on some types of tensor
            writer.send_bytes(file.getvalue())

        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # not through the progress bar
        torch.set_num_threads(1)
        for reader in self.readers:
            reader.close()
        with suppress(BaseException):
            while os.getppid() == self.parent and (place := self._next_place()) < len(self.items):
                self.work(self.items[place], send)
                self.is_done[place] = True

    def _next_place(self) -> int:
        with self.taken.get_lock():
            self.taken.value += 1
            return self.taken.value - 1


@contextmanager
def in_background(tasks: Sequence[Callable[[], object]]) -> Iterator[None]:
    """Does them beside the block if it can, and otherwise after it. They must affect only files."""
    if tasks and forking.can_fork():
        with Pool(lambda task, _: task(), tasks, torch.get_num_threads()) as pool:
            try:
                yield
            finally:
                with Interruption() as interruption:
                    pool.wait(interruption)
        tasks = pool.unfinished
    else:
        yield
    for task in tasks:
        task()
