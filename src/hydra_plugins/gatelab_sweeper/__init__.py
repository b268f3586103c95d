"""Hydra imports this in every application, so the real sweeper is imported only when a sweep starts."""

from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class FoldingSweeper(Sweeper):
    def __init__(self, params: dict[str, Any] | None = None, samples: int | None = None) -> None:
        """The plan reads `samples` from the config."""
        self.params = params or {}

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.config = hydra_context, config

    def sweep(self, arguments: list[str]) -> Any:
        from gatelab.cli.app import friendly_errors, import_lightning

        import_lightning()
        from gatelab.api.analysed_project import ANALYSED_PROJECT
        from population_trainer.experiment.sweeps import sweep

        assert self.hydra_context is not None and self.config is not None
        arguments = [*(f"{key}={values}" for key, values in self.params.items()), *arguments]
        with friendly_errors():
            if not sweep(ANALYSED_PROJECT, self.hydra_context, self.config, arguments):
                raise SystemExit(1)
