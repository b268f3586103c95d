"""What gatelab spends around its kernel: on a million networks, and on a second fit from Python."""

import time

import pandas as pd
from benchmarks.commands import IMPORT
from benchmarks.processes import cost_of
from benchmarks.updates import CPU, time_gatelab

import gatelab
from gatelab.api.running import compose
from gatelab.heads.mlp import MLP
from population_trainer.experiment.runs.run import dry_run

MILLION = "model=narrow replicas=1000000 data.samples=null trainer.max_steps=2000"
THOUSAND = "model=deep replicas=1000 data.samples=null trainer.max_steps=5000"


def kernel_seconds(overrides: str) -> float:
    """The time of the run's updates and verdicts alone."""
    setup = dry_run(compose(*overrides.split()))
    row, _, _ = time_gatelab(setup, setup.untrained(), CPU)
    return row["judged"] * setup.job.config["trainer"]["max_steps"]


def million() -> dict[str, object]:
    cost, kernel = cost_of(f"train.py {MILLION}"), kernel_seconds(MILLION)
    allowed = kernel + 2 * cost_of(IMPORT).seconds
    return {"seconds": cost.seconds, "kernel": kernel, "at most": allowed, "GB": cost.gigabytes}


def second_fit() -> dict[str, object]:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        trainer = gatelab.PopulationTrainer(replicas=1000, max_steps=5000, enable_progress_bar=False)
        trainer.fit(
            lambda: gatelab.GateModule(MLP(2, 1, hidden=[10, 5])),
            datamodule=gatelab.GateDataModule(samples=None),
        )
        times.append(time.perf_counter() - start)
    kernel = kernel_seconds(THOUSAND)
    return {"seconds": min(times[1:]), "kernel": kernel, "at most": 2 * kernel + 0.2}


CASES = {
    f"`{MILLION}`, whole command": million,
    "a second `fit` of 1,000 networks of 2-10-5-1, 5,000 updates": second_fit,
}


def measure(only: str) -> pd.DataFrame:
    rows = [
        {"work": work} | {name: f"{value:.2f}" for name, value in case().items()}
        for work, case in CASES.items()
        if only in work
    ]
    return pd.DataFrame(rows).fillna("")
