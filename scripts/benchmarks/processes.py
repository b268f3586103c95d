"""Times one whole process, and finds its peak memory."""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

SCRIPTS = Path(__file__).parents[1]
REPEATED_BELOW = 15  # seconds; a quicker command counts the best of its runs
# A process's peak memory starts at its parent's, so the parent must be small, which the benchmark is not.
SMALL_PARENT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # of the largest process, if there are several
    output: str


def _once(arguments: tuple[str, ...]) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", SMALL_PARENT, sys.executable, *arguments]
        ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if ended.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{ended.stderr}")
    seconds, peak = map(float, ended.stdout.split())
    return Cost(seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9, ended.stderr)


@cache
def cost_of(line: str, runs: int = 3) -> Cost:
    """`line` starts with a file under scripts/, or is Python code."""
    script, *rest = line.split()
    arguments = (str(SCRIPTS / script), *rest) if script.endswith(".py") else ("-c", line)
    costs = [_once(arguments)]
    if costs[0].seconds < REPEATED_BELOW:
        costs += [_once(arguments) for _ in range(runs - 1)]
    print(f"{min(costs).seconds:6.1f} s  {line}", file=sys.stderr, flush=True)
    return min(costs)
