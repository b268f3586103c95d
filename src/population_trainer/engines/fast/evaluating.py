"""Tests or validates a group of networks at once, on the engine that trained them."""

from typing import Any

import torch
from torch.utils.data import DataLoader, TensorDataset

from population_trainer import compiler
from population_trainer.capture import guards
from population_trainer.capture.evaluating import record_pass
from population_trainer.core import lightning_internals
from population_trainer.core.building.factory import has_setup
from population_trainer.core.data.source import DataSource
from population_trainer.core.errors import Unsupported, stepping_down_on_errors
from population_trainer.core.fit import Fit
from population_trainer.core.grid.settings import GroupSettings
from population_trainer.core.population import Population
from population_trainer.core.scoring import JudgingRules
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.tensors import Tensors, strip_prefix
from population_trainer.engines.fast import vmap
from population_trainer.engines.fast.reports import run_calls


class HeldOut(DataSource):
    """Serves a stage's loaders as a fit's validation loaders. Its one training row is never used."""

    def __init__(
        self, source: DataSource, evaluated: str, hook: str, given: Any, options: dict[str, Any]
    ) -> None:
        vars(self).update(vars(source), options=options, lender=None)
        self.evaluated, self.hook, self.given = evaluated, hook, given
        self._use(source.data)

    def loader(self, hook: str, module: Any = None) -> Any:
        if hook == "train_dataloader":
            return DataLoader(TensorDataset(torch.zeros(1)))
        return super().loader(self.hook) if self.given is None else self.given


def scores_of(population: Population, group_settings: GroupSettings, source: HeldOut) -> Tensors:
    """It raises `Unsupported` unless that is what Lightning would log for each."""
    if population.engine not in ("compiled", "vmap") or not population.differs_only_in_weights:
        raise Unsupported("these networks are more than their weights")
    with stepping_down_on_errors("preparing"):
        _check_set_up(population.trainable(0), source)
        options = {**source.options, "accelerator": "cpu", "num_sanity_val_steps": 0}
        nothing: Any = {"run_folder": None, "grid": {}, "is_followed": False}
        fit = Fit(source, options, JudgingRules(), [], None, None, networks=len(population), **nothing)
        guards.check_fit(fit)
    is_compiled = population.engine == "compiled"
    if not is_compiled and len(group_settings) > 1:
        raise group_settings.by_one_key()  # vmap would round a swept number unlike a constant
    decomposer = compiler.decomposer if is_compiled else vmap.decomposer
    programs, arrays, calls = record_pass(
        population, fit, group_settings, source.evaluated == "test", decomposer
    )
    backend = (compiler.Compiled if is_compiled else vmap.Vmap)(programs, arrays, interval=1)
    run_calls(backend, calls, int(population.progress["steps"][0]), len(population))
    return strip_prefix("watched", backend.read(("watched/",)))


def _check_set_up(module: Any, source: HeldOut) -> None:
    """The recording takes the module as it is set up for a fit."""
    if has_setup(module):
        with source.lent() as data:
            lightning_internals.attach(source.idle_trainer, module, data)
            before = Snapshot(module)
            module.setup(source.evaluated)
            module.configure_model()
        for path in before.differences(before.again()):
            raise Unsupported(f"setup changes {path}")
