"""Settles which of `trainer.max_steps` and `trainer.max_epochs` end a run, as a Lightning user expects."""

from collections.abc import Collection
from typing import Any

from gatelab.engine.harness import USUAL_UPDATES
from gatelab.engine.limits import NO_LIMIT, limit_of

STEPS, EPOCHS = "trainer.max_steps", "trainer.max_epochs"
LIGHTNINGS_EPOCHS = 1000  # what Lightning runs when it has no limit at all


def settle(config: dict[str, Any], typed: Collection[str]) -> None:
    """Changes the limits in `config`, of which the keys in `typed` came from the command line."""
    trainer = config["trainer"]
    has_epochs = trainer.get("max_epochs") is not None
    is_default = trainer.get("max_steps") == USUAL_UPDATES
    if has_epochs and STEPS not in typed and (EPOCHS in typed or is_default):
        trainer["max_steps"] = NO_LIMIT
    can_stop = config["stop"]["when_solved"] or config["stop"]["loss"] is not None
    if not (has_epochs or can_stop or trainer.get("max_time")) and limit_of(trainer, "max_steps") is None:
        trainer["max_epochs"] = LIGHTNINGS_EPOCHS
