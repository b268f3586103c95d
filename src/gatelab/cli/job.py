"""One composed config, turned into the plain objects that the rest of gatelab works on."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from hydra.types import RunMode
from lightning import Callback
from lightning.pytorch.loggers import Logger
from omegaconf import DictConfig, read_write

from gatelab import engine, specs
from gatelab.cli import keys, provenance, run_length
from gatelab.engine.limits import limit_of, updates_allowed
from gatelab.errors import number, refuse, whole_number
from gatelab.history import LAST_STEP
from gatelab.population import MAX_NETWORKS, Population, Tensors, check_size
from gatelab.randomness import MAX_SEED
from gatelab.recipe import Recipe
from gatelab.results.folders import key_of


@dataclass
class Job:
    config: dict[str, Any]  # resolved
    overrides: list[str]
    choices: dict[str, str | None]  # the option of each config group
    folded: dict[str, list[Any]] = field(default_factory=dict)  # every combination is a network
    start: Population | None = None  # if it resumes
    is_in_sweep: bool = False
    seed_followers: list[str] = field(default_factory=list)  # the keys that interpolate the seed
    flags: list[str] = field(default_factory=list)  # such as --config-dir, which a rerun needs too

    @classmethod
    def of(cls, cfg: DictConfig, hydra: DictConfig, folded: dict[str, list[Any]] | None = None) -> "Job":
        config = keys.resolved(cfg)
        followers = keys.readers_of(cfg, "seed")
        if config["replicas"] != 1 and followers:
            fix = f"{followers[0]} reads the seed, which replicas would not follow; use -m 'seed=range(N)'."
            raise refuse("replicas", config["replicas"], fix)
        choices = {name: option for name, option in hydra.runtime.choices.items() if "hydra/" not in name}
        is_in_sweep = hydra.mode == RunMode.MULTIRUN
        overrides = keys.typed(hydra.overrides.task)
        job = cls(
            config, overrides, choices, folded or {}, None, is_in_sweep, followers, provenance.flags_of(hydra)
        )
        if config["ckpt_path"] is not None:  # resuming settles the limits against the saved ones
            return job
        run_length.settle(config, list(map(key_of, overrides)))
        return job._with_true_length(cfg)

    def _with_true_length(self, cfg: DictConfig) -> "Job":
        """`${trainer.max_steps}` stands for the number of updates in the run, whichever limit sets it."""
        trainer = self.config["trainer"]
        is_plain = trainer.get("max_epochs") is None and limit_of(trainer, "max_steps") is not None
        if is_plain or not (readers := keys.readers_of(cfg, run_length.STEPS)):
            return self
        if (updates := updates_allowed(trainer, self.batches_per_epoch)) == LAST_STEP:
            fix = (
                f"{readers[0]} follows it, so the run needs a length; give {readers[0]} a number of its own."
            )
            raise refuse(run_length.STEPS, trainer["max_steps"], fix)
        cfg = copy.deepcopy(cfg)
        with read_write(cfg):
            cfg.trainer.max_steps = updates
        config = keys.resolved(cfg)
        config["trainer"] |= {name: trainer.get(name) for name in ("max_steps", "max_epochs")}
        return replace(self, config=config)

    @cached_property
    def batches_per_epoch(self) -> int:
        return self.recipe.build_data().batches_per_epoch

    @cached_property
    def recipe(self) -> Recipe:
        if self.start:
            return self.start.recipe
        sections = {key: copy.deepcopy(self.config[key]) for key in keys.RECIPE_KEYS}
        is_double = str(self.config["trainer"].get("precision")).startswith("64")
        return Recipe(**sections, double=is_double).with_table_kept()

    @cached_property
    def flat_config(self) -> dict[str, Any]:
        flat = dict(keys.leaves(self.config)) | self.choices
        if table := self.recipe.table:  # the file at a path can change
            flat["data.table"] = provenance.digest(
                *(table[part].numpy().tobytes() for part in ("inputs", "outputs"))
            )
        return flat | {"source": provenance.source_digest(flat)}

    @cached_property
    def settings(self) -> Tensors:
        """Each network's seed and folded values. The seed changes fastest."""
        if self.start:
            return self.start.settings
        replicas = whole_number("replicas", self.config["replicas"], 1, MAX_NETWORKS)
        firsts = self.folded.get("seed", [self.config["seed"]])
        firsts = sorted(whole_number("seed", seed, 0, MAX_SEED + 1 - replicas) for seed in firsts)
        axes = {key: self._axis(key, values) for key, values in self.folded.items() if key != "seed"}
        if self.recipe.data.get("number", 0) is None:  # every function
            axes["data.number"] = torch.arange(self._functions)
        check_size(len(firsts) * replicas * math.prod(map(len, axes.values())), 1, "value")
        axes["seed"] = (torch.tensor(firsts)[:, None] + torch.arange(replicas)).flatten()
        grids = torch.meshgrid([torch.arange(len(values)) for values in axes.values()], indexing="ij")
        columns = {key: axes[key][grid.flatten()] for key, grid in zip(axes, grids, strict=True)}
        return {"seed": columns.pop("seed")} | columns

    def _axis(self, key: str, values: list[Any]) -> torch.Tensor:
        if key == "data.number":
            return torch.tensor([whole_number(key, value, 0, self._functions - 1) for value in values])
        return torch.tensor([number(key, value) for value in values], dtype=torch.float64)

    @property
    def _functions(self) -> int:
        return self.recipe.task.count  # type: ignore[attr-defined]

    def population(self) -> Population:
        return self.start or Population.untrained(self.recipe, self.settings)

    def harness(
        self, folder: Path | None, on_progress: Callable[[float], None] = lambda _: None
    ) -> engine.Harness:
        config, logger = self.config, None
        if folder and config["logger"]:
            logger = specs.build("logger", config["logger"], Logger, save_dir=str(folder))
        wanted = {f"callbacks.{name}": spec for name, spec in (config["callbacks"] or {}).items() if spec}
        return engine.Harness(
            options={"default_root_dir": folder} | config["trainer"],
            callbacks=lambda: [specs.build(key, spec, Callback) for key, spec in wanted.items()],
            logger=logger,
            folder=folder and folder / "checkpoints",
            checkpoint_every=config["checkpoint_every"],
            config={
                name: getattr(self, name) for name in ("config", "choices", "overrides", "folded", "flags")
            },
            on_progress=on_progress,
            batches_per_epoch=self.batches_per_epoch,
        )
