"""How many updates Lightning's `max_steps` and `max_epochs` allow."""

from typing import Any

from population_trainer.cadence import Cadence
from population_trainer.errors import number, whole_number
from population_trainer.history import LAST_STEP

NO_LIMIT = -1  # as Lightning writes it


def limit_of(options: dict[str, Any], name: str) -> int | None:
    value = options.get(name)
    if value is None or whole_number(f"trainer.{name}", value, NO_LIMIT, LAST_STEP) == NO_LIMIT:
        return None
    return value


def updates_allowed(options: dict[str, Any], batches_per_epoch: int) -> int:
    """By whichever limit comes first. With neither it is `LAST_STEP`."""
    steps, epochs = limit_of(options, "max_steps"), limit_of(options, "max_epochs")
    limits = [LAST_STEP if steps is None else steps]
    if epochs is not None:
        limits.append(epochs * _updates_per_epoch(options, batches_per_epoch))
    return min(limits)


def _updates_per_epoch(options: dict[str, Any], batches: int) -> int:
    if (limit := options.get("limit_train_batches")) is not None:
        share = number("trainer.limit_train_batches", limit)
        batches = min(batches, limit if isinstance(limit, int) else int(batches * share))
    accumulated = whole_number(
        "trainer.accumulate_grad_batches", options.get("accumulate_grad_batches", 1), 1
    )
    return Cadence(batches, accumulated).updates
