"""The end of a sweep: its tables, its TensorBoard runs, and the command for its best setting."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from population_trainer import checkpoint, terminal
from population_trainer.configs.job import Job
from population_trainer.runs import board, folders, provenance, run
from population_trainer.runs.folders import Collection, key_of
from population_trainer.runs.ledger import Ledger
from population_trainer.sweeps.plan import Plan

MOST_TENSORBOARD_RUNS = 200
LONGEST_FILE_NAME = 200
EVENTS = "tensorboard/*/events.out.tfevents.*"


def conclude(plan: Plan) -> bool:
    """Returns whether every job finished."""
    project = plan.jobs[0].project
    collection = folders.collect([plan.folder], plan.folder)
    summary = collection.write()
    project.show_sweep(collection, summary)
    if len(summary):
        jobs = {plan.name_of(part): part for part in plan.all_parts}
        shown = summary.iloc[_spread_ranks(len(summary))]
        settings = _rows_by_setting(collection, shown)
        terminal.say(f"To rerun the best: {_command(plan, jobs, settings[0])}")
        events = plan.folder / "tensorboard" if run.logs_to_tensorboard(plan.jobs[0]) else None
        with _replacing_events(plan.folder):
            if events:
                _write_boards(plan, jobs, collection.keys, shown, settings)
            if plan.jobs[0].config["figures"]:
                project.draw_sweep(collection, summary, events and events / "figures")
    return not len(collection.unfinished)


@contextmanager
def _replacing_events(folder: Path) -> Iterator[None]:
    """Removes the TensorBoard runs of an earlier attempt, and notes this attempt's for the next."""
    ledger = Ledger(folder)
    ledger.remove(EVENTS)
    others = set(folder.glob(EVENTS))
    try:
        yield
    finally:
        for path in set(folder.glob(EVENTS)) - others:
            if path.suffix in (".population", ".figures"):
                ledger.record(path)


def _spread_ranks(count: int) -> np.ndarray:
    """All of them or, if TensorBoard would crawl, the best half of what it can take and an even sample."""
    best = min(count, MOST_TENSORBOARD_RUNS // 2)
    rest = np.linspace(best, count - 1, min(count - best, MOST_TENSORBOARD_RUNS - best)).round().astype(int)
    return np.concatenate([np.arange(best), rest])


def _rows_by_setting(collection: Collection, summary: pd.DataFrame) -> list[pd.DataFrame]:
    if not collection.keys:
        return [collection.results]
    ranks = summary[collection.keys].assign(rank=range(len(summary)))
    return [rows for _, rows in collection.results.merge(ranks, on=collection.keys).groupby("rank")]


def _overrides(job: Job, row: dict[str, Any]) -> list[str]:
    """The job's overrides, with one row's values for those that were folded."""
    folded = job.folded
    return [
        f"{override.partition('=')[0]}={row[key_of(override)]}" if key_of(override) in folded else override
        for override in job.overrides
    ]


def _first(jobs: dict[str, Job], rows: pd.DataFrame) -> tuple[Job, dict[str, Any]]:
    row: Any = rows.head(1).to_dict("records")[0]
    return jobs[row["folder"]], row


def _command(plan: Plan, jobs: dict[str, Job], rows: pd.DataFrame) -> str:
    job, row = _first(jobs, rows)
    overrides, seeds = _overrides(job, row), sorted(set(rows["seed"]))
    if "seed" in plan.swept:
        if "seed" not in job.folded or seeds != list(range(seeds[0], seeds[0] + len(seeds))):
            typed = next(argument for argument in plan.arguments if key_of(argument) == "seed")
            pinned = [typed if key_of(override) == "seed" else override for override in overrides]
            return provenance.command(["-m", *job.flags, *pinned])
        overrides = [override for override in overrides if key_of(override) not in ("seed", "replicas")]
        overrides += [f"seed={seeds[0]}", f"replicas={len(seeds)}"]
    return provenance.command(job.flags + overrides + ["hydra.mode=RUN"] * plan.is_preset)


def _write_boards(
    plan: Plan, jobs: dict[str, Job], keys: list[str], summary: pd.DataFrame, settings: list[pd.DataFrame]
) -> None:
    """A setting can span several jobs, and a job holds many settings. Each checkpoint is read once."""
    wanted = defaultdict(list)
    for rank, rows in enumerate(settings):
        for folder, part in rows[rows["checkpoint"] != ""].groupby("folder"):
            wanted[str(folder)].append((rank, part["replica"].to_numpy()))
    pieces: dict[int, list[tuple[list[int], board.Curves]]] = defaultdict(list)
    for folder, parts in wanted.items():
        population = checkpoint.read(plan.folder / folder / folders.CHECKPOINT)
        curves = board.curves_of(population)
        for rank, replicas in parts:
            pieces[rank].append(
                (population.curve_steps, {name: curve[:, replicas] for name, curve in curves.items()})
            )

    for rank, record in enumerate(summary.to_dict("records")):
        if rank in pieces:
            job, row = _first(jobs, settings[rank])
            name = quote(",".join(f"{key}={row[key]}" for key in keys) or "all", safe="=,[]() &^~!+")
            name = name if len(name) <= LONGEST_FILE_NAME else f"{name[:LONGEST_FILE_NAME]}_{rank}"
            config = job.flat_config | {key: row[key] for key in job.folded}
            hparams = board.hparams_of(
                job.project.hparams_of(config) | {key: config.get(key, row[key]) for key in keys}
            )
            board.write_run(plan.folder / "tensorboard" / name, *board.joined(pieces[rank]), hparams, record)
