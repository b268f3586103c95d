"""The template as a `Project`, which builds and checks. `AnalysedProject` adds the diagnosis and figures."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning import Callback, LightningDataModule
from lightning.pytorch.loggers import Logger
from omegaconf import DictConfig, OmegaConf
from torch import nn

from gatelab import training
from gatelab.project import CONF, PACKAGE, checks, introduction, kept_table
from gatelab.project.testing import with_test_scores
from gatelab.tasks.task import Task
from population_trainer import Population
from population_trainer.core.errors import InputError, refuse
from population_trainer.experiment.configs import keys, targets
from population_trainer.experiment.runs import ranking
from population_trainer.experiment.runs.folders import Collection
from population_trainer.experiment.runs.job import Config, Job, Setup

PARTS = "model", "data", "objective", "optimizer", "schedule", "gradients", "module", "weights"
#: Building one of these only sets up an object.
HARMLESS_KINDS = (
    *(nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler),
    *(LightningDataModule, Callback, Logger, Task),
)
SUCCESSORS: dict[tuple[str, str], Any] = {
    ("objective", "bce"): "auto",
    ("objective._target_", "gatelab.objectives.SigmoidBCE"): "gatelab.objectives.for_classes",
    ("data.weight_penalty", "None"): 0,
}
MACHINERY = "gatelab.analysis", "gatelab.api", "gatelab.cli", "gatelab.tasks.formats", "gatelab.project"


class GatelabProject:
    conf, source = CONF, PACKAGE
    listable: tuple[str, ...] = ("data.number",)
    successors = SUCCESSORS

    def train(self, cfg: DictConfig) -> Population:
        return training.train(cfg)

    def builders(self, cfg: DictConfig) -> tuple[Callable[..., Any], Any]:
        data: Any = training.build_data(cfg)
        return partial(training.build_module, cfg, data), data

    def resolved(self, cfg: DictConfig) -> Config:
        code = inspect.getsource(training)
        config = keys.resolved(cfg, PARTS, code)
        for key in PARTS:
            if keys.is_named_in(code, key) and key not in config:
                raise InputError(f"~{key}: this key cannot be removed; choose an option for it, or null.")
        for key in ("model", "data", "objective", "optimizer", "module"):
            if not isinstance(config.get(key, {}), dict):
                raise refuse(key, config[key], f"this is a section; set its keys, as in {key}.KEY=VALUE.")
        if "data" in config and not targets.builds(config["data"], Task, "data"):
            raw: Any = OmegaConf.to_container(cfg.data)
            config["data"] = {k: v for k, v in config["data"].items() if "${for_tasks:" not in str(raw[k])}
        checks.check_kinds(config)
        return config

    def check(self, setup: Setup) -> dict[str, str]:
        introduction.introduce(setup)  # first, since a misread file may be why the run is refused
        return checks.check(setup)

    bytes_kept_in_sweep = staticmethod(checks.bytes_kept_in_sweep)
    kept_of, restore = staticmethod(kept_table.kept_of), staticmethod(kept_table.restore)

    def is_harmless(self, target: Any) -> bool:
        home = str(getattr(target, "__module__", ""))
        is_of_template = home.startswith("gatelab.") and not home.startswith(MACHINERY)
        is_arithmetic = home in ("torch.nn.functional", "torch._C._nn", "torch.nn.init")
        is_arithmetic |= (
            inspect.isbuiltin(target) and hasattr(torch.Tensor, target.__name__) and home == "torch"
        )
        return (
            is_of_template
            or is_arithmetic
            or (isinstance(target, type) and issubclass(target, HARMLESS_KINDS))
        )

    def results_of(self, population: Population) -> pd.DataFrame:
        return with_test_scores(population, population.results())

    def hparams_of(self, config: Config) -> Config:
        if config.get("model._target_") == "gatelab.heads.MLP" and "model.hidden" in config:
            from gatelab.heads.mlp import hidden_widths

            shape = (config.get(f"model.{key}") for key in ("depth", "width"))
            config = config | {
                "model.hidden": hidden_widths(config["model.hidden"], *shape)
            }  # not the preset's
        # A module of the user's own builds none of the other parts, and its class is the model.
        is_stock = "model._target_" in config and _extends_template(config["module._target_"])
        shown = {*PARTS, "experiment"} - {"weights"} if is_stock else {"data", "module", "experiment"}
        hparams = {key: value for key, value in config.items() if key.split(".")[0] in shown}
        for group, section in (("data", "data"), ("model", "model" if is_stock else "module")):
            target = str(config.get(f"{section}._target_"))
            if not (hparams.get(group) and target.startswith("gatelab.")):  # the option's name would mislead
                hparams[group] = target.rpartition(".")[2]
        return hparams | {"trainer.max_steps": config.get("trainer.max_steps")}

    def drawings_of_run(
        self, job: Job, population: Population, results: pd.DataFrame, events: Path | None
    ) -> list[Callable[[], None]]:
        return []

    def show_sweep(self, collection: Collection, summary: pd.DataFrame) -> None:
        ranking.show(collection, summary)

    def draw_sweep(self, collection: Collection, summary: pd.DataFrame, events: Path | None) -> None:
        """Without the analysis, there is nothing to draw."""


def _extends_template(target: str) -> bool:
    """By name, since a fork may have replaced the class."""
    bases = getattr(targets.imported("module._target_", target), "__mro__", ())
    return any(base.__name__ == "GateModule" for base in bases)


PROJECT = GatelabProject()
