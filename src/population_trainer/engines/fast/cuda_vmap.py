"""The vmap backend on a GPU. Blocks of networks take turns in the tensors that CUDA graphs run on."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial

import torch

from population_trainer.capture import sharing
from population_trainer.capture.graphs import Program, updates_among, updates_at
from population_trainer.core.errors import Unsupported
from population_trainer.core.tensors import Tensors
from population_trainer.engines.fast import vmap

#: That one update of a block may produce: enough to fill a large GPU, while fitting in a small one.
BLOCK_VALUES = 2**28
LARGEST_BLOCK = 2**14


class CudaVmap:
    """As on the CPU, the size of a block depends on the model alone, since cuBLAS rounds according to it."""

    name = "vmap"

    def __init__(
        self, programs: dict[str, Program], arrays: Tensors, interval: int, device: torch.device
    ) -> None:
        self.interval, self.device, self.networks = interval, device, sharing.count_of(arrays)
        self.own = [name for name, values in arrays.items() if not sharing.is_shared(name, values)]
        # Data does not count, since whether it is shared depends on the company.
        state = sum(
            values[0].numel() for name, values in arrays.items() if not name.startswith(sharing.READ_ONLY)
        )
        each = state + max(program.values_made for program in programs.values())
        self.size = min(LARGEST_BLOCK, 2 ** (max(1, BLOCK_VALUES // each).bit_length() - 1))
        self.arrays = sharing.moved(sharing.rows_of(arrays, torch.arange(self.networks)), device)
        self.block = sharing.rows_of(self.arrays, self._members(0))
        self.step = torch.zeros((), dtype=torch.int64, device=device)
        # A graph holds only the addresses of a program's constants, so the programs must be kept too.
        self.steps = {
            name: partial(self._apply, p.to(device), name in updates_among(programs))
            for name, p in programs.items()
        }
        try:
            self.programs = _as_graphs(self.steps, device) if device.type == "cuda" else self.steps
        except RuntimeError as error:
            raise Unsupported(f"vmap fails on the step: {error}".splitlines()[0]) from error

    def _members(self, first: int) -> torch.Tensor:
        return torch.arange(first, first + self.size, device=self.device).clamp(max=self.networks - 1)

    def _apply(self, program: Program, is_update: bool) -> None:
        results = vmap.batched(program, self.block, self.step)
        # A result may be a view of an array that is about to be overwritten.
        arrays = {values.untyped_storage() for values in self.block.values()}
        results = {name: t.clone() if t.untyped_storage() in arrays else t for name, t in results.items()}
        for name, values in results.items():
            self.block[name].copy_(values)
        if is_update:
            self.step += 1

    def train(self, start: int, stop: int, variants: torch.Tensor | None = None) -> None:
        def advance() -> None:
            for done, name in enumerate(updates_at(self.programs, stop - start, variants), start + 1):
                self.programs[name]()
                if done % self.interval == 0:
                    self.programs["judge"]()

        self._on_blocks(advance, start)

    def run(self, program: str, step: int) -> None:
        self._on_blocks(self.programs[program], step)

    def _on_blocks(self, function: Callable[[], None], step: int) -> None:
        for first in range(0, self.networks, self.size):
            members, count = self._members(first), min(self.size, self.networks - first)
            for name in self.own:
                torch.index_select(self.arrays[name], 0, members, out=self.block[name])
            self.step.fill_(step)
            function()
            for name in self.own:
                if not name.startswith(sharing.READ_ONLY):
                    self.arrays[name][first : first + count] = self.block[name][:count]
        sharing.wait_for(self.device)

    def seconds_per_update(self) -> float:
        """Measured on the block, which is filled afresh before its next use."""

        def update() -> None:
            self.programs["update"]()
            sharing.wait_for(self.device)

        return vmap.seconds_of(update) * -(-self.networks // self.size)

    def write(self, arrays: Tensors) -> None:
        for name, values in arrays.items():
            rows = slice(None if name in self.own else 1)  # the block has a view of what is shared
            self.arrays[name][rows].copy_(values[rows])

    def read(self, prefixes: tuple[str, ...], networks: list[int] | None = None) -> Tensors:
        arrays = {name: t for name, t in self.arrays.items() if name.startswith(prefixes)}
        return {name: t.clone() if networks is None else t[networks] for name, t in arrays.items()}


def _as_graphs(
    steps: Mapping[str, Callable[[], None]], device: torch.device
) -> dict[str, Callable[[], None]]:
    """A graph launches all the ops of a step in one call. The graphs never overlap, so they share memory."""
    replays, pool, stream = {}, torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)
    sharing.wait_for(device)
    with torch.cuda.device(device), torch.cuda.stream(stream):
        for name, step in steps.items():
            step()  # PyTorch sets up its libraries at their first use, which a graph cannot record
            if _waits_for_the_gpu(step):
                replays[name] = step
                continue
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool, stream):
                step()
            replays[name] = graph.replay
    sharing.wait_for(device)
    return replays


def _waits_for_the_gpu(step: Callable[[], None]) -> bool:
    """Some ops, such as those that check a matrix for errors, read from the GPU, and so fit in no graph."""
    earlier = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode(earlier)
    return any("called a synchronizing" in str(warning.message) for warning in caught)
