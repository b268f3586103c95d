"""With fewer blocks than cores, several threads serve one block.

They divide the tiles of each loop nest, and meet before the next. No sum is divided, so no bit changes.
"""

import itertools
import os
import time
from collections.abc import Callable

from population_trainer.backends.llvm.fusion import Loop
from population_trainer.backends.llvm.tiling import work_of

#: Operations for each thread, in an update and in a nest. With fewer, the meetings cost more than is saved.
UPDATE_WORK, NEST_WORK = 400_000, 8000
LARGEST_TEAM = 8
TURN_SECONDS = 0.02
TURNS_BETWEEN_TRIALS = 25

# Each thread takes a ticket, and waits until all those of its round are taken. After a while it gives way,
# in case it is holding the core that another one needs.
MEETING = """
declare i32 @sched_yield()
define internal void @meet(ptr %tickets, i64 %members) nounwind noinline {
entry:
  %ticket = atomicrmw add ptr %tickets, i64 1 acq_rel
  %round = udiv i64 %ticket, %members
  %next_round = add i64 %round, 1
  %goal = mul i64 %next_round, %members
  br label %look
look:
  %looks = phi i64 [0, %entry], [%more, %wait], [%more, %give_way]
  %taken = load atomic i64, ptr %tickets acquire, align 8
  %has_met = icmp uge i64 %taken, %goal
  br i1 %has_met, label %done, label %wait
wait:
  %more = add i64 %looks, 1
  %is_long = icmp ugt i64 %looks, 20000
  br i1 %is_long, label %give_way, label %look
give_way:
  %ignored = call i32 @sched_yield()
  br label %look
done:
  ret void
}
"""


def size_for(nests: list[Loop], lanes: int, threads_for_each_block: int) -> int:
    work = sum(map(work_of, nests)) * lanes
    return max(1, min(threads_for_each_block, work // UPDATE_WORK, LARGEST_TEAM)) if os.name == "posix" else 1


class Pacer:
    """A team is slow while other programs hold its cores, so it is timed against one thread as it goes."""

    def __init__(self, team: int) -> None:
        self.paces = {team: 0.0, 1: 0.0}  # seconds for a step
        self.size, self.steps, self.turns = team, 1, itertools.count(1)

    def run(self, start: int, stop: int, work: Callable[[int, int, int], None]) -> None:
        """Calls `work(start, stop, team size)` in turns that are short enough to change course."""
        while start < stop:
            faster, slower = sorted(self.paces, key=self.paces.__getitem__)
            size = slower if next(self.turns) % TURNS_BETWEEN_TRIALS == 0 else faster
            affordable = int(TURN_SECONDS / self.paces[size]) if self.paces[size] else 0
            self.steps = max(1, min(affordable, 4 * self.steps if size == self.size else 16))
            self.size, steps, began = size, min(self.steps, stop - start), time.perf_counter()
            work(start, start + steps, size)
            if steps == self.steps:  # a shorter turn is mostly the cost of starting it
                self.paces[size] = (time.perf_counter() - began) / steps
            start += steps
