"""A population's learning curves, and snapshots of its first few networks."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

MARKS_PER_DECADE = 20
SNAPSHOT_NETWORKS = 8
SNAPSHOT_VALUES = 250_000  # for each mark; larger networks get fewer snapshots, or none


def marks_up_to(last: int) -> list[int]:
    """The steps that are recorded. They do not depend on `last`, so a resumed run continues the same list."""
    ladder = {round(10 ** (rung / MARKS_PER_DECADE)) for rung in range(MARKS_PER_DECADE * len(str(last)))}
    return [step for step in sorted(ladder | {0}) if step <= last]


@dataclass
class History:
    marks: list[int] = field(default_factory=list)
    curves: dict[str, Tensor] = field(default_factory=dict)  # [marks, networks], NaN where not reached
    snapshots: dict[str, Tensor] = field(default_factory=dict)  # [marks, first networks, ...]

    def extend_to(self, last: int, weights: dict[str, Tensor]) -> None:
        """Make room for a run of `last` updates."""
        self.marks = max(self.marks, marks_up_to(last), key=len)
        if not self.snapshots:
            size = sum(values[0].numel() for values in weights.values())
            kept = min(SNAPSHOT_NETWORKS, SNAPSHOT_VALUES // max(size, 1))
            self.snapshots = {name: values[None, :kept][:0] for name, values in weights.items()}
        for records, blank in ((self.curves, torch.nan), (self.snapshots, 0)):
            for name, values in records.items():
                room = values.new_full((len(self.marks) - len(values), *values.shape[1:]), blank)
                records[name] = torch.cat([values, room])

    @property
    def snapshot_networks(self) -> int:
        return next((values.shape[1] for values in self.snapshots.values()), 0)

    def record(self, step: int, scores: dict[str, Tensor], networks: int, first: int = 0) -> None:
        """Store the scores of some networks, from `first` on, out of `networks`."""
        for name, values in scores.items():
            if name not in self.curves:
                # Half precision holds a yes, a no or a NaN, and saves memory on huge populations.
                dtype = torch.float16 if values.dtype == torch.bool else torch.float32
                self.curves[name] = torch.full((len(self.marks), networks), torch.nan, dtype=dtype)
            self.curves[name][self.marks.index(step), first : first + len(values)] = values

    def snapshot(self, step: int, weights: dict[str, Tensor], first: int = 0) -> None:
        for name, values in weights.items():
            slots = self.snapshots[name][self.marks.index(step), first : first + len(values)]
            slots.copy_(values[: len(slots)])
