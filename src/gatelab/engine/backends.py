"""Picks what runs a trace: the compiler or vmap."""

import torch

from gatelab.engine import fast, llvm, vmap
from gatelab.engine.muting import Unsupported
from gatelab.engine.tracing import Trace

#: Above this many operations in one update, PyTorch's matrix kernels beat the compiled loops.
LARGEST_COMPILED = 40_000_000
CPU = torch.device("cpu")


def backend_for(trace: Trace, engine: str = "auto", device: torch.device = CPU) -> tuple[fast.Backend, str]:
    """The backend, and the reason for it."""
    reason = "the step is small and made of ordinary ops" if engine == "auto" else "asked for by name"
    if engine != "vmap":
        try:
            if device != CPU:
                raise Unsupported("the compiler serves the CPU only")
            if engine == "auto" and (work := trace.recorded["update"].operations) > LARGEST_COMPILED:
                raise Unsupported(f"an update takes {work:,} operations, which suits matrix kernels")
            return llvm.Compiled(trace.programs(llvm.decomposer), trace.arrays, trace.interval), reason
        except Unsupported as refusal:
            if engine == "compiled":
                raise
            reason = str(refusal)
    return vmap.Vmap(trace.programs(vmap.decomposer), trace.arrays, trace.interval, device), reason
