"""Turns a kernel's IR into PTX, which the GPU's driver assembles. No CUDA toolkit is involved."""

from functools import cache, lru_cache

import llvmlite.binding as llvm

TRIPLE = "nvptx64-nvidia-cuda"
OLDEST_GPU = "sm_70"  # a driver translates PTX for any later one


@cache
def _machine() -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(TRIPLE).create_target_machine(OLDEST_GPU, "+ptx70", opt=3)


@lru_cache(maxsize=64)
def ptx_of(text: str) -> str:
    module, machine = llvm.parse_assembly(text), _machine()
    module.triple, module.data_layout = TRIPLE, str(machine.target_data)
    module.verify()
    # With no fast-math flag in the IR, the optimiser keeps every rounding.
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return machine.emit_assembly(module)
