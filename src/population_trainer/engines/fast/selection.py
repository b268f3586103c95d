"""Picks what runs a trace: the compiler or vmap, on the CPU or on GPUs."""

from collections.abc import Sequence

import torch

from population_trainer import compiler
from population_trainer.capture.sharing import CPU
from population_trainer.capture.trace import Trace
from population_trainer.core.errors import Unsupported
from population_trainer.core.tensors import Tensors
from population_trainer.engines.fast import vmap
from population_trainer.engines.fast.backend import Backend
from population_trainer.engines.fast.cuda_vmap import CudaVmap
from population_trainer.engines.fast.divided import Divided

#: Above this many operations in one update, PyTorch's matrix kernels beat the compiled loops.
LARGEST_COMPILED = 40_000_000


def backend_for(
    trace: Trace, engine: str = "auto", devices: Sequence[torch.device] = (CPU,)
) -> tuple[Backend, str]:
    """The backend, and the reason for it."""
    reason = "the step is small and made of ordinary ops" if engine == "auto" else "asked for by name"
    if engine != "vmap":
        try:
            if engine == "auto" and (work := trace.recorded["update"].operations) > LARGEST_COMPILED:
                raise Unsupported(f"an update takes {work:,} operations, which suits matrix kernels")
            return _backend(trace, "compiled", devices), reason
        except Unsupported as refusal:
            if engine == "compiled":
                raise
            reason = str(refusal)
    for number in trace.lifted:
        number.split()  # vmap would round an input unlike a constant
    return _backend(trace, "vmap", devices), reason


def _backend(trace: Trace, engine: str, devices: Sequence[torch.device]) -> Backend:
    programs = trace.programs(compiler.decomposer if engine == "compiled" else vmap.decomposer)
    arrays = dict(trace.arrays)

    def make(arrays: Tensors, device: torch.device) -> Backend:
        if device == CPU:
            return (compiler.Compiled if engine == "compiled" else vmap.Vmap)(
                programs, arrays, trace.interval
            )
        from population_trainer.compiler.cuda import CompiledForCuda  # here, since a Mac has no cuda-bindings

        return (CompiledForCuda if engine == "compiled" else CudaVmap)(
            programs, arrays, trace.interval, device
        )

    return make(arrays, devices[0]) if len(devices) == 1 else Divided(make, arrays, devices)
