"""Records each thing that a fit does as a path: its start, a turn, a verdict, a validation and its end."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from population_trainer.capture import graphs
from population_trainer.capture.feeding import FirstDraws
from population_trainer.capture.options import UNKNOWN_OPTION, Options
from population_trainer.capture.schedule import GRADIENTS, STRUCTURE, Path, Piece
from population_trainer.capture.steps import StepRecorder, Work
from population_trainer.capture.validations import ValidationRecorder
from population_trainer.core import scoring, torch_internals
from population_trainer.core.data.sampler import NetworkData
from population_trainer.core.errors import Unsupported
from population_trainer.core.loop.clock import BATCHES, UPDATES, Clock
from population_trainer.core.tensors import Tensors, add_prefix, strip_prefix, weights_of


class TurnRecorder:
    def __init__(self, steps: StepRecorder, draw: NetworkData) -> None:
        self.steps, self.draw, self.findings, self.fit = steps, draw, steps.findings, steps.fit
        self.module, self.loop, self.logs = steps.module, steps.loop, steps.logs
        self.sampler = self.fit.data_source.sampler
        pace = self.findings.paces.get(UPDATES, 1)
        self.clock = Clock(self.fit.cadence, self.fit.options, pace, self.findings.counts_batches)
        self.options = Options(steps)
        self.ends_epoch = self.validates = False  # in the turn that is being recorded
        self.first_draws = FirstDraws(steps.array)
        self.validation = ValidationRecorder(steps)

    def start(self) -> Piece:
        def work() -> Tensors:
            with self.first_draws:
                self.loop.start()
            if self.logs.training.changed:
                raise Unsupported("a hook logs in on_train_start")
            for group in self.options.groups:  # the other implementations compute the same, for speed alone
                group.update({name: False for name in ("fused", "capturable", "foreach") if group.get(name)})
            return {}

        piece = self.steps.record(work, self.draw)
        if configs := self.steps.trainer.lr_scheduler_configs:
            is_usual = self.clock.is_usual and self.module.automatic_optimization
            if not is_usual or self.steps.has_hook("lr_scheduler_step"):
                self.findings.need("steps_schedulers")
            if not self.findings.steps_schedulers:
                self.options.schedulers = list(configs)
                self.loop.leave_schedulers_alone(self.options.forget)
        self.validation.is_watched |= any(config.reduce_on_plateau for config in self.options.schedulers)
        return piece

    def turn(self, now: Tensors, draw: NetworkData | None = None) -> Path:
        self.steps.now, self.validates, self.steps.journals.items = now, False, []
        pieces = [self._record(self._train, draw=draw)]
        if self.validates:
            pieces += self.validation.pieces(
                partial(self._record, turns_done=1), self._after_turn, self._end_of_turn
            )
        needs, leaves = ({n: int(at[n]) for n in (STRUCTURE, GRADIENTS)} for at in (now, self.steps.now))
        return Path(pieces, now, needs, leaves, self.steps.journals.items)

    def _train(self) -> Tensors:
        steps, loop = self.steps, self.loop
        self._set_clock(steps.inputs["step"])
        if steps.has_hook("on_train_epoch_start") and loop.starts_epoch:
            loop.start_epoch()
        if self.steps.trainer.accumulate_grad_batches != self.clock.cadence.accumulated:
            self.findings.need("counts_batches")
        self.ends_epoch = loop.train(self._batch_after)
        steps.turns_done = 1
        logged = scoring.as_scores(self.logs.on_step, self.logs.judge_names or [])
        results = (
            add_prefix("weights", weights_of(self.module)) | add_prefix("logged", logged) | self._counts()
        )
        results |= add_prefix("scores", scoring.training_losses(self.logs.on_step, self.logs.judge_names))
        results |= add_prefix(
            "measured", self.logs.on_step | steps.measuring.measured if self.fit.is_followed else {}
        )
        self.validates = self.findings.validates_in_turn and loop.is_validation_due
        return results | ({} if self.validates else self._end_of_turn())

    def _batch_after(self, batches: Any, is_last: bool) -> Any:
        return self.sampler.batch(
            self.steps.draw, torch.tensor(batches), is_last and self.sampler.has_short_batch
        )

    def _counts(self) -> Tensors:
        counts = dict(zip((UPDATES, BATCHES), map(torch.tensor, self.loop.counts), strict=True))
        with torch_internals.unrecorded():
            paced = {} if self.clock.pace is None else {UPDATES: int(counts[UPDATES])}
            self.findings.check_paces(paced, int(self.steps.now["step"]) + 1)
        return {name: counts[name] for name in self.clock.arrays}

    def _set_clock(self, turns: Tensor, is_within_epoch: Any = False) -> None:
        updates, batches = self.clock.counts(turns, lambda name: self.steps.array(name, 0))
        self.loop.go_to(updates.item(), batches.item(), is_within_epoch)

    def _after_turn(self) -> None:
        self._set_clock(self.steps.inputs["step"] + 1, is_within_epoch=True)

    def _between_turns(self, is_within_epoch: bool = True) -> None:
        turns = self.steps.inputs["step"]
        if self.fit.judging.can_stop or self.fit.watchers:  # the clock of a stopped network stands still
            reached = self.steps.array("progress/steps") // (self.clock.pace or 1)
            turns = reached.where(self.steps.array("progress/stopped"), turns)
        self._set_clock(turns, is_within_epoch and (turns > 0).long().item())

    def _record(self, work: Work, turns_done: int = 0, draw: NetworkData | None = None) -> Piece:
        def with_options() -> Tensors:
            with self.options.as_inputs(is_for_update=work == self._train):
                return work()

        piece = self.steps.record(with_options, draw or self.draw, turns_done)
        if any(
            UNKNOWN_OPTION in p.inputs for p in (piece.program, *(branch.value for branch in piece.branches))
        ):
            self.findings.need("steps_schedulers")
        return piece

    def _end_of_turn(self, is_cut_short: bool = False) -> Tensors:
        """After an epoch's last batch, its totals become scores and start afresh."""
        if not (self.ends_epoch or is_cut_short):
            return {}
        before = graphs.writes_so_far(), weights_of(self.module)
        self.loop.end_epoch()
        if self.steps.has_hook("on_train_epoch_end") and not is_cut_short and self._may_have_acted(*before):
            self.findings.need("validates_in_turn")  # since Lightning validates before that
        totals, self.logs.has_ended_an_epoch = self.logs.training, True
        values, were_logged, results = totals.values(), totals.were_logged(), {}
        self.logs.note(values)
        for name, value in (
            {} if is_cut_short else scoring.as_scores(values, self.logs.judge_names or []).items()
        ):
            if name in were_logged:
                unknown = torch.full((), torch.nan, dtype=value.dtype)
                value = value.where(were_logged[name], self.steps.array(f"scores/{name}", unknown))
            results[f"scores/{name}"] = value
        totals.reset()
        return results

    def _may_have_acted(self, writes: int, weights: Tensors) -> bool:
        is_replaced = any(value is not weights.get(name) for name, value in weights_of(self.module).items())
        return is_replaced or writes != graphs.writes_so_far()

    def _aside(self, now: Tensors, record: Callable[[], list[Piece]]) -> Path:
        """What runs between two turns, and leaves no gradients for the next."""
        self.steps.now, self.steps.journals.items = now | {GRADIENTS: torch.tensor(0)}, []
        pieces = record()
        return Path(
            pieces,
            now,
            {STRUCTURE: int(now[STRUCTURE])},
            {STRUCTURE: int(self.steps.now[STRUCTURE])},
            self.steps.journals.items,
        )

    def report(self, now: Tensors, draw: NetworkData | None = None) -> Path:
        """What validation would log now, and the scores that no verdict needs."""
        parts = dict if self.findings.validates_in_turn else self._part_scores
        return self._aside(
            now, partial(self.validation.pieces, partial(self._record, draw=draw), self._between_turns, parts)
        )

    def _part_scores(self) -> Tensors:
        is_split = scoring.has_judge(self.module) and self.sampler.is_split
        return add_prefix("scores", scoring.part_scores(self.module, self.steps.draw) if is_split else {})

    def judge(self, now: Tensors, needs_validation: bool) -> Path:
        judging, steps = self.fit.judging, self.steps

        def work() -> Tensors:
            self._between_turns(is_within_epoch=needs_validation)
            scores: Tensors = {}
            if scoring.has_judge(self.module):
                scores = scoring.judged(self.module, steps.draw.parts["table"])
                self.logs.judge_names = list(scores)
            elif needs_validation:
                scores = judging.needed_of(strip_prefix("scores", self.validation.whole()))
            before = {name: steps.array(f"progress/{name}") for name in scoring.no_progress(0)}
            updates, _ = self.clock.counts(steps.inputs["step"], lambda name: steps.array(name, 0))
            is_due = judging.is_due(updates, None if self.clock.pace == 1 else before["steps"])
            progress = add_prefix("progress", judging.progress(scores, before, updates, is_due))
            return (
                add_prefix("scores", scores)
                | progress
                | (self._part_scores() if self.findings.validates_in_turn else {})
            )

        return self._aside(now, lambda: [self._record(work)])

    def end(self, now: Tensors) -> Path:
        def work() -> Tensors:
            self._set_clock(self.steps.inputs["step"])
            if not self.loop.starts_epoch:
                self._end_of_turn(is_cut_short=True)
            self.loop.end()
            for item in self.steps.journals.items:
                self.steps.journals.give_up(item.path)
            return {}

        return self._aside(now, lambda: [self._record(work)])
