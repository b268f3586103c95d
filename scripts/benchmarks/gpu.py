"""The cost of one update on a GPU, against JAX and torch.func on the same GPU."""

import os

import pandas as pd
import torch
from benchmarks import updates

MODULAR = "data=modular data.seed=0 model.width=128"
MODULAR += " model.activation=relu model.init=default objective=cross_entropy optimizer=adamw"
CASES = [
    ("model=deep replicas=100000", 10),
    ("model=deep replicas=1000000", 10),
    (f"{MODULAR} replicas=1024", 1),
    (f"{MODULAR} replicas=24", 1),
    ("model=deep replicas=1024", None),
    ("model=narrow replicas=1000000", None),
    ("model=deep optimizer=adam replicas=100000", None),
    ("model=deeper replicas=100000", None),
    ("model=deep data=parity data.bits=7 data.batch_size=16 replicas=100000", None),
    ("model.width=[32,32] data=parity data.bits=6 optimizer=adam replicas=4096", None),
    ("model.width=32 data=parity data.bits=16 replicas=1000", None),
    ("model.width=[1000,1000] data=parity data.bits=6 replicas=64", None),
]


def measure(only: str) -> pd.DataFrame:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of the GPU's memory for itself
    print(torch.cuda.get_device_name(), end="\n\n")
    table = updates.measure(only, CASES, torch.device("cuda", 0))
    return table.assign(work=table["work"].str.replace(MODULAR, "46-128-23"))
