"""Divides a group's networks between this process and forked copies of it, which report their state."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from population_trainer.core.system.interruption import Interrupted
from population_trainer.core.system.pool import Pool, Send
from population_trainer.engines.group import Group

#: Trains some of a group's networks, from wherever they stand.
Work = Callable[[Group, Tensor], None]


def divide(work: Work, group: Group, processes: int) -> None:
    """This process keeps the first network, which has the logger and the user's own callbacks."""
    networks = torch.arange(len(group.population))
    own, *others = (networks[first::processes] for first in range(processes))
    if not others:
        return work(group, own)

    def in_fork(share: Tensor, send: Send) -> None:
        work(follower := _Follower(group, share, send), share)
        follower.save()

    def save_and_publish() -> None:
        if group.is_save_due:
            with group.whole.autosave.timed():
                group.save()
        if group.is_publishing_due:
            group.publish()

    try:
        with Pool(in_fork, others, len(others), lambda report: group.population.put(*report)) as pool:
            work(_Leader(group, pool), own)
            pool.wait(group.fit.interruption, save_and_publish)
    except Interrupted:  # by now each fork has reported how far it has come
        group.save()
        group.publish(is_closing=True)
        raise
    for share in pool.unfinished:
        work(group, share)


class _Leader(Group):
    def __init__(self, group: Group, pool: Pool) -> None:
        vars(self).update(vars(group))
        self.pool = pool

    def show_progress(self, share: float) -> None:
        self.pool.listen(seconds=0)
        super().show_progress(share)


class _Follower(Group):
    def __init__(self, group: Group, share: Tensor, send: Send) -> None:
        vars(self).update(vars(group))
        self.share, self.send, self.parent = share, send, os.getppid()

    def show_progress(self, share: float) -> None:
        if os.getppid() != self.parent:
            sys.exit(1)

    def publish(self, is_closing: bool = False) -> None:
        """The leader does so, with what it is sent."""
        if self.whole.publisher and not is_closing:
            with self.whole.publisher.clock.timed():
                self.save()

    def save(self) -> None:
        state = replace(self.population.part(self.share), factory=None, notes={})  # type: ignore[arg-type]
        self.send((self.share, state))
