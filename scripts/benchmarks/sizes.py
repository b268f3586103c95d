"""Work of a real size from Python: 784-32-10 with Adam, for two epochs."""

import pandas as pd
from benchmarks.processes import cost_of

#: The networks, the training rows, and the peer.
CASES = (1, 55_000, "stock"), (32, 55_000, "jax"), (32, 5_500, "jax")


def measure(only: str) -> pd.DataFrame:
    rows = []
    for networks, count, peer in CASES:
        if only in (work := f"{networks} of 784-32-10 on {count:,} rows"):
            costs = [
                cost_of(f"benchmarks/digits_sized.py {side} {networks} {count}", 1)
                for side in ("gatelab", peer)
            ]
            ours, theirs = (float(cost.output.split()[-1]) for cost in costs)
            figures = {
                "seconds": ours,
                "GB": costs[0].gigabytes,
                "its seconds": theirs,
                "its GB": costs[1].gigabytes,
            }
            shown = {name: f"{value:.2f}" for name, value in (figures | {"ratio": theirs / ours}).items()}
            rows.append({"work": work, "peer": peer, **shown})
    return pd.DataFrame(rows)
