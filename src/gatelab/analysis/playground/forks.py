"""Tracing takes most of the playground's time, so it is spread over the cores where that is safe."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from gatelab.analysis import side_runs
from population_trainer.core.system import forking
from population_trainer.core.system.interruption import Interruption
from population_trainer.core.system.pool import Pool, Send


def try_in_forks(
    work: Callable[[Any], Any], items: Sequence[Any], receive: Callable[[int, Any], None]
) -> None:
    """`receive` gets the place and result of each item that a fork finished. The caller does the rest."""

    def send_result(place: int, send: Send) -> None:
        with side_runs.unnoticed():
            send((place, work(items[place])))

    if len(items) > 1 and forking.can_fork():
        pool = Pool(send_result, range(len(items)), torch.get_num_threads(), lambda sent: receive(*sent))
        with pool, Interruption() as interruption:
            pool.wait(interruption)
