"""The GPU's backend: it runs compiled programs on one device, once they have given the CPU's bits."""

import math

import torch

from population_trainer.capture.graphs import Program, updates_among
from population_trainer.capture.sharing import count_of, rows_of
from population_trainer.compiler.blocks import Blocks
from population_trainer.compiler.cpu import NEVER_JUDGE, Compiled
from population_trainer.compiler.cuda import solo, team
from population_trainer.compiler.cuda.driver import DriverError, loaded
from population_trainer.compiler.plan import Plan
from population_trainer.core.errors import Unsupported
from population_trainer.core.tensors import Tensors

CHECKED_NETWORKS, CHECKED_STEPS, CHECKED_INTERVAL = 3, 3, 2
MOST_SCRATCH = 2**31  # bytes. Networks that need more between them are launched in turns.
STATE = "weights/", "optimizer/", "metrics/", "progress/", "scores/"


class CompiledForCuda:
    name = "compiled"

    def __init__(
        self, programs: dict[str, Program], arrays: Tensors, interval: int, device: torch.device
    ) -> None:
        self.interval, self.device, plan = interval, device, Plan(programs, arrays)
        layout = solo if solo.suits(plan, count_of(arrays)) else team
        sample = rows_of(arrays, torch.linspace(0, count_of(arrays) - 1, CHECKED_NETWORKS).long())
        self.memory = Blocks(plan, sample, layout.LANES, device)
        self.updates = updates_among(plan.nests)
        kernels = {
            name: layout.write([plan.nests[name]], None, self.memory)
            for name in plan.nests
            if name not in self.updates
        }
        if self.updates:
            kernels["update"] = layout.write(
                [plan.nests[name] for name in self.updates], plan.nests["judge"], self.memory
            )
        try:
            self.functions = {name: loaded(source, device) for name, source in kernels.items()}
            self._check_against(Compiled(programs, sample, CHECKED_INTERVAL))
        except DriverError as error:
            raise Unsupported(f"the GPU did not run the kernel: {error}") from error
        self.memory = Blocks(plan, arrays, layout.LANES, device)

    def _check_against(self, reference: Compiled) -> None:
        """Runs each program on both, for the sample of networks that is in memory."""
        for program in self.functions:
            if program == "update":
                variants = (torch.arange(CHECKED_STEPS * len(self.updates)) % len(self.updates)).to(
                    torch.uint8
                )
                self._launch(program, 0, len(variants), CHECKED_INTERVAL, variants)
                reference.train(0, len(variants), variants)
            else:
                self.run(program, 0)
                reference.run(program, 0)
            # The updates ran at steps that are not theirs, so a batch may have reached past the last row.
            found = self.memory.read_unchecked(STATE)
            for name, wanted in reference.memory.read_unchecked(STATE).items():
                if not torch.allclose(found[name].cpu(), wanted, rtol=0, atol=0, equal_nan=True):
                    raise Unsupported(f"the GPU's kernel and the CPU's give different values for {name}")

    def train(self, start: int, stop: int, variants: torch.Tensor | None = None) -> None:
        self._launch("update", start, stop, self.interval, variants)

    def run(self, program: str, step: int) -> None:
        if program in self.updates:  # which share one kernel
            variants = torch.tensor([self.updates.index(program)], dtype=torch.uint8)
            self._launch("update", step, step + 1, NEVER_JUDGE, variants)
        else:
            self._launch(program, step, step + 1, self.interval)

    def _launch(
        self, program: str, start: int, stop: int, interval: int, variants: torch.Tensor | None = None
    ) -> None:
        function, memory = self.functions[program], self.memory
        variants = memory.blocks.new_empty(0) if variants is None else variants.to(self.device)
        source, due = function.source, start - start % interval + interval
        turn = source.networks * max(1, MOST_SCRATCH // max(1, source.scratch))
        for first in range(0, memory.networks, turn):
            networks = min(turn, memory.networks - first)
            groups = math.ceil(networks / source.networks)
            scratch = memory.blocks.new_empty(groups * source.scratch)
            tensors = memory.blocks[first // memory.lanes :], memory.shared, scratch, variants
            function.run(groups, [*(t.data_ptr() for t in tensors), networks, start, stop, due, interval])

    def write(self, arrays: Tensors) -> None:
        self.memory.write(arrays)

    def read(self, prefixes: tuple[str, ...], networks: list[int] | None = None) -> Tensors:
        return self.memory.read(prefixes, networks)
