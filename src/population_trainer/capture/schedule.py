"""Works out ahead which path each turn takes, and has each path recorded when it is first taken.

A path depends on the turn's number and on counters, which are the same for all networks. Their values over
many turns are guessed, and then checked all at once: a guess is right if each turn leads to the next one's.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from population_trainer.capture.branches import Branch, are_taken
from population_trainer.capture.graphs import Program
from population_trainer.capture.journals import Item
from population_trainer.core.errors import Unsupported
from population_trainer.core.history import LAST_STEP
from population_trainer.core.loop.clock import Clock
from population_trainer.core.tensors import Tensors, picked

#: Two counters: the number of the fit's structure, and that of the set of parameters that have a gradient.
STRUCTURE, GRADIENTS = "metrics/structure", "metrics/gradients"
MOST_PATHS = 24
SEARCHED_STEPS = 2**22  # a path that is first taken later is found when it is reached
LONGEST_WINDOW, GUESSES, NO_PATH = 2**18, 3, 255


class Piece(NamedTuple):
    program: Program
    branches: list[Branch]
    counting: Program | None = None  # the part of it that changes counters
    batches: range | None = None  # of a validation, if it runs once for each


@dataclass
class Path:
    pieces: list[Piece]
    start: Tensors  # the step and the counters that it was recorded at
    needs: dict[str, int]  # the structure, and for a turn the gradients, that it starts from
    leaves: dict[str, int] = field(default_factory=dict)
    items: list[Item] = field(default_factory=list)  # that it appends to lists

    def is_taken(self, now: Tensors) -> tuple[Tensor, Tensors]:
        """With the counters after it."""
        is_taken = are_taken([], now)
        for name, number in self.needs.items():
            is_taken = is_taken & (now[name] == number)
        for piece in self.pieces:
            is_taken = is_taken & are_taken(piece.branches, now)
            now = now | (piece.counting.run_once(now) if piece.counting else {})
        return is_taken, now | {name: torch.tensor(number) for name, number in self.leaves.items()}

    def sets(self, name: str) -> bool:
        """Whether it gives the counter a value that does not depend on the earlier one."""
        counting = [piece.counting for piece in self.pieces if piece.counting]
        return name in self.leaves or any(name in p.outputs and name not in p.inputs for p in counting)

    @property
    def outcomes(self) -> list[tuple[Hashable, float]]:
        """Equal for paths whose updates branch alike."""
        return [(branch.value.text, branch.outcome) for branch in self.pieces[0].branches]

    @property
    def has_branches(self) -> bool:
        return any(piece.branches for piece in self.pieces)


class Paths(list[Path]):
    """Those of one kind, such as the turns or the verdicts."""

    def __init__(self, record: Callable[[Tensors], Path]) -> None:
        self.record: Callable[[Tensors], Path] | None = record

    @property
    def are_alike(self) -> bool:
        return len({tuple(piece.program.text for piece in path.pieces) for path in self}) == 1

    def add(self, now: Tensors) -> None:
        if self.record is None:
            raise Unsupported(f"the step takes a new path after update {int(now['step']):,}")
        if len(self) == MOST_PATHS:
            raise Unsupported(
                f"the step takes more than {MOST_PATHS} paths; compute with the step and with counters, and "
                "keep them out of int(), range() and lists"
            )
        self.append(self.record(now))

    def follow(self, rows: Tensors) -> tuple[Tensor, Tensors]:
        """The place of each row's path, and the counters after it."""
        places, after = torch.full_like(rows["step"], NO_PATH, dtype=torch.uint8), rows
        for place, path in enumerate(self):
            if all((rows[name] == number).any() for name, number in path.needs.items()):
                is_taken, own = torch.vmap(path.is_taken)(rows)
                places[is_taken] = place
                after = {name: own[name].where(is_taken, values) for name, values in after.items()}
        return places, after

    def cover(self, rows: Tensors) -> None:
        while len(missing := (self.follow(rows)[0] == NO_PATH).nonzero()):
            self.add(picked(rows, int(missing[0])))

    def always_fits(self, now: Tensors) -> bool:
        return any(path.needs[STRUCTURE] == now[STRUCTURE] and not path.has_branches for path in self)


class Schedule:
    """`others` are the kinds of program that may run after any turn."""

    def __init__(self, turns: Paths, others: list[Paths], start: Tensors, clock: Clock) -> None:
        self.turns, self.others, self.clock, self.now = turns, others, clock, start
        self.last = LAST_STEP if clock.last_turn is None else clock.last_turn
        self.taken = bytearray()  # the place of each turn's path, as far as it is worked out
        self.is_steady = False  # then all later turns take the last of those
        self.counts = [torch.zeros(1, dtype=torch.int64)]  # of the updates, if a turn's vary
        self.window = 1
        turns.add(start)
        for paths in (paths for paths in others if not paths):
            paths.add(start)
        self._work_out(SEARCHED_STEPS)
        if clock.last_turn is None and self.last == LAST_STEP:
            raise Unsupported("the updates or the batches of a step vary, in a very long run")
        self.updates = torch.cat(self.counts)

    @property
    def is_whole(self) -> bool:
        """Whether no turn can bring a new path."""
        return self.is_steady or len(self.taken) >= self.last

    def final(self) -> Tensors:
        """The step and the counters after the last turn."""
        self._work_out(self.last)
        return self.now | {"step": torch.tensor(self.last)}

    def close(self) -> None:
        """Nothing more can be recorded."""
        for paths in (self.turns, *self.others):
            paths.record = None

    def places(self, start: int, stop: int) -> Tensor:
        """Of the paths of some turns. A turn beyond the end counts as the last."""
        self._work_out(stop)
        known = torch.frombuffer(self.taken[start:stop] or self.taken[-1:] or bytearray(1), dtype=torch.uint8)
        return torch.cat([known, known[-1:].expand(max(0, stop - start - len(known)))])[: stop - start]

    def updates_after(self, turns: int) -> int:
        return (
            int(self.updates[min(turns, self.last)]) if self.clock.pace is None else turns * self.clock.pace
        )

    def turns_for(self, updates: int) -> int:
        """The fewest that make so many."""
        if self.clock.pace is None:
            return int(torch.searchsorted(self.updates, updates))
        return -(-updates // self.clock.pace)

    def _work_out(self, stop: int) -> None:
        while len(self.taken) < min(stop, self.last) and not self.is_steady:
            places, after = self._right_turns(min(self.window, self.last - len(self.taken)))
            if not len(places):
                self.turns.add(self.now)
                continue
            if self.clock.last_turn is None:
                counts = self.clock.counts(after["step"], after.__getitem__)
                is_over = (counts[0] >= self.clock.limits[0]) | (counts[1] >= self.clock.limits[1])
                if is_over.any():
                    self.last = len(self.taken) + (count := int(is_over.nonzero()[0]) + 1)
                    places, after = places[:count], picked(after, slice(count))
                self.counts.append(counts[0][: len(places)])
            for paths in self.others:
                paths.cover(after)
            self.taken += places.numpy().tobytes()
            self.now, self.window = picked(after, -1), min(LONGEST_WINDOW, 8 * len(places))
            path = self.turns[self.taken[-1]]
            is_fixed = path.leaves == path.needs and not (
                path.has_branches or any(p.counting for p in path.pieces)
            )
            self.is_steady = is_fixed and all(paths.always_fits(self.now) for paths in self.others)
            self.is_steady &= self.clock.last_turn is not None

    def _right_turns(self, count: int) -> tuple[Tensor, Tensors]:
        """Of the next so many, those from the first on whose counters were guessed right."""
        rows = {name: value.expand(count) for name, value in self.now.items()}
        rows["step"] = self.now["step"] + torch.arange(count)
        for _ in range(GUESSES):
            places, after = self.turns.follow(rows)
            after["step"], is_wrong = rows["step"] + 1, places == NO_PATH
            for name, values in rows.items():
                is_wrong[1:] |= values[1:] != after[name][:-1]
            right = int(is_wrong.nonzero()[0]) if is_wrong.any() else count
            if right in (0, count):
                break
            rows = {name: self._guess(name, rows[name], after[name], places) for name in rows}
        return places[:right], picked(after, slice(right))

    def _guess(self, name: str, before: Tensor, after: Tensor, places: Tensor) -> Tensor:
        """Supposes that each turn sets the counter, or adds to it, as it did in the last guess."""
        setting = [place for place, path in enumerate(self.turns) if path.sets(name)]
        is_set = torch.isin(places, torch.tensor(setting, dtype=torch.uint8))
        rise = (after * 1 - before * 1).masked_fill(is_set, 0).cumsum(0)  # also of Booleans
        last_set = torch.arange(len(places)).masked_fill(~is_set, -1).cummax(0).values
        bases = (after * 1 - rise)[last_set].where(last_set >= 0, before[0])
        return torch.cat([before[:1], (bases + rise)[:-1].to(before.dtype)])
