"""The keys of the training config, and ways to look through one."""

import re
from collections.abc import Iterator
from dataclasses import fields
from typing import Any, cast

from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gatelab.cli.values import check_values
from gatelab.errors import InputError, refuse
from gatelab.recipe import Recipe

#: The keys that may differ between the networks of one population.
FOLDABLE = "seed", "optimizer.lr", "model.init_scale", "data.number"
RECIPE_KEYS = tuple(field.name for field in fields(Recipe) if field.name not in ("double", "table"))
RUN_KEYS = (
    *("seed", "replicas", "replica", "engine", "trainer", "callbacks", "logger"),
    *("ckpt_path", "checkpoint_every", "figures", "optimized_metric"),
)


def leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of a nested dictionary, by dotted key."""
    for key, value in node.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def typed(overrides: ListConfig) -> list[str]:
    """Overrides as they were typed. Iterating over them would fill in their interpolations."""
    return cast(list[str], OmegaConf.to_container(overrides))


def resolved(cfg: DictConfig) -> dict[str, Any]:
    """The config as plain data, once it is known to have each key and no other that nothing reads."""
    config: Any = OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True)
    known = RECIPE_KEYS + RUN_KEYS
    for key in (key for key in config if key not in known):
        if not re.search(rf"\$\{{[^}}]*\b{re.escape(key)}\b", OmegaConf.to_yaml(cfg)):
            raise refuse(key, config[key], f"nothing reads this key; the keys are {', '.join(known)}.")
    if missing := [key for key in known if key not in config]:
        raise InputError(f"~{missing[0]}: this key cannot be removed; choose an option for it, or null.")
    for key in ("model", "data", "objective", "optimizer", "module", "trainer", "stop"):
        if not isinstance(config[key], dict):
            raise refuse(key, config[key], f"this is a section; set its keys, as in {key}.KEY=VALUE.")
    if set(config["stop"]) != {"when_solved", "loss"}:
        raise refuse("stop", config["stop"], "its keys are stop.when_solved and stop.loss.")
    for key in ("schedule", "gradients", "callbacks", "logger"):
        if not isinstance(config[key], dict | None):
            raise refuse(key, config[key], f"choose one of the files in conf/{key}.")
    check_values(config)
    return config


def readers_of(cfg: DictConfig, key: str) -> list[str]:
    """The other keys whose interpolations read `key`, found by seeing what breaks without it."""
    raw: Any = OmegaConf.to_container(cfg)
    candidates = [name for name, value in leaves(raw) if name != key and "${" in str(value)]
    if not candidates:
        return []
    broken = OmegaConf.create(raw)
    OmegaConf.update(broken, key, "${no_such_resolver:}", merge=False)

    def breaks(name: str) -> bool:
        try:
            if OmegaConf.is_config(value := OmegaConf.select(broken, name)):
                OmegaConf.to_container(value, resolve=True)
        except OmegaConfBaseException:
            return True
        return False

    return list(filter(breaks, candidates))
