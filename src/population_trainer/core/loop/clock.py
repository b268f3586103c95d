"""From the turns of the fast engines' loop to Lightning's counts of updates and batches.

A turn is the batches of one update, or one batch with manual optimisation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from population_trainer.core.history import LAST_STEP
from population_trainer.core.loop import limits
from population_trainer.core.loop.cadence import Cadence

UPDATES, BATCHES = "metrics/clock/updates", "metrics/clock/batches"


@dataclass(frozen=True)
class Clock:
    """A count that does not follow from the turn is kept in an array."""

    cadence: Cadence
    options: dict[str, Any]  # the Trainer's
    pace: int | None = 1  # the updates of a turn, if they are always as many
    counts_batches: bool = False

    @property
    def arrays(self) -> list[str]:
        return [UPDATES] * (self.pace is None) + [BATCHES] * self.counts_batches

    @property
    def is_usual(self) -> bool:
        return self.pace == 1 and not self.counts_batches

    def counts(self, turns: Any, array: Callable[[str], Any]) -> tuple[Any, Any]:
        """The updates and the batches of so many turns."""
        updates = array(UPDATES) if self.pace is None else turns if self.pace == 1 else turns * self.pace
        return updates, array(BATCHES) if self.counts_batches else self.cadence.batches_before(turns)

    @property
    def limits(self) -> tuple[int, int]:
        """The updates and the batches at which the run ends."""
        steps, epochs = (limits.limit_of(self.options, name) for name in ("max_steps", "max_epochs"))
        batches = LAST_STEP if epochs is None else min(LAST_STEP, epochs * self.cadence.batches)
        return LAST_STEP if steps is None else steps, batches

    @property
    def last_turn(self) -> int | None:
        """None if it has to be found by counting."""
        if self.pace is None or self.counts_batches:
            return None
        updates, batches = self.limits
        by_epochs = (
            LAST_STEP if batches == LAST_STEP else batches // self.cadence.batches * self.cadence.updates
        )
        return min(by_epochs, LAST_STEP if updates == LAST_STEP else -(-updates // self.pace))
