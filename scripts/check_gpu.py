"""Runs the tests that need a GPU, and then the GPU benchmark. It needs the `dev` extra, and JAX with CUDA."""

import os
import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("Error: PyTorch finds no CUDA device on this machine.")
    workers = str(min(8, os.cpu_count() or 1))
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-n", workers], cwd=ROOT)
    benchmark = subprocess.run([sys.executable, "scripts/benchmark.py", "--gpu", *sys.argv[1:]], cwd=ROOT)
    sys.exit(tests.returncode or benchmark.returncode)
