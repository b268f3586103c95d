"""Runs a trace's validation for the curves, as often as that is worth its cost."""

from collections.abc import Sequence

import torch

from population_trainer.capture.steps import BATCH_INDEX
from population_trainer.capture.trace import Call, Trace
from population_trainer.core.fit import Fit
from population_trainer.core.tensors import Tensors
from population_trainer.engines.fast.backend import Backend

CHEAP_REPORT = 2_000_000  # operations, for which each mark of the history gets a validation
SHARE_OF_TRAINING = 10  # a costlier one gets a tenth of the operations, besides Lightning's own validations


def run_calls(backend: Backend, calls: Sequence[Call], step: int, networks: int) -> None:
    for program, batches in calls:
        for index in batches or [0]:
            if batches:
                backend.write({BATCH_INDEX: torch.tensor([index]).expand(networks)})
            backend.run(program, step)


class Reports:
    def __init__(self, trace: Trace, backend: Backend, fit: Fit) -> None:
        self.trace, self.backend, self.every = trace, backend, fit.validation_interval
        self.step: int | None = None  # of the latest
        programs = [(trace.recorded[call.program], len(call.batches or [0])) for call in trace.report]
        outputs = {name for program, _ in programs for name in program.outputs}
        self.scores = tuple(name for name in outputs if name.startswith("scores/"))
        self.changed = tuple(name for name in outputs if name.startswith(("weights/", "metrics/")))
        operations = sum(program.operations * times for program, times in programs)
        self.is_costly = operations > CHEAP_REPORT and not trace.sampler.is_split
        #: The turns that pay for one.
        self.price = max(1, SHARE_OF_TRAINING * operations // max(1, trace.recorded["update"].operations))
        self.held: Tensors = {}  # the scores that the curves keep until the next
        self.last_mark = 0

    def run(self, calls: Sequence[Call], step: int, reported: int) -> None:
        run_calls(self.backend, calls, step, self.trace.networks)
        self.step = reported

    def report(self, step: int) -> None:
        """It leaves the networks as they were."""
        if self.step != step:
            before = self.backend.read(self.changed) if self.trace.validates_in_turn and self.changed else {}
            self.run(self.trace.report, step, step)
            self.backend.write(before)

    def hold(self) -> None:
        self.held = self.backend.read(self.scores) if self.is_costly else {}

    def next_pause(self, step: int, mark: int) -> int:
        """The mark, or else the last of Lightning's validations before it."""
        validation = mark // self.every * self.every
        return validation if self.is_costly and validation > step else mark

    def is_due(self, step: int, is_mark: bool) -> bool:
        if not self.is_costly:
            return is_mark
        is_paid = is_mark and step // self.price > self.last_mark // self.price
        self.last_mark = step if is_mark else self.last_mark
        return is_paid or self.step == step or (step > 0 and step % self.every == 0)
