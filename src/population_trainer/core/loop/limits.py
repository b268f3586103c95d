"""How many updates Lightning's `max_steps` and `max_epochs` allow."""

from collections.abc import Mapping
from typing import Any

from population_trainer.core.errors import number, whole_number
from population_trainer.core.history import LAST_STEP
from population_trainer.core.loop.cadence import Cadence

NO_LIMIT = -1  # as Lightning writes it
UNKNOWN_LENGTH = 2**40  # of an epoch, where the loader cannot say


def limit_of(options: Mapping[str, Any], name: str) -> int | None:
    value = options.get(name)
    if value is None or whole_number(f"trainer.{name}", value, NO_LIMIT, LAST_STEP) == NO_LIMIT:
        return None
    return value


def updates_allowed(options: Mapping[str, Any], batches_per_epoch: int) -> int:
    """By whichever limit comes first. It is `LAST_STEP` with neither, and for epochs of unknown length."""
    steps, epochs = limit_of(options, "max_steps"), limit_of(options, "max_epochs")
    limits = [LAST_STEP if steps is None else steps]
    if epochs == 0 or (epochs and batches_allowed(options, batches_per_epoch) != UNKNOWN_LENGTH):
        limits.append(epochs * _updates_per_epoch(options, batches_per_epoch))
    return min(limits)


def batches_allowed(options: Mapping[str, Any], batches: int, stage: str = "train") -> int:
    """In an epoch, of a loader that has so many."""
    name = "overfit_batches" if options.get("overfit_batches") else f"limit_{stage}_batches"
    if (limit := options.get(name)) is None:
        return batches
    is_share = number(f"trainer.{name}", limit) <= 1 and isinstance(limit, float)
    if is_share:
        return batches if batches == UNKNOWN_LENGTH else int(batches * limit)
    return min(batches, int(limit))


def _updates_per_epoch(options: Mapping[str, Any], batches: int) -> int:
    accumulated = whole_number(
        "trainer.accumulate_grad_batches", options.get("accumulate_grad_batches", 1), 1
    )
    return Cadence(batches_allowed(options, batches), accumulated).updates
