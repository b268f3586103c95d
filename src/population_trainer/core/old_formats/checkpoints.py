"""Turns what a checkpoint of an earlier format holds into what one of today does."""

from typing import Any


def migrated(saved: dict[str, Any]) -> dict[str, Any]:
    if saved["format_version"] == 1:
        saved = _from_format_1(saved)
    curves = saved["population"]["history"]["curves"]
    curves.update({name: values.float() for name, values in curves.items()})  # format 2 had some in float16
    return saved


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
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
