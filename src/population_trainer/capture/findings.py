"""A recording assumes the simplest fit. Where it finds otherwise, it notes that and starts again."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Again(BaseException):
    """Not an `Exception`, which the code that it passes through might catch."""


class EpochLog(NamedTuple):
    name: str
    reduction: str
    dtype: Any
    metric: str | None  # its name in the module, if a torchmetrics object is what was logged
    is_for_epoch: bool  # if not, it is such a metric, which is only reset


@dataclass
class Findings:
    changing: set[str] = field(default_factory=set)  # the paths of the numbers and tensors that change
    counters: set[str] = field(default_factory=set)  # the arrays that branches depend on
    journals: set[str] = field(default_factory=set)  # the paths of lists that are only appended to
    read_lists: set[str] = field(default_factory=set)  # and of those that grow and are also read
    #: By how much the updates and the optimisers' "step" slots grow in a turn. None if that varies.
    paces: dict[str, int | None] = field(default_factory=dict)
    counts_batches: bool = False  # the accumulation changes
    epoch_logs: dict[str, EpochLog] = field(default_factory=dict)  # what training logs for its epochs
    has_live_metrics: bool = False  # most modules only log them step by step, and then they are left out
    steps_schedulers: bool = False  # in the recording, since they cannot be run ahead
    reads_logs: bool = False  # through `trainer.callback_metrics`
    reads_data: bool = False  # through the Trainer, so that it could change it
    validates_in_turn: bool = False  # exactly when Lightning does, since that matters to what follows
    unrolls_validation: bool = False

    def need(self, flag: str) -> None:
        if not getattr(self, flag):
            setattr(self, flag, True)
            raise Again

    def check_paces(self, counts: dict[str, int], turns: int) -> None:
        """Where a count is not what its pace gives, one other pace is tried."""
        wrong = {
            name: count for name, count in counts.items() if count != turns * (self.paces.get(name) or 1)
        }
        for name, count in wrong.items():
            is_even = name not in self.paces and count > 0 and turns > 0 and count % turns == 0
            self.paces[name] = count // turns if is_even else None
        if wrong:
            raise Again
