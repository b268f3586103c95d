"""A population's learning curves, and snapshots of its first few networks."""

import time
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

MARKS_PER_DECADE = 20
FIRST_ROOM = 100_000  # updates; a run with a higher limit may well stop early, so it gets room as it goes
FIRST_EVEN_MARKS = 1000
SNAPSHOT_NETWORKS = 8
SNAPSHOT_VALUES = 250_000  # for each mark; larger networks get fewer snapshots, or none
LAST_STEP = 2**53  # schedules count in float64, which holds every whole number up to here
#: These steps are recorded in every run, whatever its length, so a resumed run continues the list.
MARKS = sorted({0} | {round(10 ** (k / MARKS_PER_DECADE)) for k in range(MARKS_PER_DECADE * 16 + 1)})


def marks_up_to(last: int) -> list[int]:
    return MARKS[: bisect_right(MARKS, last)]


def is_logarithmic(step: int) -> bool:
    return MARKS[bisect_left(MARKS, step)] == step


@dataclass
class History:
    """Its marks are `MARKS` and the multiples of `every`. Snapshots are taken at `MARKS` alone."""

    marks: list[int] = field(default_factory=list)
    curves: dict[str, Tensor] = field(default_factory=dict)  # [marks, networks], NaN where not reached
    snapshots: dict[str, Tensor] = field(default_factory=dict)  # [MARKS, first networks, ...]
    times: dict[int, float] = field(default_factory=dict)  # when each mark was last recorded
    every: int | None = None
    last: int = LAST_STEP  # at which the run is expected to end
    room: int = 0  # the step up to which the marks are listed

    def prepare(self, reached: int, last: int, every: int | None, weights: dict[str, Tensor]) -> None:
        """Gets ready to go on from one step to another."""
        if not self.snapshots:
            size = sum(values[0].numel() for values in weights.values())
            kept = min(SNAPSHOT_NETWORKS, SNAPSHOT_VALUES // max(size, 1))
            self.snapshots = {name: values[None, :kept][:0] for name, values in weights.items()}
        self.marks = self.marks[: bisect_right(self.marks, reached)] or [0]
        self.curves = {name: values[: len(self.marks)] for name, values in self.curves.items()}
        self.snapshots = {
            name: values[: bisect_right(MARKS, reached)] for name, values in self.snapshots.items()
        }
        self.every, self.last, self.room = every, last, reached
        self._extend_to(reached + min(FIRST_ROOM, FIRST_EVEN_MARKS * (every or FIRST_ROOM)))

    def is_mark(self, step: int) -> bool:
        return step == 0 or self.next_mark(step - 1) == step

    def next_mark(self, step: int) -> int:
        """The first after this step."""
        if step < self.marks[-1]:
            return self.marks[bisect_right(self.marks, step)]
        step = max(step, self.room)
        even = (step // self.every + 1) * self.every if self.every else MARKS[-1]
        return min(even, MARKS[bisect_right(MARKS, step)])

    def _row_of(self, step: int) -> int:
        if step > self.last:  # as with two optimisers, which make two updates of each batch
            self.last = LAST_STEP
        if step > self.room:
            self._extend_to(10 * step)
        return bisect_left(self.marks, step)

    def _extend_to(self, step: int) -> None:
        marks, room = list(self.marks), max(self.room, min(step, self.last))
        self.marks = marks  # a list of its own, since parts share theirs
        while (mark := self.next_mark(marks[-1])) <= room:
            marks.append(mark)
        self.room = room
        self.curves = _padded(self.curves, len(marks), torch.nan)
        self.snapshots = _padded(self.snapshots, bisect_right(MARKS, room), 0)

    @property
    def logarithmic_rows(self) -> list[int]:
        return [row for row, step in enumerate(self.marks) if is_logarithmic(step)]

    @property
    def snapshot_networks(self) -> int:
        return next((values.shape[1] for values in self.snapshots.values()), 0)

    def part(self, members: Tensor) -> "History":
        """A copy for some networks, which must be listed in order."""
        pictured = members[members < self.snapshot_networks]
        return replace(
            self,
            curves={name: values[:, members] for name, values in self.curves.items()},
            snapshots={name: values[:, pictured] for name, values in self.snapshots.items()},
            times=dict(self.times),
        )

    def put(self, members: Tensor, part: "History", networks: int) -> None:
        self.last = max(self.last, part.last)
        if part.room > self.room:
            self._extend_to(part.room)
        for name, values in part.curves.items():
            curve = self._curve(name, networks)
            curve[: len(values), members] = values.to(curve.dtype)
        for name, values in part.snapshots.items():
            self.snapshots[name][: len(values), members[: values.shape[1]]] = values
        self.times |= {step: max(when, self.times.get(step, when)) for step, when in part.times.items()}

    def record(self, step: int, scores: dict[str, Tensor], networks: int, first: int = 0) -> None:
        """Store the scores of some networks, from `first` on, out of `networks`."""
        row = self._row_of(step)
        for name, values in scores.items():
            self._curve(name, networks)[row, first : first + len(values)] = values

    def _curve(self, name: str, networks: int) -> Tensor:
        if name not in self.curves:
            self.curves[name] = torch.full((len(self.marks), networks), torch.nan)
        return self.curves[name]

    def note_time(self, step: int) -> None:
        self.times[step] = time.time()

    def snapshot(self, step: int, weights: dict[str, Tensor], first: int = 0) -> None:
        self._row_of(step)
        for name, values in weights.items():
            slots = self.snapshots[name][bisect_left(MARKS, step), first : first + len(values)]
            slots.copy_(values[: len(slots)])


def _padded(records: dict[str, Tensor], rows: int, blank: float) -> dict[str, Tensor]:
    return {
        name: torch.cat([values, values.new_full((rows - len(values), *values.shape[1:]), blank)])
        for name, values in records.items()
    }
