"""Times one whole process."""

import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

SCRIPTS = Path(__file__).parents[1]
REPEATED_BELOW = 15  # seconds; a quicker command counts the best of its runs


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    output: str


def _once(arguments: tuple[str, ...]) -> Cost:
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        start = time.perf_counter()
        child = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=log, stderr=log)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if child.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{output}")
    return Cost(seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6), output)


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
