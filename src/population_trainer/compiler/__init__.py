"""Compiles traced programs so that each SIMD lane trains one network.

statements.py turns a graph into loops, fusion.py merges them, and tiling.py fits them to the registers.
emit.py and memory.py write them as LLVM IR, with the arithmetic of ops.py, maths.py and vectors.py.
machine.py makes that native, and cpu.py or cuda/ runs it on the blocks of blocks.py. wasm.py makes it
WebAssembly instead.
"""

from population_trainer.compiler.cpu import Compiled
from population_trainer.compiler.statements import decomposer

__all__ = ["Compiled", "decomposer"]
