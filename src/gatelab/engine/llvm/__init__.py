"""Compiles traced programs so that each SIMD lane trains one network.

statements.py turns a graph into loops, fusion.py merges them, tiling.py and emit.py write LLVM IR with the
arithmetic of ops.py, maths.py and vectors.py, machine.py makes it native, and backend.py runs it.
"""

from gatelab.engine.llvm.backend import Compiled
from gatelab.engine.llvm.statements import decomposer

__all__ = ["Compiled", "decomposer"]
