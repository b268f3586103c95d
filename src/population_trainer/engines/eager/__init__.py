"""The reference engine: a stock `Trainer.fit` for each network, after `seed_everything` with its seed.

network.py runs one, scores.py watches it, and saving.py and resuming.py move it to and from the population.
It differs from stock only in `SeededOrder` and `SeededDraws`, so that the engines agree, and in plateaus.py.
"""

from collections.abc import Iterator
from io import IOBase

import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from population_trainer.core.data.probing import snapshot_of
from population_trainer.core.errors import InputError
from population_trainer.core.fit import Fit
from population_trainer.core.population import Population
from population_trainer.core.state.saving import is_shared
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.system import forking
from population_trainer.core.system.threads import using_threads
from population_trainer.core.tensors import picked
from population_trainer.engines.eager import forks
from population_trainer.engines.eager.network import OneNetwork
from population_trainer.engines.group import Group

SMALL_NETWORK = 10_000  # weights
FEWEST_DIVIDED_UPDATES = 2000


def fit(group: Group, processes: int) -> None:
    _check_nothing_is_shared(group.whole.population)
    with using_threads(1 if _is_small(group.population) else torch.get_num_threads()):
        group.population = group.population.part(torch.arange(len(group.population)))
        group.population.engine = "eager"
        forks.divide(_fit_in_turn, group, processes)
    group.hand_back()


def _is_small(population: Population) -> bool:
    """Then a network gets one thread, alone as in company, so its rounding is the same in both."""
    return sum(values[0].numel() for values in population.weights.values()) <= SMALL_NETWORK


def processes_for(population: Population, fit: Fit, updates: float) -> int:
    """Numbered checkpoints need the networks in order."""
    is_on_one_cpu = not fit.gpus and fit.options["devices"] == 1
    is_worth_it = _is_small(population) and updates >= FEWEST_DIVIDED_UPDATES and not fit.checkpoint_every
    is_divided = is_on_one_cpu and is_worth_it and len(population) > 1 and forking.can_fork()
    return min(torch.get_num_threads(), len(population)) if is_divided else 1


def _fit_in_turn(group: Group, replicas: Tensor) -> None:
    data_source = group.fit.data_source
    for replica in replicas.tolist():
        data_source.serve(picked(group.population.settings, replica))
        data = snapshot_of(data_source.data)
        if group.fit.networks > 1:
            _check_can_be_read_again(data)
        with isolate_rng():
            network = OneNetwork(group, replica, data)
            network.fit()
        # The next network must find the data, globals and class attributes as a run of its own would.
        if group.whole.finished + replica + 1 < len(group.whole.population):
            network.saver.as_built.restore()
            data.restore()


def _check_can_be_read_again(data: Snapshot) -> None:
    for place in (data.places[path] for path in data.opaque):
        if isinstance(place.value, Iterator) and not isinstance(place.value, IOBase):
            raise InputError(
                f"The data holds a {type(place.value).__name__}, which the first network would use up; "
                "make it in the __iter__ of an IterableDataset."
            )


def _check_nothing_is_shared(population: Population) -> None:
    """Only a run that is resumed has saved attributes before its first network is trained."""
    saved = [path for extras in population.extras.values() for path in extras.get("attributes", ())]
    if len(population) > 1 and (shared := next(filter(is_shared, saved), None)):
        raise InputError(
            f"ckpt_path: training changed {shared}, which all networks share, so they cannot be resumed "
            "together; keep it on self, and train again."
        )
