"""One composed config, checked and turned into the plain objects that the rest of gatelab works on."""

import copy
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from hydra.types import RunMode
from lightning import Callback
from lightning.pytorch.loggers import Logger
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gatelab import engine, specs
from gatelab.cli import provenance
from gatelab.engine.harness import quiet_lightning
from gatelab.errors import InputError, flag, number, one_of, refuse, whole_number
from gatelab.heads import MLP
from gatelab.population import MAX_NETWORKS, Population, check_size
from gatelab.randomness import MAX_SEED
from gatelab.recipe import Recipe
from gatelab.results.folders import key_of

#: The keys that may differ between the networks of one population.
FOLDABLE = "seed", "optimizer.lr", "model.init_scale", "data.number"
RECIPE_KEYS = (
    "model",
    "data",
    "objective",
    "optimizer",
    "schedule",
    "gradients",
    "module",
    "weights",
    "stop",
    "judge_every",
)
RUN_KEYS = (
    "seed",
    "replicas",
    "replica",
    "engine",
    "trainer",
    "callbacks",
    "logger",
    "ckpt_path",
    "checkpoint_every",
    "figures",
    "optimized_metric",
)
METRICS = "rate", "rate_low", "median_loss", "median_accuracy", "median_steps_to_solve"


def leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of a nested dictionary, by dotted key."""
    for key, value in node.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def reader_of(cfg: DictConfig, key: str) -> str | None:
    """Another key whose interpolation reads `key`, found by seeing what breaks without it."""
    raw: Any = OmegaConf.to_container(cfg)
    readers = [name for name, value in leaves(raw) if name != key and "${" in str(value)]
    if not readers:
        return None
    broken = OmegaConf.create(raw)
    OmegaConf.update(broken, key, "${no_such_resolver:}", merge=False)
    for name in readers:
        try:
            if OmegaConf.is_config(value := OmegaConf.select(broken, name)):
                OmegaConf.to_container(value, resolve=True)
        except OmegaConfBaseException:
            return name
    return None


@dataclass
class Job:
    config: dict[str, Any]  # resolved
    overrides: list[str]
    choices: dict[str, str | None]  # the option of each config group
    folded: dict[str, list[Any]] = field(default_factory=dict)  # every combination is a network
    start: Population | None = None  # if it resumes
    is_in_sweep: bool = False

    @classmethod
    def of(cls, cfg: DictConfig, hydra: DictConfig, folded: dict[str, list[Any]] | None = None) -> "Job":
        config: Any = OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True)
        for key in config:
            is_read = (
                re.search(rf"\$\{{[^}}]*\b{re.escape(key)}\b", OmegaConf.to_yaml(cfg))
                if key not in RECIPE_KEYS + RUN_KEYS
                else True
            )
            if not is_read:
                raise refuse(
                    key,
                    config[key],
                    f"nothing reads this key; the keys are {', '.join(RECIPE_KEYS + RUN_KEYS)}.",
                )
        if config["replicas"] != 1 and (reader := reader_of(cfg, "seed")):
            fix = f"{reader} reads the seed, which replicas would not follow; sweep with -m 'seed=range(N)'."
            raise refuse("replicas", config["replicas"], fix)
        choices = {
            group: option for group, option in hydra.runtime.choices.items() if not group.startswith("hydra")
        }
        return cls(
            config,
            list(hydra.overrides.task),
            choices,
            folded or {},
            is_in_sweep=hydra.mode == RunMode.MULTIRUN,
        )

    @cached_property
    def recipe(self) -> Recipe:
        if self.start:
            return self.start.recipe
        if missing := [key for key in RECIPE_KEYS + RUN_KEYS if key not in self.config]:
            raise InputError(
                f"~{missing[0]}: this key cannot be removed; choose another option or set it to null."
            )
        if unknown := set(self.config["stop"]) - {"when_solved", "loss"}:
            raise InputError(
                f"stop.{unknown.pop()}: there is no such key; use stop.when_solved or stop.loss."
            )
        is_double = str(self.config["trainer"].get("precision")).startswith("64")
        return Recipe(
            **{key: copy.deepcopy(self.config[key]) for key in RECIPE_KEYS}, double=is_double
        ).with_table_kept()

    @cached_property
    def flat_config(self) -> dict[str, Any]:
        flat = dict(leaves(self.config)) | self.choices
        return flat | {"source": provenance.source_digest(flat)}

    def settings(self) -> dict[str, torch.Tensor]:
        replicas = whole_number("replicas", self.config["replicas"], 1, MAX_NETWORKS)
        firsts = sorted(
            whole_number("seed", seed, 0, MAX_SEED + 1 - replicas)
            for seed in self.folded.get("seed", [self.config["seed"]])
        )
        axes = {}
        for key in (key for key in self.folded if key != "seed"):
            if key == "data.number":
                count = self.recipe.task.count  # type: ignore[attr-defined]
                axes[key] = torch.tensor(
                    [whole_number(key, value, 0, count - 1) for value in self.folded[key]]
                )
            else:
                axes[key] = torch.tensor(
                    [number(key, value) for value in self.folded[key]], dtype=torch.float64
                )
        if self.recipe.data.get("number", 0) is None and "data.number" not in axes:
            axes["data.number"] = torch.arange(self.recipe.task.count)  # type: ignore[attr-defined]
        check_size(len(firsts) * replicas * torch.Size(map(len, axes.values())).numel(), 1, "value")
        axes["seed"] = (torch.tensor(firsts)[:, None] + torch.arange(replicas)).flatten()
        grids = torch.meshgrid([torch.arange(len(values)) for values in axes.values()], indexing="ij")
        columns = {key: axes[key][grid.flatten()] for key, grid in zip(axes, grids, strict=True)}
        return {"seed": columns.pop("seed")} | columns

    def harness(
        self, folder: Path | None, on_progress: Callable[[float], None] = lambda _: None
    ) -> engine.Harness:
        config = self.config
        wanted = {name: spec for name, spec in (config["callbacks"] or {}).items() if spec is not None}
        is_logged = folder and config["logger"]
        return engine.Harness(
            options={"default_root_dir": folder} | config["trainer"],
            callbacks=lambda: [
                specs.build(f"callbacks.{name}", spec, Callback) for name, spec in wanted.items()
            ],
            logger=specs.build("logger", config["logger"], Logger, save_dir=str(folder))
            if is_logged
            else None,
            folder=folder and folder / "checkpoints",
            checkpoint_every=config["checkpoint_every"],
            config={
                "config": config,
                "choices": self.choices,
                "overrides": self.overrides,
                "folded": self.folded,
            },
            on_progress=on_progress,
        )

    def population(self) -> Population:
        return self.start or Population.untrained(self.recipe, self.settings())

    def check(self) -> dict[str, InputError]:
        """Refuses bad values before any work. Returns an error for each typed key that would do nothing."""
        config = self.config
        one_of("engine", config["engine"], engine.ENGINES)
        flag("figures", config["figures"])
        settings = self.start.settings if self.start else self.settings()
        whole_number("replica", config["replica"], 0, len(settings["seed"]) - 1)
        module, data = self.recipe.build_module({"seed": 0}), self.recipe.build_data()
        check_size(len(settings["seed"]), sum(p.numel() for p in module.parameters()), "parameters")
        parts = ["val"] * (data.listed and data.val_rows > 0) + ["train"] * data.is_split
        one_of(
            "optimized_metric",
            config["optimized_metric"],
            [*METRICS, *(f"median_{part}_{score}" for part in parts for score in ("loss", "accuracy"))],
        )
        try:
            module.configure_optimizers()
        except (ValueError, TypeError) as error:
            raise error if isinstance(error, InputError) else InputError(f"optimizer: {error}") from None
        if config["logger"]:
            specs.arguments_of(
                "logger", config["logger"], specs.target_of("logger", config["logger"], Logger)
            )
        with quiet_lightning():
            processes = self.harness(None).trainer([]).world_size
        if processes > 1 and self.is_in_sweep:
            fix = "each process would start the whole sweep again; use one device, and a launcher for more."
            raise refuse("trainer.devices", config["trainer"]["devices"], fix)

        idle: dict[str, str] = {}
        if isinstance(module.head, MLP) and len(module.head.layers) == 1:
            idle |= dict.fromkeys(
                ("model.width", "model.activation"), "there is no hidden layer; set model.depth too."
            )
        if config["model"].get("bias") is False:
            idle["model.bias_init"] = "model.bias is false, so there is no bias to initialise."
        if not config["trainer"].get("gradient_clip_val"):
            idle["trainer.gradient_clip_algorithm"] = "nothing is clipped; set trainer.gradient_clip_val too."
        if not (data.samples or data.noise or data.is_split):
            idle["data.seed"] = (
                "nothing is sampled or split; use seed= to change the network or the batch order."
            )
        if isinstance(config["weights"], list):
            idle |= dict.fromkeys(
                ("model.init", "model.bias_init", "model.init_scale"),
                "the weights are given; set weights=null.",
            )
        typed, flat = set(map(key_of, self.overrides)), self.flat_config
        for key in {"model.width", "model.depth"} - typed:
            if self.choices.get("experiment") and flat.get(key) is not None:
                idle["model"] = f"the experiment sets {key}={flat[key]}, which reshapes it; add {key}=null."
        return {
            key: refuse(key, flat[key], fix)
            for key, fix in idle.items()
            if key in typed and flat.get(key) not in (None, [])
        }
