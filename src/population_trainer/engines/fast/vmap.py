"""The backend that runs traced programs on stacked tensors with `torch.func`, on the CPU."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from population_trainer.capture import graphs, sharing
from population_trainer.capture.graphs import Program
from population_trainer.compiler.decompositions import FOR_VMAP
from population_trainer.core.errors import Unsupported
from population_trainer.core.system.threads import on_threads, using_threads
from population_trainer.core.tensors import Tensors
from population_trainer.core.torch_internals import OpOverload, silence_vmap_fallbacks

BLOCK_VALUES = 2**21  # that one update of a block may produce
ONCE_VALUES = 2**22, 2**28  # the same for a program that is run once, on the CPU and on a GPU
BLOCK_SIZES = 1024, 256, 64, 32  # multiples of the 32 values that PyTorch's vector loops take at a time
THREADED_OPERATIONS = 100_000  # for each op; with fewer, threads only fight over the interpreter
SMALLEST_BLAS_PRODUCT = 400  # below it PyTorch uses a plain loop

aten = torch.ops.aten


def decomposer(op: OpOverload) -> Callable[..., Any] | None:
    return FOR_VMAP.get(op)


def batched(program: Program, arrays: Tensors, step: Tensor, chunk_size: int | None = None) -> Tensors:
    silence_vmap_fallbacks()
    return torch.vmap(lambda row: program(row | {"step": step}), chunk_size=chunk_size)(arrays)


def _aligned_bmm(a: Tensor, b: Tensor) -> Tensor:
    """BLAS rounds a product according to where it starts in memory. Padded, each starts on a cache line."""
    rows, inner, columns = (-size % 4 for size in (*a.shape[1:], b.shape[2]))
    if a.shape[1] * b.shape[1] * b.shape[2] < SMALLEST_BLAS_PRODUCT or not (rows or inner or columns):
        return NotImplemented
    product = torch.constant_pad_nd(a, (0, inner, 0, rows)).bmm(
        torch.constant_pad_nd(b, (0, columns, 0, inner))
    )
    return product[:, : a.shape[1], : b.shape[2]].contiguous()


def run_once(program: Program, arrays: Tensors, step: int) -> Tensors:
    device = next(iter(arrays.values())).device
    chunk_size = max(1, ONCE_VALUES[device.type == "cuda"] // max(1, program.values_made))
    return batched(program, arrays, torch.tensor(step, device=device), chunk_size)


def seconds_of(function: Callable[[], None]) -> float:
    function()  # to warm up
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


class Vmap:
    """The networks go in blocks whose size depends on the model alone, a thread to a block.

    PyTorch rounds differently when it splits an op between threads or reaches the ragged end of a tensor.
    Whole blocks avoid both, so a network's result does not depend on its company.
    """

    name, device = "vmap", sharing.CPU

    def __init__(self, programs: dict[str, Program], arrays: Tensors, interval: int) -> None:
        self.interval, self.networks = interval, sharing.count_of(arrays)
        each = max(program.values_made for program in programs.values())
        self.size = next((size for size in BLOCK_SIZES if size * each <= BLOCK_VALUES), 1)
        own = {name: values for name, values in arrays.items() if not sharing.is_shared(name, values)}
        # Laid out as if it were their own, so that the rounding is the same, but once for all blocks.
        shared = self._block({name: arrays[name] for name in arrays if name not in own}, 0)
        self.blocks = [shared | self._block(own, start) for start in range(0, self.networks, self.size)]
        try:
            self.programs = {name: self._for_blocks(program) for name, program in programs.items()}
        except RuntimeError as error:
            raise Unsupported(f"vmap fails on the step: {error}".splitlines()[0]) from error

        update = next(iter(self.programs.values()))
        self.is_threaded = update.operations > THREADED_OPERATIONS * len(update.graph.nodes)

    def _block(self, arrays: Tensors, start: int) -> Tensors:
        members = torch.arange(start, start + self.size).clamp(max=self.networks - 1)
        rows = slice(start, start + 1) if self.size == 1 else members  # for one network a view will do
        return {name: values[rows] for name, values in arrays.items()}

    def _for_blocks(self, program: Program) -> Program:
        """Recording the batched ops once spares each update the overhead of `vmap` itself."""
        block, step = self.blocks[0], torch.zeros((), dtype=torch.int64)

        def run() -> Tensors:
            if self.size > 1:
                results = batched(program, block, step)
            else:
                alone = program({name: values[0] for name, values in block.items()} | {"step": step})
                results = {name: value[None] for name, value in alone.items()}
            return {name: values.contiguous() for name, values in results.items()}

        with using_threads(1):
            recorded = graphs.record(run, block | {"step": step})
            if self.size == 1:
                return recorded
            return graphs.simplify(recorded, block | {"step": step}, {aten.bmm.default: _aligned_bmm}.get)

    def seconds_per_update(self) -> float:
        """Measured on updates whose results are thrown away."""
        step = {"step": torch.ones((), dtype=torch.int64)}
        sample = self.blocks[: torch.get_num_threads()]
        seconds = seconds_of(lambda: self._on_blocks(lambda b: self.programs["update"](b | step), sample))
        return seconds * len(self.blocks) / len(sample)

    def train(self, start: int, stop: int, variants: Tensor | None = None) -> None:
        updates = [self.programs[name] for name in graphs.updates_at(self.programs, stop - start, variants)]

        def advance(block: Tensors) -> None:
            step = torch.full((), start)
            for done, update in enumerate(updates, start + 1):
                block |= update(block | {"step": step})
                step = step + 1
                if done % self.interval == 0:
                    block |= self.programs["judge"](block | {"step": step})

        self._on_blocks(advance, self.blocks)

    def run(self, program: str, step: int) -> None:
        now = {"step": torch.full((), step)}
        self._on_blocks(lambda block: block.update(self.programs[program](block | now)), self.blocks)

    def _on_blocks(self, function: Callable[[Tensors], object], blocks: list[Tensors]) -> None:
        def alone(block: Tensors) -> None:
            torch.set_num_threads(1)  # OpenMP and MKL keep this for each thread
            with torch.inference_mode():
                function(block)

        with using_threads(1) as threads:
            on_threads(alone, blocks, threads if self.is_threaded else 1)

    def write(self, arrays: Tensors) -> None:
        for place, block in enumerate(self.blocks):
            block |= self._block(arrays, place * self.size)

    def read(self, prefixes: tuple[str, ...], networks: list[int] | None = None) -> Tensors:
        blocks = self.blocks if networks is None else self.blocks[: networks[-1] // self.size + 1]
        rows = slice(self.networks) if networks is None else networks
        names = [name for name in blocks[0] if name.startswith(prefixes)]
        return {name: torch.cat([block[name] for block in blocks])[rows] for name in names}
