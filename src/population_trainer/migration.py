"""Turns what a checkpoint of format 1 holds into what one of format 2 does."""

from typing import Any


def from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held the sections that say what is trained twice: in the config, and as a "recipe"."""
    population, notes = dict(saved["population"]), saved["config"]
    sections = dict(population.pop("recipe"))
    table, is_double = sections.pop("table"), sections.pop("double")
    config = notes.get("config", {}) | sections
    # Its Trainer validated by steps unless it was told otherwise.
    trainer = {"check_val_every_n_epoch": None} | config.get("trainer", {})
    config["trainer"] = trainer | ({"precision": "64-true"} if is_double else {})
    population["notes"] = notes | {"config": config, "kept": {"table": table} if table else {}}
    return saved | {"population": population}
