"""The keys of the training config, and ways to look through one."""

import copy
import re
from collections.abc import Collection, Iterator
from typing import Any, cast

from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from population_trainer.core.errors import InputError, refuse
from population_trainer.experiment.configs.values import check_values

#: The keys that runs and sweeps read themselves, or that go to the trainer.
RUN_KEYS = (
    *("seed", "replicas", "replica", "engine", "trainer", "callbacks", "logger", "stop", "judge_every"),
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


def resolved(cfg: DictConfig, parts: Collection[str], code: str) -> dict[str, Any]:
    """The config as plain data. Any further key must be named by an interpolation, or in `code`."""
    config: Any = OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True)
    known = [*parts, *RUN_KEYS]
    for key in (key for key in config if key not in (*known, "optimized_direction")):
        is_read = re.search(rf"\$\{{[^}}]*\b{re.escape(key)}\b", OmegaConf.to_yaml(cfg)) or is_named_in(
            code, key
        )
        if not is_read:
            raise refuse(key, config[key], f"nothing reads this key; the keys are {', '.join(known)}.")
    if missing := [key for key in RUN_KEYS if key not in config]:
        raise InputError(f"~{missing[0]}: this key cannot be removed; choose an option for it, or null.")
    for key in ("trainer", "stop"):
        if not isinstance(config[key], dict):
            raise refuse(key, config[key], f"this is a section; set its keys, as in {key}.KEY=VALUE.")
    for key in ("callbacks", "logger"):
        if not isinstance(config[key], dict | None):
            raise refuse(key, config[key], f"choose one of the files in conf/{key}.")
    for key in config["trainer"].keys() & {*RUN_KEYS}:
        raise refuse(f"trainer.{key}", config["trainer"][key], f"this is set at the top, as {key}=.")
    check_values(config)
    return config


def is_named_in(code: str, key: str) -> bool:
    """As `cfg.key`, `cfg["key"]` or `cfg.get("key")`, whatever the config is called there."""
    return bool(re.search(rf"""\b(cfg|config|conf)(\.|\[["']|\.get\(["']){re.escape(key)}\b""", code))


def with_values(config: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """A copy in which some dotted keys have other values."""
    config = copy.deepcopy(config)
    for key, value in values.items():
        *path, name = key.split(".")
        node: Any = config
        for step in path:
            node = node[int(step)] if isinstance(node, list) else node.setdefault(step, {})
        node[int(name) if isinstance(node, list) else name] = value
    return config


def escaped(node: Any) -> Any:
    """A copy of resolved data in which OmegaConf finds nothing to resolve again."""
    if isinstance(node, dict):
        return {key: escaped(value) for key, value in node.items()}
    if isinstance(node, list):
        return list(map(escaped, node))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", node) if isinstance(node, str) else node


def links_in(cfg: DictConfig) -> dict[str, str]:
    """The text of each value that has an interpolation, by dotted key."""
    return {name: str(value) for name, value in leaves(OmegaConf.to_container(cfg)) if "${" in str(value)}


def readers_of(cfg: DictConfig, key: str) -> list[str]:
    """The other keys whose interpolations read `key`, found by seeing what breaks without it."""
    raw: Any = OmegaConf.to_container(cfg)
    candidates = [name for name in links_in(cfg) if name != key]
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
