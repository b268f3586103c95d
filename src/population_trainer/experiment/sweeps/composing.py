"""The config of each job. Composing one is slow, so jobs that differ in numbers share it."""

import copy

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from population_trainer.experiment.hydra_internals import get_overrides_dirname


class Composer:
    def __init__(self, context: HydraContext, master: DictConfig) -> None:
        self.loader, self.master = context.config_loader, master
        self.parser = OverridesParser.create(config_loader=self.loader)
        self.parsed: dict[str, Override] = {}
        self.composed: dict[tuple[str, ...], DictConfig] = {}  # by their overrides, less the plain values

    def compose(self, lines: list[str]) -> DictConfig:
        """As `load_sweep_config` would."""
        self.parsed |= {line: self.parser.parse_override(line) for line in lines if line not in self.parsed}
        overrides = [self.parsed[line] for line in lines]
        plain = [override for override in overrides if _is_plain(override, overrides)]
        kind = tuple(o.get_key_element() if o in plain else str(o.input_line) for o in overrides)
        if kind not in self.composed:
            self.composed[kind] = self.loader.load_sweep_config(self.master, lines)
            return copy.deepcopy(self.composed[kind])
        cfg = copy.deepcopy(self.composed[kind])
        for override in plain:
            OmegaConf.update(cfg, override.key_or_group, override.value())
        naming = cfg.hydra.job.config.override_dirname
        cfg.hydra.overrides.task = lines
        cfg.hydra.job.override_dirname = get_overrides_dirname(
            overrides, naming.exclude_keys, naming.item_sep, naming.kv_sep
        )
        return cfg


def _is_plain(override: Override, overrides: list[Override]) -> bool:
    """Whether it gives a key a number, which no group takes, and no later override changes what holds it."""
    key, later = f"{override.key_or_group}.", overrides[overrides.index(override) + 1 :]
    is_number = type(override.value()) in (int, float) and not override.is_delete()
    # A group's option is a word, and is applied before any value.
    others = [
        f"{o.key_or_group}."
        for o in later
        if o.is_delete() or not isinstance(o.value(), str) or "." in o.key_or_group
    ]
    return is_number and not any(key.startswith(other) or other.startswith(key) for other in others)
