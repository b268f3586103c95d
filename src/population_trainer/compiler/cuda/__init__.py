"""The compiler's CUDA target. It makes the CPU's arithmetic in the CPU's order, and so gives its bits.

A small network gets one thread, in solo.py, and a larger one a team of threads, in team.py. kernel.py has
what the two share, ptx.py turns their IR into PTX, driver.py launches that, and backend.py checks it.
"""

from population_trainer.compiler.cuda.backend import CompiledForCuda

__all__ = ["CompiledForCuda"]
