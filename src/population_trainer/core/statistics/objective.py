"""The column that `optimized_metric` names, and which way is better. This module does not import torch."""

import re
from collections.abc import Collection
from typing import Any

from population_trainer.core.errors import one_of, refuse
from population_trainer.core.statistics.divergence import is_of_test_rows
from population_trainer.core.statistics.results import THRESHOLD_SCORES, loss_among

DEFAULT = "median_loss"
OF_VERDICTS = "rate", "rate_low", "median_steps_to_solve"
MEANS = [f"mean_{name}" for name in THRESHOLD_SCORES]  # of the runs in which such a score counts as solved
DIRECTIONS = "minimize", "maximize"
#: Words in a score's name that say whether it is to be minimised.
LOWER = {"loss", "error", "err", "mse", "rmse", "mae", "nll", "perplexity", "steps"}
ACCURACY = {"accuracy", "acc"}
HIGHER = {*ACCURACY, "rate", "f1", "auc", "auroc", "precision", "recall", "r2"}


def column_of(config: dict[str, Any], scores: Collection[str]) -> str | None:
    """The default stands for whichever score is a loss."""
    name = str(config.get("optimized_metric", DEFAULT))
    scores = [score for score in scores if not is_of_test_rows(score)]
    if name == DEFAULT:
        loss = loss_among(scores) or next(
            (score for score in scores if _is_lower_by_name(score) is not None), None
        )
        return loss and f"median_{loss}"
    return f"median_{name}" if name in scores else name


def is_lower_better(config: dict[str, Any], column: str) -> bool:
    if (direction := config.get("optimized_direction")) is not None:
        return one_of("optimized_direction", direction, DIRECTIONS) == "minimize"
    if (is_lower := _is_lower_by_name(column)) is None:
        fix = "its name does not say which way is better; set optimized_direction=minimize or maximize."
        raise refuse("optimized_metric", config["optimized_metric"], fix)
    return is_lower


def direction_of(name: str, scores: Collection[str], config: dict[str, Any]) -> str | None:
    """Which way is better for any score, if that is known. The config speaks only of the optimised one."""
    is_optimised = column_of(config, scores) in (name, f"median_{name}")
    if is_optimised and (direction := config.get("optimized_direction")):
        return direction
    return {True: "minimize", False: "maximize", None: None}[_is_lower_by_name(name)]


def is_accuracy(name: str) -> bool:
    return bool(_words_in(name) & ACCURACY)


def _is_lower_by_name(name: str) -> bool | None:
    words = _words_in(name)
    return True if words & LOWER or name.endswith("loss") else False if words & HIGHER else None


def _words_in(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", name.lower()))


def check_measured(config: dict[str, Any], column: str, columns: Collection[str]) -> None:
    known = [name for name in columns if name in (*OF_VERDICTS, *MEANS) or name.startswith("median_")]
    if column not in columns or is_of_test_rows(column):
        names = ", ".join(name for name in known if not is_of_test_rows(name))
        raise refuse("optimized_metric", config["optimized_metric"], f"use one of {names}.")


def check(config: dict[str, Any], scores: list[str] | None) -> None:
    """What training logs is not known yet, so any name that starts with "train" passes."""
    column = column_of(config, scores or [])
    if scores is not None and column and not column.removeprefix("median_").startswith("train"):
        medians = [f"median_{name}" for name in scores if name != "solved"]
        means = [f"mean_{name}" for name in THRESHOLD_SCORES if name in scores]
        of_verdicts = [*OF_VERDICTS, *means] if "solved" in scores else []
        check_measured(config, column, [*of_verdicts, *medians])
    if column:
        is_lower_better(config, column)
