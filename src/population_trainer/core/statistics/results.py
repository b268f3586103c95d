"""The table with a row for each network, and what its columns mean. This module does not import torch."""

import json
import math
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

NEVER = -1  # the step of something that has not happened
EVENTS = "first_solved_step", "diverged_step"
THRESHOLD = "solved_at"  # the accuracy or R² that counted as solved, in runs that had such a threshold
#: The scores that a threshold can apply to, each with its name in a sentence.
THRESHOLD_SCORES = {"accuracy": "accuracy", "r2": "R²"}
#: The columns after `status` that are not scores.
BOOKKEEPING = {*EVENTS, "diagnosis", "steps", "fingerprint", "engine", "checkpoint", "replica", "folder"}
BOOKKEEPING |= {THRESHOLD}


def loss_among(names: Collection[str]) -> str | None:
    """The score that stands for the loss: `loss`, or else a validation's, or else any."""
    losses = [name for name in names if name.endswith("loss")]
    return min(
        losses,
        key=lambda name: (
            name != "loss",
            not name.startswith("val"),
            name.startswith("train"),
            len(name),
            name,
        ),
        default=None,
    )


def table_of(
    settings: dict[str, Any],
    scores: dict[str, np.ndarray],
    progress: dict[str, np.ndarray],
    diverged: np.ndarray,
) -> pd.DataFrame:
    """Without a `solved` score, a network is "trained" or has "diverged"."""
    solved = scores.pop("solved", None)
    is_solved = np.zeros_like(diverged) if solved is None else solved
    events = {"first_solved_step": solved, "diverged_step": diverged}
    # The last step is judged even where it falls between the regular verdicts.
    steps = {
        name: np.where(progress[name] != NEVER, progress[name], np.where(is_so, progress["steps"], np.nan))
        for name, is_so in events.items()
        if is_so is not None
    }
    statuses = np.array(["trained" if solved is None else "unsolved", "solved", "diverged"], object)
    columns: dict[str, Any] = {
        **settings,
        "status": statuses[is_solved + 2 * diverged],
        **{name: scores.pop(name) for name in ("loss", *THRESHOLD_SCORES) if name in scores},
        **steps,
        "steps": progress["steps"],
        **named_apart(scores, settings),
    }
    return pd.DataFrame(columns).astype(dict.fromkeys(steps, "Int64"))


def named_apart(scores: dict[str, np.ndarray], settings: Collection[str]) -> dict[str, np.ndarray]:
    """In order, and with a prefix where another column has the name."""
    taken = {*BOOKKEEPING, *settings, "status"}
    return {f"score/{name}" if name in taken else name: scores[name] for name in sorted(scores)}


def scores_in(results: pd.DataFrame) -> list[str]:
    return [name for name in results.loc[:, "status":].columns[1:] if name not in BOOKKEEPING]


def has_verdicts(results: pd.DataFrame) -> bool:
    return "first_solved_step" in results


def is_solved(results: pd.DataFrame) -> pd.Series:
    return results["status"] == "solved"


def steps_to_solve(results: pd.DataFrame) -> pd.Series:
    """A network that ends unsolved took longer than the run, so it counts as infinitely slow."""
    return results["first_solved_step"].astype(float).where(is_solved(results), math.inf)


def cell_of(value: Any) -> Any:
    """A config value as it would be typed."""
    is_plain = isinstance(value, str | int | float) and not isinstance(value, bool)
    return value if is_plain else json.dumps(value, separators=(",", ":"), default=str)
