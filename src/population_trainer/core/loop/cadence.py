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

    def starts_epoch(self, update: Any) -> Any:
        return update % self.updates == 0

    def ends_epoch(self, update: Any) -> Any:
        return (update + 1) % self.updates == 0

    def batches_before(self, update: Any) -> Any:
        if self.batches % self.accumulated == 0:
            return update * self.accumulated
        return self.epoch_of(update) * self.batches + update % self.updates * self.accumulated

    def window(self, update: Any, has_short_batch: bool) -> list[tuple[Any, bool]]:
        """For each batch of an update, how many came before it, and whether it is the epoch's short one."""
        rest = self.batches % self.accumulated
        is_odd = bool((rest or has_short_batch) and self.ends_epoch(update))
        count = rest if is_odd and rest else self.accumulated
        first = self.batches_before(update)
        return [(first + k, is_odd and has_short_batch and k == count - 1) for k in range(count)]
