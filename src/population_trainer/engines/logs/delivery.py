"""Gives a logger many steps at once, in the quickest way that it has."""

import re
import time
from typing import NamedTuple

from lightning.pytorch.loggers import Logger, MLFlowLogger

from population_trainer.core.lightning_internals import prefix_of
from population_trainer.engines.logs.board import Board


class Row(NamedTuple):
    values: dict[str, float]
    step: int
    when: float | None  # the time at which the networks reached the step
    is_of_first_seed: bool = False


def deliver(logger: Logger, rows: list[Row]) -> None:
    rows = [row for row in rows if row.values]
    if isinstance(logger, Board):
        for row in rows:
            write = logger.log_metrics if row.is_of_first_seed else logger.log_as_named
            write(row.values, row.step, row.when)
    elif _takes_batches(logger, rows):
        _to_mlflow(logger, rows)  # type: ignore[arg-type]
    else:
        for row in rows:
            logger.log_metrics(row.values, row.step)
    logger.save()


def _takes_batches(logger: Logger, rows: list[Row]) -> bool:
    """Only `log_metrics` adds a prefix and mends the names that MLflow refuses."""
    tags = {tag for row in rows for tag in row.values}
    is_plain = type(logger) is MLFlowLogger and not prefix_of(logger)
    return is_plain and bool(tags) and all(re.fullmatch(r"[\w/. -]+", tag, re.ASCII) for tag in tags)


def _to_mlflow(logger: MLFlowLogger, rows: list[Row]) -> None:
    """`log_metrics` would make a transaction of each step, which takes longer than training."""
    from mlflow.entities import Metric

    metrics = [
        Metric(tag, value, int(1000 * (row.when or time.time())), row.step)
        for row in rows
        for tag, value in row.values.items()
    ]
    logger.experiment.log_batch(logger.run_id, metrics)
