"""Tests or validates every network of a trained population, as Lightning's `test` and `validate` do."""

import logging
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal

import torch
from lightning import LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from population_trainer.core import draws, lightning_internals
from population_trainer.core.building.factory import has_setup
from population_trainer.core.data import probing
from population_trainer.core.data.loaders import each_of
from population_trainer.core.data.source import DataSource, Loaders, data_among
from population_trainer.core.errors import InputError, Unsupported
from population_trainer.core.grid.settings import GroupSettings, groups_of
from population_trainer.core.loop.seeded_draws import SeededDraws
from population_trainer.core.loop.trainers import SILENT, new_trainer, quiet_lightning
from population_trainer.core.metrics import metrics_of
from population_trainer.core.population import Population, blank
from population_trainer.core.seeding import seed_all
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.system import terminal
from population_trainer.core.tensors import Tensors, picked
from population_trainer.engines.fast import evaluating

Stage = Literal["test", "validate"]
STEPS = {"test": "test_step", "validate": "validation_step"}
LOADERS = {"test": "test_dataloader", "validate": "val_dataloader"}
LABELS = {"test": "Testing", "validate": "Validating"}
FEWEST_WITH_A_BAR = 50  # networks
ROUNDING: dict[str, Any] = {"rtol": 1e-3, "atol": 1e-5, "equal_nan": True, "check_dtype": False}
#: The options of a fit that its evaluations share. None of them can name code to run.
SHARED_OPTIONS = (
    *("precision", "inference_mode", "max_steps", "max_epochs"),
    *("limit_test_batches", "limit_val_batches"),
)

log = logging.getLogger(__name__)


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
    scores: Tensors = {}
    with quiet_lightning(), isolate_rng():
        # This sets up each network's data for its fit, which must not come after its setup for the stage.
        epochs = list(map(population.epoch_of, range(len(population))))
        if isinstance(given, Loaders):
            dataloaders, source = given.train, own if given.train is not None else own.for_stage(stage)
        else:
            first = population.settings_of(0)
            dataloaders, source = None, DataSource(given, own.options, first, own.choices, stage)
        evaluator = _Evaluator(population, stage, source, dataloaders, epochs)
        is_shown = len(population) >= FEWEST_WITH_A_BAR and source.options.get("enable_progress_bar", True)
        with terminal.progress_bar(LABELS[stage], is_shown) as show_progress:
            done = 0
            for members, found in evaluator.pieces():
                for name, values in found.items():
                    if name not in scores:
                        scores[name] = blank("scores", values[0], len(population))
                    scores[name][members] = values.to(scores[name].dtype)
                show_progress((done := done + len(members)) / len(population))
    return scores


class _Evaluator(SeededDraws):
    """Gives networks to a real Trainer one after another, unless a fast engine can stand in for that."""

    def __init__(
        self, population: Population, stage: Stage, source: DataSource, dataloaders: Any, epochs: list[int]
    ) -> None:
        super().__init__(seed=0)
        self.epochs = epochs
        self.population, self.stage, self.source, self.dataloaders = population, stage, source, dataloaders
        self.is_on_gpu = source.options.get("accelerator") != "cpu" and torch.cuda.is_available()
        self.options = {
            name: value for name in SHARED_OPTIONS if (value := source.options.get(name)) is not None
        }
        device = {"accelerator": "cuda" if self.is_on_gpu else "cpu", "devices": 1}
        self.trainer = new_trainer(
            SILENT | self.options | device | {"logger": DummyLogger(), "callbacks": [self]}
        )

    def pieces(self) -> Iterator[tuple[Tensor, Tensors]]:
        """Some networks and their scores, until all have had their turn."""
        population = self.population
        of_one = cache(self._of_one)
        of_one(0)  # so that a fault of the user's shows as Lightning raises it

        def at_once(members: Tensor, group_settings: GroupSettings) -> Tensors | None:
            try:
                found = self._of_group(members, group_settings)
                torch.testing.assert_close(picked(found, [0]), of_one(int(members[0])), **ROUNDING)
            except (Unsupported, AssertionError) as reason:
                log.debug("Lightning takes these networks one by one: %s", reason)
                return None
            return found

        for members, found in population.factory.in_groups(
            population.settings, groups_of(population.shapes), at_once
        ):
            if found is not None:
                yield members, found
            else:
                yield from ((one, of_one(int(one))) for one in members.split(1))

    def _of_group(self, members: Tensor, group_settings: GroupSettings) -> Tensors:
        if self.is_on_gpu and self.population.engine != "compiled":
            raise Unsupported("large networks are better off on their GPU")
        options = dict(self.options)
        if self.stage == "test":
            options["limit_val_batches"] = options.pop("limit_test_batches", None)
        source = evaluating.HeldOut(self.source, self.stage, LOADERS[self.stage], self.dataloaders, options)
        return evaluating.scores_of(self.population.part(members), group_settings, source)

    def _of_one(self, replica: int) -> Tensors:
        """As a stack of one."""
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
        return {name: value.cpu()[None] for name, value in trainer.callback_metrics.items()}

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
