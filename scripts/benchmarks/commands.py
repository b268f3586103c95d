"""Whole processes against whole processes, with gatelab's default logging, checkpoints and figures."""

import tempfile
from pathlib import Path

import pandas as pd
from benchmarks.processes import cost_of

IMPORT = "import lightning"
DEEP = "train.py model=deep trainer.max_steps=30000"
SWEEP = "train.py -m model.depth=1,2,3 model.width=2,4,8,16 optimizer.lr=0.03,0.1,0.3,1,3 data.samples=null"
SWEEP += " trainer.max_steps=10000 seed=range({})"
UNDRAWN = f"{SWEEP.format(100)} figures=false"
RATES, SCALES, SMALL = (",".join(f"{k * step:.4g}" for k in range(1, 21)) for step in (0.04, 0.1, 0.00001))
GRID = "train.py -m model=deep data.samples=null seed=range(50) "
USUAL_GRID = [f"{GRID} optimizer.lr={RATES} model.init_scale={SCALES}"]
OWN_KEY = f"module._target_=benchmarks.edited_modules.Penalised +module.penalty={SMALL}"
SEARCH = "optimizer.lr=tag(log,interval(0.01,10)) optimizer.momentum=interval(0,0.99)"
MOMENTA = ",".join(f"{k * 0.04:.2f}" for k in range(25))
NARROW = "train.py model=narrow replicas=1000"
FOLDER = tempfile.TemporaryDirectory()
REPORTED = Path(FOLDER.name, "run")  # the run that the report reads
JAX_SWEEPS = [f"benchmarks/jax_peer.py {layout}" for layout in (0, -1)]
# (what, its command, what it is set against, the commands of which the fastest counts, the most it may take)
CASES = [
    ("`model=deep`", "train.py model=deep", f"`{IMPORT}`", [IMPORT], 1.2),
    (
        "`model=deep`, 30,000 updates",
        DEEP,
        "stock Lightning",
        ["benchmarks/torch_peers.py lightning 30000"],
        0.1,
    ),
    ("`model=deep`, 30,000 updates", DEEP, "lean Lightning", ["benchmarks/torch_peers.py lean 30000"], None),
    ("`model=deep`, 30,000 updates", DEEP, "plain PyTorch", ["benchmarks/torch_peers.py plain 30000"], 1),
    ("with `replicas=1000`", f"{DEEP} replicas=1000", "one network", [DEEP], 1.5),
    (
        "2-2-1, `replicas=100000`, 7,000 updates",
        "train.py model=narrow replicas=100000 data.samples=null trainer.max_steps=7000",
        "one network",
        ["train.py model=narrow data.samples=null trainer.max_steps=7000"],
        3,
    ),
    ("sweep of 6,000 networks", SWEEP.format(100), "JAX", JAX_SWEEPS, 1 / 8),
    ("that sweep with `figures=false`", UNDRAWN, "`logger=none`", [f"{UNDRAWN} logger=none"], 1.05),
    ("sweep of 60,000 networks", SWEEP.format(1000), "6,000 networks", [SWEEP.format(100)], 10),
    (
        "sweep over `seed=range(1000)`",
        "train.py -m seed=range(1000)",
        "`replicas=1000`",
        ["train.py replicas=1000"],
        1.3,
    ),
    (
        "20 by 20 by 50 over momentum and decay",
        f"{GRID} optimizer.momentum={RATES} optimizer.weight_decay={SMALL}",
        "over rate and scale",
        USUAL_GRID,
        1.3,
    ),
    (
        "20 by 20 by 50 over dropout and a penalty",
        f"{GRID} model.dropout={RATES} {OWN_KEY}",
        "over rate and scale",
        USUAL_GRID,
        1.3,
    ),
    (
        "`replicas=1000`, early stopping and plateaus",
        "train.py replicas=1000 callbacks=early_stopping schedule=plateau",
        "`replicas=1000`",
        ["train.py replicas=1000"],
        2,
    ),
    (
        "search of 500 settings, 50 seeds each",
        f"train.py -m replicas=50 hydra.sweeper.samples=500 {SEARCH}",
        "a grid of 500",
        [f"train.py -m replicas=50 optimizer.lr={RATES} optimizer.momentum={MOMENTA}"],
        1.3,
    ),
    ("`model=narrow replicas=1000`, with its advice", NARROW, f"`{IMPORT}`", [IMPORT], None),
    ("`report.py` on that run", f"report.py {REPORTED}", "the run", [NARROW], 1.5),
    ("`reproduce.py`", "reproduce.py", f"`{IMPORT}`", [IMPORT], 20),
    (
        "`gatelab.train`, 1,000 networks",
        "import gatelab; gatelab.train('replicas=1000')",
        f"`{IMPORT}`",
        [IMPORT],
        None,
    ),
    ("`train.py --help`", "train.py --help", f"`{IMPORT}`", [IMPORT], None),
]


def measure(only: str) -> pd.DataFrame:
    rows = []
    for work, command, other, others, most in (case for case in CASES if only in case[0]):
        if command.startswith("report.py"):
            cost_of(f"{NARROW} hydra.run.dir={REPORTED}", runs=1)
        cost, reference = cost_of(command), min(map(cost_of, others))
        rows.append(
            {
                "command": work,
                "seconds": f"{cost.seconds:.1f}",
                "GB": f"{cost.gigabytes:.2f}",
                "against": other,
                "its seconds": f"{reference.seconds:.1f}",
                "ratio": f"{cost.seconds / reference.seconds:.3f}",
                "at most": most or "",
            }
        )
    return pd.DataFrame(rows)
