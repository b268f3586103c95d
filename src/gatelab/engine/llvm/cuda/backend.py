"""The GPU's backend: it runs compiled programs on one device, once they have given the CPU's bits."""

import math

import torch

from gatelab.engine.graphs import Program
from gatelab.engine.llvm.blocks import Blocks
from gatelab.engine.llvm.cpu import Compiled
from gatelab.engine.llvm.cuda import solo, team
from gatelab.engine.llvm.cuda.driver import DriverError, loaded
from gatelab.engine.llvm.plan import Plan
from gatelab.engine.muting import Unsupported
from gatelab.engine.sharing import count_of, rows_of
from gatelab.population import Tensors

CHECKED_NETWORKS, CHECKED_STEPS, CHECKED_INTERVAL = 3, 3, 2
MOST_SCRATCH = 2**31  # bytes. Networks that need more between them are launched in turns.
STATE = "weights/", "optimizer/", "progress/", "scores/"


class CompiledForCuda:
    name = "compiled"

    def __init__(
        self, programs: dict[str, Program], arrays: Tensors, interval: int, device: torch.device
    ) -> None:
        self.interval, self.device, plan = interval, device, Plan(programs, arrays)
        layout = solo if solo.suits(plan, count_of(arrays)) else team
        sample = rows_of(arrays, torch.linspace(0, count_of(arrays) - 1, CHECKED_NETWORKS).long())
        self.memory = Blocks(plan, sample, layout.LANES, device)
        kernels = {
            name: layout.write(nests, plan.nests["judge"] if name == "update" else None, self.memory)
            for name, nests in plan.nests.items()
        }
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
                self._launch(program, 0, CHECKED_STEPS, CHECKED_INTERVAL)
                reference.train(0, CHECKED_STEPS)
            else:
                self.run(program, 0)
                reference.run(program, 0)
            found = self.read(STATE)
            for name, wanted in reference.read(STATE).items():
                if not torch.allclose(found[name].cpu(), wanted, rtol=0, atol=0, equal_nan=True):
                    raise Unsupported(f"the GPU's kernel and the CPU's give different values for {name}")

    def train(self, start: int, stop: int) -> None:
        self._launch("update", start, stop, self.interval)

    def run(self, program: str, step: int) -> None:
        self._launch(program, step, step + 1, self.interval)

    def _launch(self, program: str, start: int, stop: int, interval: int) -> None:
        function, memory = self.functions[program], self.memory
        source, due = function.source, start - start % interval + interval
        turn = source.networks * max(1, MOST_SCRATCH // max(1, source.scratch))
        for first in range(0, memory.networks, turn):
            networks = min(turn, memory.networks - first)
            groups = math.ceil(networks / source.networks)
            scratch = memory.blocks.new_empty(groups * source.scratch)
            tensors = memory.blocks[first // memory.lanes :], memory.shared, scratch
            function.run(groups, [*(t.data_ptr() for t in tensors), networks, start, stop, due, interval])

    def read(self, prefixes: tuple[str, ...], networks: int | None = None) -> Tensors:
        return self.memory.read(prefixes, networks)
