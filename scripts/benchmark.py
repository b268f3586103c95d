"""Times gatelab and its peers side by side, and prints Markdown tables. It needs the `peers` extra."""

import argparse
import os
import platform
from importlib import import_module
from importlib.metadata import version

SECTIONS = {
    "commands": "whole commands against stock Lightning, plain PyTorch and JAX",
    "engines": "auto against each engine, on shapes from small to large",
    "eager": "the eager engine against a stock Trainer",
    "sizes": "rows of the size of MNIST against a stock Trainer and JAX",
    "overheads": "a million networks and a second fit, against the kernel's own time",
    "updates": "the cost of one update against JAX and torch.func",
    "gpu": "the same on a GPU; it runs only if asked for",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, meaning in SECTIONS.items():
        parser.add_argument(f"--{name}", action="store_true", help=meaning)
    parser.add_argument("--only", default="", help="run just the rows whose description contains this")
    arguments = parser.parse_args()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "lightning", "llvmlite", "jax"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {libraries}\n")
    for name in [name for name in SECTIONS if getattr(arguments, name)] or list(SECTIONS)[:-1]:
        table = import_module(f"benchmarks.{name}").measure(arguments.only)
        print(table.to_markdown(index=False, disable_numparse=True), end="\n\n", flush=True)
