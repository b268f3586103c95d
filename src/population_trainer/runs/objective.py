"""The column that `optimized_metric` names, and which way is better. This module does not import torch."""

import re
from collections.abc import Collection
from typing import Any

from population_trainer.errors import one_of, refuse
from population_trainer.runs.results import loss_among

DEFAULT = "median_loss"
OF_VERDICTS = "rate", "rate_low", "median_steps_to_solve"
#: Words in a score's name that say whether it is to be minimised.
LOWER = {"loss", "error", "err", "mse", "rmse", "mae", "nll", "perplexity", "steps"}
HIGHER = {"accuracy", "acc", "rate", "f1", "auc", "auroc", "precision", "recall", "r2"}


def column_of(config: dict[str, Any], scores: Collection[str]) -> str | None:
    """The default stands for whichever score is a loss."""
    name = str(config.get("optimized_metric", DEFAULT))
    if name == DEFAULT:
        loss = loss_among(scores) or next(
            (score for score in scores if _is_lower_by_name(score) is not None), None
        )
        return loss and f"median_{loss}"
    return f"median_{name}" if name in scores else name


def is_lower_better(config: dict[str, Any], column: str) -> bool:
    if (direction := config.get("optimized_direction")) is not None:
        return one_of("optimized_direction", direction, ("minimize", "maximize")) == "minimize"
    if (is_lower := _is_lower_by_name(column)) is None:
        fix = "its name does not say which way is better; set optimized_direction=minimize or maximize."
        raise refuse("optimized_metric", config["optimized_metric"], fix)
    return is_lower


def _is_lower_by_name(name: str) -> bool | None:
    words = set(re.split(r"[\W_]+", name.lower()))
    return True if words & LOWER else False if words & HIGHER else None


def check_measured(config: dict[str, Any], column: str, columns: Collection[str]) -> None:
    if column not in columns:
        known = ", ".join(name for name in columns if name in OF_VERDICTS or name.startswith("median_"))
        raise refuse("optimized_metric", config["optimized_metric"], f"use one of {known}.")


def check(config: dict[str, Any], scores: list[str] | None) -> None:
    """What training logs for an epoch is not known yet, so any name under train/ passes."""
    column = column_of(config, scores or [])
    if scores is not None and column and not column.removeprefix("median_").startswith("train/"):
        medians = [f"median_{name}" for name in scores if name != "solved" and not name.startswith("test_")]
        check_measured(config, column, [*OF_VERDICTS * ("solved" in scores), *medians])
    if column:
        is_lower_better(config, column)
