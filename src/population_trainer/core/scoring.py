"""From what a module judges and validates to a network's scores and progress.

Eager calls these functions, and the fast engines trace them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from population_trainer.core.data.sampler import NetworkData
from population_trainer.core.errors import InputError, refuse
from population_trainer.core.history import marks_up_to
from population_trainer.core.statistics.results import NEVER, loss_among
from population_trainer.core.tensors import Tensors

USUAL_INTERVAL = 10
VERDICT_NAMES = "solved", "val/solved", "val_solved"


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, training in modes:
            part.training = training


def has_judge(module: LightningModule) -> bool:
    return callable(getattr(type(module), "judge", None))


def judged(module: Any, batch: Any) -> Tensors:
    with evaluating(module):
        scores = module.judge(batch)
    for name, score in scores.items():
        if not isinstance(score, Tensor) or score.dim():
            found = (
                f"the shape {list(score.shape)}" if isinstance(score, Tensor) else f"a {type(score).__name__}"
            )
            raise InputError(f"judge gives {name!r} {found}; make each score a tensor of one number.")
    return scores | ({"solved": scores["solved"].bool()} if "solved" in scores else {})


def part_scores(module: LightningModule, draw: NetworkData) -> Tensors:
    """What `judge` says on each side of a split. Only the whole table can be solved."""
    parts = {part: judged(module, batch) for part, batch in draw.parts.items() if part != "table"}
    return {f"{part}_{n}": s for part, scores in parts.items() for n, s in scores.items() if n != "solved"}


def as_scores(logged: Tensors, judge_names: list[str] | None) -> Tensors:
    """Logged values under the names that they have as scores.

    A module with a `judge` commonly logs its scores again, as `val/loss` or `train/loss`, and those are left
    out. Without one, a logged `solved` of 1 is the verdict.
    """
    if judge_names is not None:
        repeats = {f"{stage}/{name}" for stage in ("train", "val") for name in judge_names}
        return {name: value for name, value in logged.items() if name not in {*judge_names, *repeats}}
    verdict = next((name for name in VERDICT_NAMES if name in logged), None)
    others = {name: value for name, value in logged.items() if name != verdict}
    return others | ({"solved": logged[verdict] == 1} if verdict else {})


def training_losses(on_step: Tensors, judge_names: list[str] | None) -> Tensors:
    """The losses that a training step logs, as scores whose names keep them apart from validation's."""
    losses = {name: t for name, t in as_scores(on_step, judge_names or []).items() if name.endswith("loss")}
    return {name if name.startswith("train") else f"train/{name}": t for name, t in losses.items()}


def no_progress(networks: int) -> Tensors:
    return {
        "steps": torch.zeros(networks, dtype=torch.int64),
        "first_solved_step": torch.full((networks,), NEVER),
        "diverged_step": torch.full((networks,), NEVER),
        "stopped": torch.zeros(networks, dtype=torch.bool),
    }


@dataclass(frozen=True)
class JudgingRules:
    """When a network is judged, and what makes it stop."""

    every: int | None = None
    judged_batches: int = 1  # how many training batches the judged rows would fill
    stop_when_solved: bool = False
    stop_loss: float | None = None

    @property
    def interval(self) -> int:
        """By default, rare enough that judging reads a tenth as many rows as training does."""
        return self.every or USUAL_INTERVAL * self.judged_batches

    @property
    def can_stop(self) -> bool:
        return self.stop_when_solved or self.stop_loss is not None

    def needed_of(self, scores: Tensors) -> Tensors:
        """Those of a validation's scores that the verdict rests on. With none, there is nothing to judge."""
        if "solved" not in scores and not self.can_stop:
            return {}
        return {name: score for name, score in scores.items() if name in ("solved", loss_among(scores))}

    @cached_property
    def early_steps(self) -> list[int]:
        """A long default interval could outlast the run, so the history's closer marks count too.

        Neither depends on the length of the run, so a resumed run is judged where an unbroken one is.
        """
        is_long = not self.every and self.interval > USUAL_INTERVAL
        return marks_up_to(USUAL_INTERVAL * self.interval) if is_long else []

    def is_due_at(self, step: int) -> bool:
        return step % self.interval == 0 or step in self.early_steps

    def is_due(self, step: Tensor, since: Tensor | None = None) -> Tensor:
        """The same in ops, which can be traced. With `since`, for any of the updates after that one."""
        early = torch.tensor(self.early_steps, dtype=step.dtype, device=step.device)
        if since is None:
            is_regular = step % self.interval == 0
            return is_regular | (step == early).any() if self.early_steps else is_regular
        is_regular = (step == 0) | (step // self.interval > since // self.interval)
        return is_regular | ((since < early) & (early <= step)).any() if self.early_steps else is_regular

    def progress(self, scores: Tensors, before: Tensors, step: Tensor, is_due: Tensor) -> Tensors:
        """Events enter it only when a verdict is due."""
        loss, solved = scores.get(loss_among(scores) or ""), scores.get("solved")
        if self.stop_when_solved and solved is None:
            raise refuse("stop.when_solved", True, "the module has no `solved` score; judge or log one.")
        if self.stop_loss is not None and loss is None:
            raise refuse(
                "stop.loss", self.stop_loss, "the module has no loss among its scores; log `val/loss`."
            )
        running = ~before["stopped"]
        is_due = running & is_due
        after = before | {"steps": torch.where(running, step, before["steps"])}

        def note(name: str, happened: Tensor) -> None:
            after[name] = torch.where(is_due & happened & (before[name] == NEVER), step, before[name])

        if solved is not None:
            note("first_solved_step", solved)
            after["stopped"] = after["stopped"] | (is_due & solved & self.stop_when_solved)
        if loss is not None:
            note("diverged_step", ~loss.isfinite())
            if self.stop_loss is not None:
                after["stopped"] = after["stopped"] | (is_due & (loss <= self.stop_loss))
        return after
