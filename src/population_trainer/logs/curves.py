"""The learning curves of one setting's networks as far as they have come, and what is logged of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from population_trainer.backends.threads import on_threads
from population_trainer.population import Population
from population_trainer.runs.results import NEVER, loss_among
from population_trainer.runs.tables import wilson_interval

QUANTILES = {"median": 0.5, "q10": 0.1, "q90": 0.9}
VALUES_AT_ONCE = 2_000_000
LONG_ROW = 100_000  # values, which are worth a thread's while to sort
Lines = dict[str, np.ndarray]  # by tag, with a value for each step


@dataclass
class Curves:
    """Of the networks that one engine has. It holds no tensors, so it can go to another process."""

    marks: list[int]
    times: dict[int, float]
    recorded: dict[str, np.ndarray]  # [marks, networks]
    latest: dict[str, np.ndarray]  # at `reached`
    reached: np.ndarray
    is_over: np.ndarray
    first_solved: np.ndarray
    logs: dict[int, dict[str, float]]  # of the setting's first network, by step

    @classmethod
    def of(cls, population: Population, members: Tensor, last: int, is_finished: bool = False) -> "Curves":
        history, progress = population.history, population.progress
        is_range = int(members[-1] - members[0]) + 1 == len(members)
        own = slice(int(members[0]), int(members[-1]) + 1) if is_range else members  # a slice copies nothing
        reached = progress["steps"][own].numpy()
        marks = [step for step in history.marks if step <= reached.max()]
        return cls(
            marks,
            history.times,
            {name: values[: len(marks), own].numpy() for name, values in history.curves.items()},
            {name: values[own].float().numpy() for name, values in population.scores.items()},
            reached,
            (progress["stopped"][own].numpy() | (reached >= last)) | is_finished,
            progress["first_solved_step"][own].numpy(),
            population.logs.get(int(members[0]), {}),
        )

    def at(self, steps: np.ndarray, name: str) -> np.ndarray:
        """[steps, networks]. A network that has stopped keeps its last score."""
        blank = np.full(len(self.reached), np.nan, np.float32)
        if name not in self.recorded:
            return np.tile(blank, (len(steps), 1))
        rows = np.searchsorted(self.marks, steps, "right") - 1
        values = torch.from_numpy(self.recorded[name][rows]).float().numpy()  # NumPy is slow with float16
        if steps[-1] >= self.reached.min():
            values = np.where(steps[:, None] >= self.reached, self.latest.get(name, blank), values)
        return values


def in_chunks(steps: list[int], networks: int) -> list[np.ndarray]:
    rows = max(1, VALUES_AT_ONCE // networks)
    return [np.array(steps[start : start + rows]) for start in range(0, len(steps), rows)]


def worst_if_diverged(losses: np.ndarray, is_always_measured: bool = False) -> np.ndarray:
    """In place. A step at which no network has a loss may be one before it is first measured."""
    if (is_blank := np.isnan(losses)).any():
        losses[is_blank & (is_always_measured | ~is_blank.all(1, keepdims=True))] = np.inf
    return losses


def quantiles(values: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """[shares, rows], leaving out NaN. NumPy's own is slow with those, and gives NaN beside an infinity."""
    ordered = values.copy()
    on_threads(
        np.ndarray.sort, ordered if values.shape[1] >= LONG_ROW else [ordered], torch.get_num_threads()
    )
    counts = np.full(len(values), values.shape[1])
    if np.isnan(ordered[:, -1]).any():
        counts -= np.isnan(ordered).sum(1)
    places, rows = np.outer(shares, (counts - 1).clip(0)), np.arange(len(values))
    low, high = (ordered[rows, whole(places).astype(int)].astype(float) for whole in (np.floor, np.ceil))
    with np.errstate(invalid="ignore"):
        return np.where(low == high, low, low * (1 - places % 1) + high * (places % 1))


def lines_at(steps: np.ndarray, pieces: list[Curves]) -> Lines:
    """The HParams tab shows each tag's last value, and starts with the first five: hence `Result`."""
    lines: Lines = {}
    scores, are_identical = list(pieces[0].latest), np.zeros(len(steps), bool)
    loss = loss_among(scores)

    def joined(name: str, steps: np.ndarray = steps) -> np.ndarray:
        parts = [piece.at(steps, name) for piece in pieces]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    names = dict.fromkeys(name for piece in pieces for name in piece.recorded)
    for name in (name for name in names if name != "solved"):
        values = joined(name)
        if name.endswith("loss") and name in scores:
            values = worst_if_diverged(values, is_always_measured=name == "loss")
        wanted = QUANTILES if values.shape[1] > 1 else {"median": 0.5}
        found = quantiles(values, list(wanted.values()))
        lines |= {f"{name}/{label}": line for label, line in zip(wanted, found, strict=True)}
        if name == loss and values.shape[1] > 1 and not np.ptp(joined(name, np.array([0]))):
            are_identical = (values == values[:, :1]).all(1)
        if name == loss or (name in scores and "solved" not in names):
            lines[f"Result/median_{name}"] = found[0]
    if "solved" in names:
        first_solved = np.concatenate([piece.first_solved for piece in pieces])
        lines |= _verdicts(steps, joined("solved") == 1, first_solved, are_identical)
    return lines


def _verdicts(steps: np.ndarray, solved: np.ndarray, first: np.ndarray, are_identical: np.ndarray) -> Lines:
    """The steps have a value even if most fail, since TensorBoard's plots leave out a run that lacks one."""
    counts, networks = solved.sum(1), solved.shape[1]
    rate = counts / networks
    low, high = wilson_interval(counts, networks)
    slowness = steps.astype(float)  # an unsolved network has taken all the steps so far
    for row in np.flatnonzero(2 * counts >= networks):
        taken = np.where(solved[row] & (first != NEVER), first.clip(max=steps[row]), steps[row])
        slowness[row] = np.partition(taken, (networks - 1) // 2)[(networks - 1) // 2]
    return {
        "solved/share": rate,
        "Result/rate": rate,
        "Result/rate_low": np.where(are_identical, np.nan, low),
        "Result/rate_high": np.where(are_identical, np.nan, high),
        "Result/median_steps_to_solve": slowness,
    }


def of_finished(pieces: list[Curves]) -> dict[str, float]:
    """The scores of the networks that are over, for an engine that trains one after another."""
    found = {}
    for name in {"solved", loss_among(pieces[0].latest)} & pieces[0].latest.keys():
        values = np.concatenate(
            [piece.latest[name][piece.is_over] for piece in pieces if name in piece.latest]
        )
        if name == "solved":
            found["finished_networks/solved_share"] = float(values.mean())
        else:
            found[f"finished_networks/median_{name}"] = float(np.median(np.nan_to_num(values, nan=np.inf)))
    return found
