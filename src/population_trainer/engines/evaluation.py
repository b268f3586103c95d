"""Tests or validates every network of a trained population, as Lightning's `test` and `validate` do."""

from collections.abc import Iterator
from typing import Any, Literal

import torch
from lightning import LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.seed import isolate_rng

from population_trainer.core import draws, lightning_internals
from population_trainer.core.building.factory import has_setup
from population_trainer.core.data import probing
from population_trainer.core.data.loaders import each_of
from population_trainer.core.data.source import DataSource, Loaders, data_among
from population_trainer.core.errors import InputError
from population_trainer.core.loop.trainers import SILENT, new_trainer, quiet_lightning
from population_trainer.core.metrics import metrics_of
from population_trainer.core.population import Population, blank
from population_trainer.core.seeding import seed_all
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.system import terminal
from population_trainer.core.tensors import Tensors, picked
from population_trainer.engines.eager.randomness import SeededDraws

Stage = Literal["test", "validate"]
STEPS = {"test": "test_step", "validate": "validation_step"}
LOADERS = {"test": "test_dataloader", "validate": "val_dataloader"}
LABELS = {"test": "Testing", "validate": "Validating"}
FEWEST_WITH_A_BAR = 50  # networks
#: The options of a fit that its evaluations share. None of them can name code to run.
SHARED_OPTIONS = (
    *("precision", "inference_mode", "max_steps", "max_epochs"),
    *("limit_test_batches", "limit_val_batches"),
)


def can_be_tested(population: Population) -> bool:
    module, data = population.module(0), population.factory.data_source.data
    has_loader = any(is_overridden(LOADERS["test"], owner) for owner in (module, data))
    return has_loader and is_overridden(STEPS["test"], module)


def evaluated(population: Population, stage: Stage, dataloaders: Any, datamodule: Any) -> Tensors:
    """What each network logs. Without loaders or a data module, it gets those of its fit."""
    if not is_overridden(STEPS[stage], module := population.module(0)):
        raise InputError(f"{stage}: {type(module).__name__} has no {STEPS[stage]}; define one.")
    if len(population) > 1 and any(isinstance(loader, Iterator) for loader in each_of(dataloaders)):
        raise InputError(f"{stage}: the first network would use up this iterator; give a DataLoader.")
    own, given = population.factory.data_source, data_among(dataloaders, None, datamodule)
    with quiet_lightning(), isolate_rng():
        # This sets up each network's data for its fit, which must not come after its setup for the stage.
        epochs = list(map(population.epoch_of, range(len(population))))
        if isinstance(given, Loaders):
            dataloaders, source = given.train, own if given.train is not None else own.for_stage(stage)
        else:
            first = population.settings_of(0)
            dataloaders, source = None, DataSource(given, own.options, first, own.choices, stage)
        return _one_by_one(_Evaluator(population, stage, source, dataloaders, epochs))


def _one_by_one(evaluator: "_Evaluator") -> Tensors:
    scores: Tensors = {}
    population, stage, source = evaluator.population, evaluator.stage, evaluator.source
    is_shown = len(population) >= FEWEST_WITH_A_BAR and source.options.get("enable_progress_bar", True)
    with terminal.progress_bar(LABELS[stage], is_shown) as show_progress:
        for replica in range(len(population)):
            for name, value in evaluator.scores_of(replica).items():
                if name not in scores:
                    scores[name] = blank("scores", value, len(population))
                scores[name][replica] = value
            show_progress((replica + 1) / len(population))
    return scores


class _Evaluator(SeededDraws):
    """Gives one network after another to the same Trainer. A test draws as a validation does."""

    def __init__(
        self, population: Population, stage: Stage, source: DataSource, dataloaders: Any, epochs: list[int]
    ) -> None:
        super().__init__(seed=0)
        self.epochs = epochs
        self.population, self.stage, self.source, self.dataloaders = population, stage, source, dataloaders
        is_on_gpu = source.options.get("accelerator") != "cpu" and torch.cuda.is_available()
        options = {name: value for name in SHARED_OPTIONS if (value := source.options.get(name)) is not None}
        options |= {"accelerator": "cuda" if is_on_gpu else "cpu", "devices": 1, "callbacks": [self]}
        self.trainer = new_trainer(SILENT | options | {"logger": DummyLogger()})

    def scores_of(self, replica: int) -> Tensors:
        population, source, trainer = self.population, self.source, self.trainer
        source.serve(settings := picked(population.settings, replica))
        self.replica, self.key = replica, draws.key_of(settings["seed"])
        module, steps = population.trainable(replica), int(population.progress["steps"][replica])
        for metric in metrics_of(module).values():  # after a fit in several processes, each has all the rows
            metric.distributed_available_fn = lambda: False
        lightning_internals.seek(trainer, steps, steps, self.epochs[replica])
        before = Snapshot(module)
        try:
            # Each network must find the data, globals and class attributes as the first did.
            with (
                probing.undone(source.data),
                probing.undone(self.dataloaders),
                source.lent() as lent,
                self.drawing,
            ):
                seed_all(int(settings["seed"]))
                getattr(trainer, self.stage)(module, **self._data_for(module, lent), verbose=False)
        except MisconfigurationException as error:
            raise InputError(f"{self.stage}: {error}") from error
        finally:
            before.restore()
        return {name: value.cpu() for name, value in trainer.callback_metrics.items()}

    def _data_for(self, module: LightningModule, lent: dict[str, Any]) -> dict[str, Any]:
        """From the arguments of `Trainer.fit` to those of this stage."""
        own, hook = lent.get("val_dataloaders") if self.stage == "validate" else None, LOADERS[self.stage]
        if (loaders := own if self.dataloaders is None else self.dataloaders) is not None:
            return {"dataloaders": loaders}
        if not any(is_overridden(hook, owner) for owner in (module, lent.get("datamodule"))):
            raise InputError(f"{self.stage}: there is no {hook}; give it dataloaders or a datamodule.")
        return {"datamodule": lent.get("datamodule")}

    def on_validation_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        is_rebuilt = "whole_module" not in self.population.extras.get(self.replica, {})
        if is_rebuilt and has_setup(trainer.lightning_module):  # which may have made its layers anew
            self.population.load_into(trainer.lightning_module, self.replica)
        super().on_validation_start(trainer)

    on_test_start = on_validation_start
