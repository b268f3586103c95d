"""The learning curves of one setting's networks as far as they have come, and what is logged of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from population_trainer.core.population import Population
from population_trainer.core.statistics.divergence import first_measured, is_lost, is_of_test_rows
from population_trainer.core.statistics.results import NEVER, loss_among
from population_trainer.core.statistics.tables import wilson_interval
from population_trainer.core.statistics.worst_case import quantiles_of_sorted, with_worst, worst_of

QUANTILES = {"median": 0.5, "q10": 0.1, "q90": 0.9}
BOUND_FACTOR = 4
VALUES_AT_ONCE = 2_000_000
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
    worst: dict[str, float]  # the value of each curve that a diverged network counts as

    @classmethod
    def of(cls, population: Population, members: Tensor, last: int, is_finished: bool = False) -> "Curves":
        history, progress = population.history, population.progress
        is_range = int(members[-1] - members[0]) + 1 == len(members)
        own = slice(int(members[0]), int(members[-1]) + 1) if is_range else members  # a slice copies nothing
        reached = progress["steps"][own].numpy()
        marks = [step for step in history.marks if step <= reached.max()]
        config = population.notes.get("config", {})
        return cls(
            marks,
            history.times,
            {name: values[: len(marks), own].numpy() for name, values in history.curves.items()},
            {name: values[own].float().numpy() for name, values in population.scores.items()},
            reached,
            (progress["stopped"][own].numpy() | (reached >= last)) | is_finished,
            progress["first_solved_step"][own].numpy(),
            population.logs.get(int(members[0]), {}),
            {
                name: worst_of(name, population.scores, config)
                for name in (*history.curves, *population.scores)
            },
        )

    @cached_property
    def measured_from(self) -> dict[str, float]:
        return {name: first_measured(self.marks, values) for name, values in self.recorded.items()}

    def at(self, steps: np.ndarray, name: str) -> np.ndarray:
        """[steps, networks]. A network that has stopped keeps its last score."""
        blank = np.full(len(self.reached), np.nan, np.float32)
        if name not in self.recorded:
            return np.tile(blank, (len(steps), 1))
        rows = np.searchsorted(self.marks, steps, "right") - 1
        values = self.recorded[name][rows]
        if steps[-1] >= self.reached.min():
            values = np.where(steps[:, None] >= self.reached, self.latest.get(name, blank), values)
        return values


def in_chunks(steps: list[int], networks: int) -> list[np.ndarray]:
    rows = max(1, VALUES_AT_ONCE // networks)
    return [np.array(steps[start : start + rows]) for start in range(0, len(steps), rows)]


def counted_at(steps: np.ndarray, pieces: list[Curves]) -> dict[str, np.ndarray]:
    """Each curve as [steps, networks], with the worst value wherever a network had diverged."""
    names = dict.fromkeys(name for piece in pieces for name in piece.recorded)
    curves = {name: _joined(steps, name, pieces) for name in names}
    lost = {
        name: _is_lost(steps, name, values, pieces)
        for name, values in curves.items()
        if name != "solved" and not np.isfinite(values).all()
    }
    if not any(where.any() for where in lost.values()):
        return curves
    diverged = np.zeros_like(next(iter(lost.values())))
    for name in lost.keys() & pieces[0].latest.keys():
        diverged |= lost[name] & (not is_of_test_rows(name))
    if "solved" in curves:
        diverged &= curves["solved"] != 1
    worst = {name: value for piece in pieces for name, value in piece.worst.items()}
    for name in names.keys() - {"solved"}:
        is_measured = ~np.isnan(curves[name]).all(1, keepdims=True)
        curves[name] = with_worst(curves[name], lost.get(name, False) | (diverged & is_measured), worst[name])
    return curves


def _joined(steps: np.ndarray, name: str, pieces: list[Curves]) -> np.ndarray:
    parts = [piece.at(steps, name) for piece in pieces]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _is_lost(steps: np.ndarray, name: str, values: np.ndarray, pieces: list[Curves]) -> np.ndarray:
    reached = np.concatenate([piece.reached for piece in pieces])
    is_measured = ~np.isnan(values).all(1, keepdims=True)
    if name not in pieces[0].latest:  # a training step logs it, so a network that has stopped has no value
        return is_lost(values, reached, np.where(is_measured, steps[:, None] + 1, np.inf))
    # A step at which no network has a value may be one at which none was measured, or all had diverged.
    first = min(piece.measured_from.get(name, np.inf) for piece in pieces)
    ends_blank = ~np.isfinite(_joined(reached.max(keepdims=True), name, pieces))
    is_measured = is_measured | (ends_blank & (steps[:, None] >= first))
    return is_lost(values, reached, np.where(is_measured, np.minimum(first, steps[:, None]), np.inf))


def quantiles(values: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """[shares, rows], leaving out NaN."""
    return quantiles_of_sorted(np.sort(values), shares)


def lines_at(steps: np.ndarray, pieces: list[Curves]) -> Lines:
    """The HParams tab shows each tag's last value, and starts with the first five: hence `Result`.

    Its plots leave out a run that lacks one of them. So every module's loss has the same tag, and a module's
    other scores sort after the solve rate.
    """
    lines: Lines = {}
    scores, are_identical = list(pieces[0].latest), np.zeros(len(steps), bool)
    loss, curves = loss_among(scores), counted_at(steps, pieces)
    solved = curves.pop("solved", None)
    for name, values in curves.items():
        wanted = QUANTILES if values.shape[1] > 1 else {"median": 0.5}
        found = quantiles(values, list(wanted.values()))
        lines |= {f"{name}/{label}": line for label, line in zip(wanted, found, strict=True)}
        if name == loss and values.shape[1] > 1 and not np.ptp(_joined(np.array([0]), name, pieces)):
            are_identical = (values == values[:, :1]).all(1)
        if name == loss:
            lines["Result/median_loss"] = np.minimum(found[0], _bound_of(name, pieces))
            lines["Result/share_diverged"] = np.isinf(values).mean(1)
        elif name in scores and solved is None:
            bound = _bound_of(name, pieces)
            lines[f"Result/score/median_{name}"] = np.nan_to_num(found[0], True, np.nan, bound, -bound)
    if solved is not None:
        first_solved = np.concatenate([piece.first_solved for piece in pieces])
        lines |= _verdicts(steps, solved == 1, first_solved, are_identical)
    return lines


def _bound_of(name: str, pieces: list[Curves]) -> float:
    """What stands for infinity, which would break an axis: some times the score's first median."""
    first = min(piece.measured_from.get(name, np.inf) for piece in pieces)
    start = quantiles(_joined(np.array([first]), name, pieces), [0.5]).item() if np.isfinite(first) else 0
    return max(1.0, BOUND_FACTOR * abs(start)) if np.isfinite(start) else 1.0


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
    is_over = np.concatenate([piece.is_over for piece in pieces])
    last = max(piece.reached.max() for piece in pieces)
    scores = {name: values[0, is_over] for name, values in counted_at(np.array([last]), pieces).items()}
    found = {}
    if "solved" in scores:
        found["finished_networks/solved_share"] = float(scores["solved"].mean())
    if (loss := loss_among(pieces[0].latest)) in scores:
        found[f"finished_networks/median_{loss}"] = float(quantiles(scores[loss][None], [0.5])[0, 0])
    return found
