"""Divides a group's networks between this process and forked copies of it, which report their state."""

import io
import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Any

import torch
from torch import Tensor

from population_trainer.backends.group import Group

#: Trains some of a group's networks, from wherever they stand.
Work = Callable[[Group, Tensor], None]


def divide(work: Work, group: Group, processes: int) -> None:
    """This process keeps the first network, which has the logger and the user's own callbacks."""
    networks = torch.arange(len(group.population))
    own, *others = (networks[first::processes] for first in range(processes))
    leader = _Leader(group)
    try:
        for share in others:
            leader.fork(work, share)
        work(leader, own)
        while leader.listening and not group.fit.interruption.signal:
            leader.receive(seconds=0.2)
            if group.is_save_due:
                with group.whole.autosave.timed():
                    group.save()
            if group.is_publishing_due:
                group.publish()
    finally:
        leader.end_all()
    # A share that failed is trained here, so that its error comes with a traceback.
    for share, child in zip(others, leader.children, strict=True):
        if child.exitcode and not group.fit.interruption.signal:
            work(group, share)


class _Leader(Group):
    def __init__(self, group: Group) -> None:
        vars(self).update(vars(group))
        self.children: list[Any] = []
        self.listening: dict[Any, Tensor] = {}

    def fork(self, work: Work, share: Tensor) -> None:
        context = multiprocessing.get_context("fork")
        reader, writer = context.Pipe(duplex=False)
        self.listening[reader] = share
        self.children.append(context.Process(target=_Follower(self, share, writer).run, args=(work,)))
        with writer, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is multi-threaded")  # the child needs none of those threads
            self.children[-1].start()

    def show_progress(self, share: float) -> None:
        self.receive(seconds=0)
        super().show_progress(share)

    def receive(self, seconds: float | None) -> None:
        ready: Any = wait(self.listening, seconds) if self.listening else []
        for reader in ready:
            try:
                self.population.put(
                    self.listening[reader], torch.load(io.BytesIO(reader.recv_bytes()), weights_only=False)
                )
            except (EOFError, OSError):
                del self.listening[reader]
                reader.close()

    def end_all(self) -> None:
        """After a signal, each child first reports how far it has come."""
        if self.fit.interruption.signal and self.children:
            for child in self.children:
                child.terminate()
            while self.listening:
                self.receive(seconds=None)
            self.save()
            self.publish(is_closing=True)
        for child in self.children:
            if self.listening:
                child.kill()
            child.join()


class _Follower(Group):
    def __init__(self, leader: _Leader, share: Tensor, writer: Connection) -> None:
        vars(self).update(vars(leader))
        self.share, self.writer, self.readers, self.parent = share, writer, [*leader.listening], os.getpid()

    def run(self, work: Work) -> None:
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # the progress bar's lock may be held
        for reader in self.readers:
            reader.close()
        with suppress(BaseException):
            work(self, self.share)
            self.save()
            return
        sys.exit(1)

    def show_progress(self, share: float) -> None:
        if os.getppid() != self.parent:
            sys.exit(1)

    def publish(self, is_closing: bool = False) -> None:
        """The leader does so, with what it is sent."""
        if self.whole.publisher and not is_closing:
            with self.whole.publisher.clock.timed():
                self.save()

    def save(self) -> None:
        state = replace(self.population.part(self.share), blueprint=None, notes={})  # type: ignore[arg-type]
        torch.save(state, file := io.BytesIO())  # pickle itself fails on some types of tensor
        self.writer.send_bytes(file.getvalue())
