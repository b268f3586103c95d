"""Whether `auto` picks well: whole commands on each engine, on both sides of its threshold."""

import pandas as pd
from benchmarks.processes import cost_of

BITS = "data=parity data.bits="
# Eager takes milliseconds for each update of each network, so it is timed only where it could win.
CASES = [
    "model.depth=0 replicas=100000 data.samples=null trainer.max_steps=200",
    "model.depth=8 model.width=7 optimizer=rmsprop replicas=16 trainer.max_steps=2000",
    "model.width=1000 replicas=1024 data.samples=null trainer.max_steps=200",
    f"model=cubic {BITS}12 replicas=16 trainer.max_steps=500",
    f"model.width=[48,48] {BITS}8 optimizer=adam replicas=1 trainer.max_steps=3000",
    f"model.width=[48,48] {BITS}8 optimizer=adam replicas=64 trainer.max_steps=200",
    f"model.width=[20,20] {BITS}12 replicas=1 trainer.max_steps=2000",
    f"model.width=[20,20] {BITS}12 replicas=16 trainer.max_steps=500",
    f"model.width=[150,150] {BITS}10 data.batch_size=32 replicas=1 trainer.max_steps=3000",
    f"model.width=[150,150] {BITS}10 data.batch_size=32 replicas=16 trainer.max_steps=1000",
    f"model.width=[300,300] {BITS}10 data.batch_size=32 replicas=1 trainer.max_steps=3000",
    f"model.width=[300,300] {BITS}10 data.batch_size=32 replicas=16 trainer.max_steps=500",
    f"model.width=[1000,1000] {BITS}7 replicas=1 trainer.max_steps=300",
    f"model.width=[1000,1000] {BITS}7 replicas=16 trainer.max_steps=30",
]


def measure(only: str) -> pd.DataFrame:
    rows = []
    for overrides in (case for case in CASES if only in case):
        auto = cost_of(f"train.py {overrides}", runs=1)
        chosen = auto.output.split("Engine: ")[1].split()[0]
        engines = ["compiled", "vmap", *["eager"] * ("replicas=1 " in overrides)]
        times = {
            name: auto if name == chosen else cost_of(f"train.py {overrides} engine={name}", 1)
            for name in engines
        }
        shown = {name: f"{cost.seconds:.1f}" for name, cost in times.items()}
        ratio = auto.seconds / min(times.values()).seconds
        rows.append(
            {"work": f"`{overrides}`", "auto picks": chosen, "eager": "", **shown, "ratio": f"{ratio:.2f}"}
        )
    return pd.DataFrame(rows)
