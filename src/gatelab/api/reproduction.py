"""Trains what the claims ask for, each run once, and tabulates the findings."""

from functools import cache, partial
from pathlib import Path

import pandas as pd

from gatelab.analysis.claims import CLAIMS
from gatelab.api.running import compose
from population_trainer.core.errors import one_of, whole_number
from population_trainer.core.statistics import tables
from population_trainer.core.system import terminal
from population_trainer.core.system.atomic import replacing
from population_trainer.core.system.ledger import Ledger
from population_trainer.experiment.runs import run
from population_trainer.experiment.runs.folders import key_of
from population_trainer.experiment.runs.names import run_name

REGRESSION_SEEDS = 32


def reproduce(names: list[str], seeds: int, folder: Path, keep_runs: bool) -> None:
    whole_number("--seeds", seeds, 1)
    for name in names:
        one_of("experiment", name, dict.fromkeys(claim.experiment for claim in CLAIMS))
    claims = [claim for claim in CLAIMS if claim.experiment in names or not names]
    ledger = Ledger(folder)
    ledger.check_replaceable(folder / "claims.csv", folder / "claims.md")
    ledger.start()

    @cache
    def trained(*overrides: str) -> pd.DataFrame:
        job = compose(*overrides, "hydra.mode=RUN")
        if not keep_runs:
            return run.train(job, on_progress=lambda _: None)[1]
        job.flags.append("hydra.mode=RUN")
        job.output = folder / run_name(overrides)
        Ledger(job.folder).start()
        return run.train_into(job, on_progress=lambda _: None)

    def measure(experiment: str, overrides: str) -> pd.DataFrame:
        replicas = min(seeds, REGRESSION_SEEDS) if experiment == "universal_approximation" else seeds
        line = f"experiment={experiment} replicas={replicas} {overrides}".split()
        return trained(*sorted({key_of(override): override for override in line}.values()))

    rows = []
    with terminal.progress_bar("Reproducing") as bar:
        for done, claim in enumerate(claims):
            bar(done / len(claims))
            rows.append((claim.experiment, claim.text, *claim.test(partial(measure, claim.experiment))))
        bar(1.0)
    table = pd.DataFrame(rows, columns=["experiment", "claim", "measured", "verdict"])
    tables.write_csv(table, folder / "claims.csv")
    with replacing(folder / "claims.md") as file:
        file.write(f"{table.to_markdown(index=False)}\n".encode())
    terminal.show_table(table.columns, rows, left=list(table.columns))
    terminal.say(f"Results: {terminal.short(folder)}")
