"""How Lightning counts batches, updates and epochs. An update's number may be an int or a tensor."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Cadence:
    batches: int  # in an epoch
    accumulated: int = 1  # batches for an update; the last of an epoch may have fewer

    @property
    def updates(self) -> int:
        """In an epoch."""
        return -(-self.batches // self.accumulated)

    def epoch_of(self, update: Any) -> Any:
        return update // self.updates

    def batches_before(self, update: Any) -> Any:
        if self.batches % self.accumulated == 0:
            return update * self.accumulated
        return self.epoch_of(update) * self.batches + update % self.updates * self.accumulated
