"""The cost of one update on a GPU, against JAX and torch.func on the same GPU."""

import os

import numpy as np
import pandas as pd
import torch
from benchmarks import updates

from gatelab.tasks.task import Task, TruthTable

MODULAR = "data._target_=benchmarks.gpu.ModularSum ~data.gate data.val_size=0.2 data.seed=0 model.width=128"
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


class ModularSum(Task):
    """(a + b) mod 23 from two one-hot inputs."""

    classes = 23

    def __init__(self) -> None:
        super().__init__("sum mod 23", [f"{term}={k}" for term in "ab" for k in range(23)], ["sum"])
        a, b = np.divmod(np.arange(23**2), 23)
        one_hot, sums = np.eye(23, dtype=np.float32), ((a + b) % 23).astype(np.float32)
        inputs = np.hstack([one_hot[a], one_hot[b]])
        self.table = TruthTable(inputs, sums[:, None], self.input_names, self.output_names)


def measure(only: str) -> pd.DataFrame:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of the GPU's memory for itself
    print(torch.cuda.get_device_name(), end="\n\n")
    table = updates.measure(only, CASES, torch.device("cuda", 0))
    return table.assign(work=table["work"].str.replace(MODULAR, "46-128-23"))
