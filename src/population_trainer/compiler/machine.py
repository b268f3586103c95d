"""Turns LLVM IR into native code for this processor."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm


class Vectors(NamedTuple):
    lanes: int  # float32 values in a register
    registers: int


class Native(NamedTuple):
    address: int
    owner: Any  # the code lives as long as this does


@cache
def _features() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_features()


def host_vectors() -> Vectors:
    """This only tunes the code: LLVM splits or joins vectors as the processor requires."""
    features = _features()
    if features.get("avx512f"):
        return Vectors(16, 32)
    return Vectors(8 if features.get("avx") else 4, 16 if features.get("sse2") else 32)


@lru_cache(maxsize=256)
def native(text: str, function: str) -> Native:
    features = _features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), features, opt=2, jit=True
    )
    # The IR is already fused, tiled and free of repeats, so LLVM's optimiser would cost more than it gains.
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine)
    engine.finalize_object()
    return Native(engine.get_function_address(function), engine)
