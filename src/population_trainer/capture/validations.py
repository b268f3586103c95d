"""Records Lightning's validation, as a loop where it has many batches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from population_trainer.capture.branches import are_taken
from population_trainer.capture.journals import APPENDED
from population_trainer.capture.schedule import STRUCTURE, Piece
from population_trainer.capture.steps import BATCH_INDEX, StepRecorder, Work
from population_trainer.core import metrics, scoring
from population_trainer.core.errors import Unsupported
from population_trainer.core.tensors import Tensors, add_prefix

FEW_BATCHES = 4  # of a loader, which are recorded one by one
MOST_UNROLLED = 200


class ValidationRecorder:
    def __init__(self, steps: StepRecorder) -> None:
        self.steps, self.loop, self.logs, self.findings = steps, steps.loop, steps.logs, steps.findings
        self.sampler = steps.fit.data_source.sampler
        self.is_watched = bool(steps.fit.watchers)  # whether anything acts on what it logs
        self.loop.replace_validation(self._sanity_check)

    @property
    def is_enabled(self) -> bool:
        return bool(self.sampler.validation_sizes) and self.steps.trainer.enable_validation

    def pieces(
        self, record: Callable[[Work], Piece], set_clock: Callable[[], None], then: Work
    ) -> list[Piece]:
        """The first and the last batch of a long loader are recorded, and one for all that lie between."""

        def work(actions: list[Callable[[], None]], is_last: bool) -> Tensors:
            set_clock()
            results = self._run(actions, is_last) if self.is_enabled else {}
            return results | (then() if is_last else {})

        runs, pieces = self._runs(), []
        with self._unrolled_on_failure(is_loop=len(runs) > 1):
            for place, (actions, batches) in enumerate(runs, 1):
                before = self.steps.now, len(self.logs.validation.logs)
                piece = record(partial(work, actions, place == len(runs)))
                pieces.append(self._repeated(piece, batches, *before) if batches else piece)
        return pieces

    def whole(self, most_batches: float = torch.inf) -> Tensors:
        """Within a recording that is under way."""
        sizes = enumerate(self.sampler.validation_sizes)
        batches = [
            partial(self._batch, loader, k)
            for loader, count in sizes
            for k in range(count)
            if k < most_batches
        ]
        return self._run([self._start, *batches], is_last=True)

    def _sanity_check(self) -> None:
        if self.is_enabled:
            self.whole(self.steps.trainer.num_sanity_val_steps)
            self.logs.latest.clear()

    def _runs(self) -> list[tuple[list[Callable[[], None]], range | None]]:
        """What each piece does, and the batches that it is repeated for."""
        runs: list[tuple[list[Callable[[], None]], range | None]] = [([self._start], None)]
        for loader, count in enumerate(self.sampler.validation_sizes if self.is_enabled else ()):
            batch = partial(self._batch, loader)
            if count <= FEW_BATCHES or self.findings.unrolls_validation:
                runs[-1][0].extend(partial(batch, index) for index in range(count))
            else:
                runs[-1][0].append(partial(batch, 0))
                runs += [([batch], range(1, count - 1)), ([partial(batch, count - 1)], None)]
        return runs

    @torch.no_grad()
    def _run(self, actions: list[Callable[[], None]], is_last: bool) -> Tensors:
        if not self.steps.trainer.sanity_checking:
            self.steps.trainer.validating = True
        for action in actions:
            action()
        return self._end() if is_last else self.logs.validation.changed

    def _start(self) -> None:
        self.logs.validation.logs, self.logs.validation.computed = {}, {}
        self.loop.start_validation()

    def _batch(self, loader: int, index: int | None = None) -> None:
        place: Any = self.steps.array(BATCH_INDEX, 1) if index is None else index
        batch = self.sampler.validation_batch(self.steps.draw, loader, place)
        self.loop.validate_batch(batch, place.item() if index is None else index, loader)

    def _end(self) -> Tensors:
        totals = self.logs.validation
        self.logs.note(totals.values())  # Lightning computes them before the last hooks, and again after
        self.loop.end_validation()
        self.logs.note(logged := totals.values())
        totals.reset()
        results = add_prefix("scores", scoring.as_scores(logged, self.logs.judge_names))
        return (
            results
            | add_prefix("watched", logged if self.is_watched else {})
            | add_prefix("validated", logged)
        )

    @contextmanager
    def _unrolled_on_failure(self, is_loop: bool) -> Iterator[None]:
        try:
            yield
        except Unsupported as refusal:
            may_need_metrics = not self.findings.has_live_metrics and metrics.metrics_of(self.steps.module)
            if is_loop and sum(self.sampler.validation_sizes) <= MOST_UNROLLED and not may_need_metrics:
                self.findings.need("unrolls_validation")
            raise Unsupported(f"in validation, {refusal}") from None

    def _repeated(self, piece: Piece, batches: range, before: Tensors, logs: int) -> Piece:
        """It must do the same for each of those batches, and leave the fit as it found it."""
        own = [branch for branch in piece.branches if branch.inputs == {BATCH_INDEX}]
        others = [branch for branch in piece.branches if BATCH_INDEX not in branch.inputs]
        indices = torch.arange(batches.start, batches.stop)
        is_alike = torch.vmap(lambda index: are_taken(own, {"step": index, BATCH_INDEX: index}))(
            indices
        ).all()
        is_kept = before[STRUCTURE] == self.steps.now[STRUCTURE] and logs == len(self.logs.validation.logs)
        counts = any(
            name in self.findings.counters or name.startswith(APPENDED) for name in piece.program.outputs
        )
        if counts or not (is_alike and is_kept) or len(own) + len(others) < len(piece.branches):
            raise Unsupported("its many batches are not all treated alike")
        return piece._replace(branches=others, batches=batches)
