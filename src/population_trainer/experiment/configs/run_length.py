"""Settles which of `trainer.max_steps` and `trainer.max_epochs` end a run, as a Lightning user expects."""

from collections.abc import Collection
from typing import Any

from population_trainer.core.fit import USUAL_UPDATES
from population_trainer.core.loop.limits import NO_LIMIT

STEPS, EPOCHS = "trainer.max_steps", "trainer.max_epochs"


def settle(config: dict[str, Any], typed: Collection[str]) -> None:
    """Changes the limits in `config`, of which the keys in `typed` came from the command line."""
    trainer = config["trainer"]
    has_epochs = trainer.get("max_epochs") is not None
    is_default = trainer.get("max_steps") == USUAL_UPDATES
    if has_epochs and STEPS not in typed and (EPOCHS in typed or is_default):
        trainer["max_steps"] = NO_LIMIT
