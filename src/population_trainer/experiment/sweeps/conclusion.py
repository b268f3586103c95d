"""The end of a sweep: its tables and figures, and the command for its best setting."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from population_trainer.core.errors import InputError
from population_trainer.core.randomness import MAX_SEED
from population_trainer.core.statistics import tables
from population_trainer.core.system import terminal
from population_trainer.core.system.ledger import Ledger
from population_trainer.experiment import loggers
from population_trainer.experiment.configs import keys
from population_trainer.experiment.runs import folders, provenance, ranking, run
from population_trainer.experiment.runs.folders import Collection, key_of
from population_trainer.experiment.runs.job import Job
from population_trainer.experiment.sweeps.charts import Charts
from population_trainer.experiment.sweeps.plan import Plan

#: The event files that are written whole at the end, and so replaced by the next attempt.
PICTURES = "tensorboard/*/events.out.tfevents.*"
RETEST = "retest.csv"
MOST_FRESH_SEEDS = 1000
SHARE_OF_RETEST = 0.05  # of the search's networks


def conclude(plan: Plan, charts: Charts) -> bool:
    """Returns whether every job finished."""
    project, config = plan.jobs[0].project, plan.jobs[0].config
    collection = folders.collect([plan.folder], plan.folder)
    summary = collection.write()
    charts.close(summary, collection.keys)
    project.show_sweep(collection, summary)
    if len(summary):
        jobs = {plan.name_of(part): part for part in plan.all_parts}
        best = collection.rows_of(summary.iloc[0])
        if plan.is_search and not len(collection.unfinished):
            _retest(plan, *_first(jobs, best), collection)
        terminal.say(f"To rerun the best: {_command(plan, jobs, best)}")
        if config["figures"]:
            events = (
                plan.folder / "tensorboard/figures" if loggers.is_for_tensorboard(config["logger"]) else None
            )
            with _noting_pictures(plan.folder):
                project.draw_sweep(collection, summary, events)
    return not len(collection.unfinished)


@contextmanager
def _noting_pictures(folder: Path) -> Iterator[None]:
    others = set(folder.glob(PICTURES))
    try:
        yield
    finally:
        for path in set(folder.glob(PICTURES)) - others:
            Ledger(folder).record(path)


def _retest(plan: Plan, job: Job, row: dict[str, Any], collection: Collection) -> None:
    """The best of many settings is partly the luckiest, so it is measured again on seeds that had no say."""
    results = collection.results
    first, used = int(results["seed"].max()) + 1, results["seed"].nunique()
    count = max(used, min(MOST_FRESH_SEEDS, round(SHARE_OF_RETEST * len(results))))
    if job.readers_of("seed") or first + count > MAX_SEED:
        return terminal.say("The best was not measured again; rerun it with seeds that were not used.")
    values = {key: row[key] for key in job.folded} | {"seed": first, "replicas": count, "replica": 0}
    alone = Job(job.project, keys.with_values(job.config, values), job.choices, _overrides(job, row))
    try:
        _, fresh = run.train(alone, lambda _: None, on_progress=lambda _: None)
    except InputError as error:  # such as that this machine, unlike its workers, has no GPU
        return terminal.say(f"The best could not be measured again: {error}")
    tables.write_csv(fresh.drop(columns="checkpoint"), plan.folder / RETEST)
    terminal.say(f"The best of many is partly luck. On {count:,} fresh seeds, from {first:,} on, it gives:")
    ranking.show_scores(fresh, job.config)


def _overrides(job: Job, row: dict[str, Any]) -> list[str]:
    """The job's overrides, with one row's values for those that were folded."""
    return folders.pinned(job.overrides, {key: row[key] for key in job.folded})


def _first(jobs: dict[str, Job], rows: pd.DataFrame) -> tuple[Job, dict[str, Any]]:
    row: Any = rows.head(1).to_dict("records")[0]
    return jobs[row["folder"]], row


def _command(plan: Plan, jobs: dict[str, Job], rows: pd.DataFrame) -> str:
    job, row = _first(jobs, rows)
    overrides, seeds = _overrides(job, row), sorted(set(rows["seed"]))
    if "seed" in plan.swept:
        if "seed" not in job.folded or seeds != list(range(seeds[0], seeds[0] + len(seeds))):
            typed = next(argument for argument in plan.arguments if key_of(argument) == "seed")
            swept = folders.pinned(overrides, {"seed": typed.partition("=")[2]})
            return provenance.command(["-m", *job.flags, *swept])
        overrides = [override for override in overrides if key_of(override) not in ("seed", "replicas")]
        overrides += [f"seed={seeds[0]}", f"replicas={len(seeds)}"]
    return provenance.command(job.flags + overrides + ["hydra.mode=RUN"] * plan.is_preset)
