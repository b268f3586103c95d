"""Logs one setting's curves. A step is logged once, when all the setting's networks have passed it."""

import math
from collections.abc import Iterator

import numpy as np
from lightning.pytorch.loggers import Logger

from population_trainer.engines.logs import curves
from population_trainer.engines.logs.curves import Curves
from population_trainer.engines.logs.delivery import Row, deliver


class Chart:
    """`logged` is the last step that an earlier attempt gave to this logger's run."""

    def __init__(self, logger: Logger, networks: int, prefix: str = "", logged: int = -1) -> None:
        self.logger, self.networks, self.prefix, self.logged = logger, networks, prefix, logged
        self.passed, self.finished, self.logged_alone = 0, 0, logged

    def show(self, pieces: list[Curves], is_closing: bool = False) -> None:
        """With `is_closing` no more will come, so the step at which the networks stand is logged too."""
        reached = np.concatenate([piece.reached for piece in pieces])
        is_over = np.concatenate([piece.is_over for piece in pieces])
        is_whole = len(reached) == self.networks
        is_done = is_whole and is_over.all()
        passed = 0  # the step that all the networks have reached, or at which the last of them ended
        if is_done:
            passed = int(reached.max())
        elif is_whole:
            passed = int(reached[~is_over].min())
        if passed < self.passed and not is_closing:  # a fast engine was found out, and eager starts again
            self.logged = self.logged_alone = -1
        self.passed = passed
        furthest = max(pieces, key=lambda piece: piece.marks[-1])
        steps = [step for step in furthest.marks if step < passed]
        if is_done or (is_closing and passed and passed == reached.max()):
            steps.append(passed)
        steps = [step for step in steps if step > self.logged]
        rows = list(self._rows_at(steps, pieces))
        self.logged = max(steps, default=self.logged)
        if not passed and not is_done and is_over.sum() > self.finished:
            self.finished = int(is_over.sum())
            so_far = curves.of_finished([piece for piece in pieces if piece.is_over.any()])
            rows.append(self._row(so_far, self.finished))
        for step, values in next((piece.logs for piece in pieces if piece.logs), {}).items():
            if step > self.logged_alone:
                rows.append(self._row(values, step, furthest.times.get(step))._replace(is_of_first_seed=True))
                self.logged_alone = step
        deliver(self.logger, rows)

    def _rows_at(self, steps: list[int], pieces: list[Curves]) -> Iterator[Row]:
        for some in curves.in_chunks(steps, self.networks):
            lines = curves.lines_at(some, pieces)
            table = np.reshape(list(lines.values()), (len(lines), len(some))).T
            for step, row in zip(some.tolist(), table.tolist(), strict=True):
                when = max((piece.times[step] for piece in pieces if step in piece.times), default=None)
                measured = {tag: v for tag, v in zip(lines, row, strict=True) if not math.isnan(v)}
                yield self._row(measured, step, when)

    def _row(self, values: dict[str, float], step: int, when: float | None = None) -> Row:
        if self.prefix:
            values = {self.prefix + tag: value for tag, value in values.items()}
        return Row(values, step, when)
