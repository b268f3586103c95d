"""A population's learning curves, and snapshots of its first few networks."""

from bisect import bisect_right
from dataclasses import dataclass, field

import torch
from torch import Tensor

MARKS_PER_DECADE = 20
FIRST_ROOM = 100_000  # updates; a run with a higher limit may well stop early, so it gets room as it goes
SNAPSHOT_NETWORKS = 8
SNAPSHOT_VALUES = 250_000  # for each mark; larger networks get fewer snapshots, or none
LAST_STEP = 2**53  # schedules count in float64, which holds every whole number up to here
#: The steps that are recorded. They do not depend on a run's length, so a resumed run continues the list.
MARKS = sorted({0} | {round(10 ** (k / MARKS_PER_DECADE)) for k in range(MARKS_PER_DECADE * 16 + 1)})


def marks_up_to(last: int) -> list[int]:
    return MARKS[: bisect_right(MARKS, last)]


def next_mark(step: int) -> int:
    return MARKS[bisect_right(MARKS, step)]


def is_mark(step: int) -> bool:
    return next_mark(step - 1) == step


@dataclass
class History:
    marks: list[int] = field(default_factory=list)
    curves: dict[str, Tensor] = field(default_factory=dict)  # [marks, networks], NaN where not reached
    snapshots: dict[str, Tensor] = field(default_factory=dict)  # [marks, first networks, ...]

    def prepare(self, last: int, weights: dict[str, Tensor]) -> None:
        """Get ready for a run of at most `last` updates."""
        if not self.snapshots:
            size = sum(values[0].numel() for values in weights.values())
            kept = min(SNAPSHOT_NETWORKS, SNAPSHOT_VALUES // max(size, 1))
            self.snapshots = {name: values[None, :kept][:0] for name, values in weights.items()}
        self._extend_to(min(last, FIRST_ROOM))

    def _row_of(self, step: int) -> int:
        if step > self.marks[-1]:
            self._extend_to(10 * step)
        return self.marks.index(step)

    def _extend_to(self, last: int) -> None:
        self.marks = max(self.marks, marks_up_to(last), key=len)
        for records, blank in ((self.curves, torch.nan), (self.snapshots, 0)):
            for name, values in records.items():
                room = values.new_full((len(self.marks) - len(values), *values.shape[1:]), blank)
                records[name] = torch.cat([values, room])

    @property
    def snapshot_networks(self) -> int:
        return next((values.shape[1] for values in self.snapshots.values()), 0)

    def part(self, members: Tensor) -> "History":
        """A copy for some networks, which must be listed in order."""
        pictured = members[members < self.snapshot_networks]
        curves = {name: values[:, members] for name, values in self.curves.items()}
        return History(
            self.marks, curves, {name: values[:, pictured] for name, values in self.snapshots.items()}
        )

    def put(self, members: Tensor, part: "History", networks: int) -> None:
        self._extend_to(part.marks[-1])
        for name, values in part.curves.items():
            if name not in self.curves:
                self.curves[name] = values.new_full((len(self.marks), networks), torch.nan)
            self.curves[name][: len(values), members] = values
        for name, values in part.snapshots.items():
            self.snapshots[name][: len(values), members[: values.shape[1]]] = values

    def record(self, step: int, scores: dict[str, Tensor], networks: int, first: int = 0) -> None:
        """Store the scores of some networks, from `first` on, out of `networks`."""
        row = self._row_of(step)
        for name, values in scores.items():
            if name not in self.curves:
                # Half precision holds a yes, a no or a NaN, and saves memory on huge populations.
                dtype = torch.float16 if values.dtype == torch.bool else torch.float32
                self.curves[name] = torch.full((len(self.marks), networks), torch.nan, dtype=dtype)
            self.curves[name][row, first : first + len(values)] = values

    def snapshot(self, step: int, weights: dict[str, Tensor], first: int = 0) -> None:
        row = self._row_of(step)
        for name, values in weights.items():
            slots = self.snapshots[name][row, first : first + len(values)]
            slots.copy_(values[: len(slots)])
