"""What a stock fit would draw from each network's generators: its batches, and its first hooks' numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from population_trainer.capture.data_arrays import flattened
from population_trainer.core.data import probing
from population_trainer.core.data.sampler import NetworkData
from population_trainer.core.data.streams import WINDOW, Streamed, check_unchanged
from population_trainer.core.errors import Unsupported
from population_trainer.core.loop.generators import Generators
from population_trainer.core.population import Population
from population_trainer.core.seeding import seed_all
from population_trainer.core.tensors import MAX_VALUES, Tensors
from population_trainer.core.torch_internals import OpOverload, TorchDispatchMode, tree_leaves, unrecorded

FIRST_DRAWS = "data/first draws/"


@contextmanager
def just_built(population: Population, network: int) -> Iterator[int]:
    """The generators are as building that network leaves them. Gives its seed."""
    settings = population.settings_of(network)
    with isolate_rng(include_cuda=False):
        seed_all(settings["seed"])
        population.factory.build_unseeded(settings)
        yield settings["seed"]


class FirstDraws(TorchDispatchMode):
    """Makes an input of each draw in the hooks that start a fit, where it depends on no tensor's values."""

    def __init__(self, array: Callable[[str, Tensor], Tensor]) -> None:
        super().__init__()
        self.array = array
        self.draws: list[Callable[[], Tensor]] = []

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        has_shape = name.endswith(("_", "_like"))  # its first argument gives no more than that
        others = [*args[has_shape:], *kwargs.values()]
        if torch.Tag.nondeterministic_seeded not in op.tags or any(
            isinstance(a, Tensor | torch.Generator) for a in others
        ):
            return op(*args, **kwargs)
        with unrecorded():
            draw = partial(op, *[torch.empty_like(a) for a in args[:has_shape]], *args[has_shape:], **kwargs)
            self.draws.append(lambda: draw().clone())
            example = self.draws[-1]()
        drawn = self.array(f"{FIRST_DRAWS}{len(self.draws)}", example)
        return args[0].copy_(drawn) if name.endswith("_") else drawn.clone()

    def arrays(self, population: Population) -> Tensors:
        rows = []
        for network in range(len(population) if self.draws else 0):
            with just_built(population, network):
                rows.append([draw() for draw in self.draws])
        return {
            f"{FIRST_DRAWS}{k}": torch.stack(column) for k, column in enumerate(zip(*rows, strict=True), 1)
        }


class Feed:
    """Fills the tables of a `Streamed` sampler, a window of turns at a time."""

    window = WINDOW

    def __init__(self, sampler: Streamed, population: Population, validation: int | None, last: int) -> None:
        self.sampler, self.last, self.stop = sampler, last, 0
        self.names = list(flattened(NetworkData({"train": sampler.parts["train"]}, {})))
        size = sum(map(torch.numel, tree_leaves(sampler.parts["train"])))
        if len(population) * size > MAX_VALUES:
            raise Unsupported(
                "only Python can make the batches, and those of all networks take too much memory"
            )
        self.data = probing.snapshot_of((sampler.data, sampler.train))
        self.generators = Generators(self.data, torch.device("cpu"))
        self.streams: list[Iterator[Any]] = []
        self.states: list[dict[str, Any]] = []
        for network in range(len(population)):
            with just_built(population, network) as seed:
                self.states.append(self.generators.states())
            self.streams.append(sampler.batches(seed, validation))

    def tables_at(self, step: int) -> Tensors:
        """Those of the window that holds `step`, which must not go back."""
        while self.stop <= step:
            counts = range(self.stop, max(self.stop, min(self.stop + WINDOW, self.last)))
            if counts or not self.stop:
                self.tables = self._tables(counts)
            self.stop += WINDOW
        return self.tables

    def _tables(self, counts: range) -> Tensors:
        empty = flattened(NetworkData({"train": self.sampler.parts["train"]}, {}))
        tables = {name: table.repeat(len(self.streams), *[1] * table.dim()) for name, table in empty.items()}
        outside = self.generators.states()
        try:
            with probing.without_trainer(self.sampler.data):
                for network, stream in enumerate(self.streams):
                    self.generators.set(self.states[network])
                    for count in counts:
                        for table, leaf in zip(
                            tables.values(), self.sampler.in_slot(next(stream), count), strict=True
                        ):
                            table[network, count % WINDOW] = leaf
                    self.states[network] = self.generators.states()
        finally:
            self.generators.set(outside)
        if (windows := self.stop // WINDOW + 1) & (windows - 1) == 0 or counts.stop == self.last:
            check_unchanged(self.data)  # less and less often, since it reads the whole dataset
        return tables
