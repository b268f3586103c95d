"""The trainer that users hold."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from lightning import Callback, LightningDataModule, LightningModule
from lightning.pytorch.loggers import Logger, TensorBoardLogger

from population_trainer.core import starting
from population_trainer.core.building.factory import NetworkFactory
from population_trainer.core.data.source import DataSource, Loaders
from population_trainer.core.data.variants import Variants
from population_trainer.core.errors import (
    InputError,
    check_lightning_import,
    flag,
    number,
    one_of,
    refuse,
    whole_number,
)
from population_trainer.core.fit import Fit
from population_trainer.core.grid import settings
from population_trainer.core.history import LAST_STEP
from population_trainer.core.population import Population
from population_trainer.core.scoring import JudgingRules
from population_trainer.engines import choice
from population_trainer.engines.context import current_context


class PopulationTrainer:
    """Trains a network for each of the seeds `seed` to `seed + replicas - 1`, in about the time of one.

    `stop` may have `when_solved` and `loss`, at which each network stops on its own. The logger follows the
    first network. All other arguments are those of `lightning.Trainer`.
    """

    def __init__(
        self,
        replicas: int = 1,
        seed: int | Sequence[int] = 0,
        engine: str = "auto",
        *,
        stop: Mapping[str, Any] | None = None,
        judge_every: int | None = None,
        checkpoint_every: int | None = None,
        logger: Logger | bool | None = None,
        callbacks: Sequence[Callback] | Mapping[str, Callback | None] | Callback | None = None,
        **options: Any,
    ) -> None:
        self.seeds, self.engine = settings.seeds_of(seed, replicas), one_of("engine", engine, choice.ENGINES)
        self.judging, self.checkpoint_every = (
            _judging_rules_of(dict(stop or {}), judge_every),
            checkpoint_every,
        )
        if logger is True:
            logger = TensorBoardLogger(options.get("default_root_dir") or ".")
        self.logger = logger or None
        listed: Any = callbacks.values() if isinstance(callbacks, Mapping) else callbacks  # as in a config
        self.callbacks = [c for c in (listed if isinstance(listed, Iterable) else [listed]) if c]
        for callback in self.callbacks:
            check_lightning_import("callbacks", callback)
        self.options = options

    def fit(
        self,
        make_module: Callable[..., LightningModule],
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: LightningDataModule | None = None,
        grid: Mapping[str, Sequence[Any]] | None = None,
        weights: starting.Source = None,
    ) -> Population:
        """The network with seed s starts as `seed_everything(s); make_module()` would.

        `grid` passes each combination of its values to `make_module` as keyword arguments, for every seed.
        `weights` has starting values by parameter name, with the networks along the first axis. It may also
        be a population, or the folder of a run, and then each network starts from the one with its seed.
        """
        if isinstance(make_module, torch.nn.Module) or not callable(make_module):
            raise InputError("fit needs a way to build each network; pass the module's class, or a function.")
        context, grid = current_context(), dict(grid or {})
        fit_number = next(context.fit_numbers)
        saved = context.saved_by(fit_number)
        data = _as_datamodule(train_dataloaders, val_dataloaders, datamodule)
        data_source = DataSource(data, self.options, context.grid)
        everyone, choices = settings.combined(
            self.seeds, context.grid | grid | data_source.grid, context.drawn
        )
        own = {key: column[context.span].clone() for key, column in everyone.items()}
        factory = NetworkFactory(make_module, data_source, list(grid), choices)
        # A resumed run does not need the one that it started from, which may be gone.
        given = starting.weights_for(weights, everyone, context.span) if saved is None else {}
        lineage = starting.lineage_for(weights, factory, own, saved)
        fit = Fit(
            data_source,
            self.options,
            self.judging,
            self.callbacks,
            self.logger,
            self.checkpoint_every,
            run_folder=context.folder,
            grid=context.grid,
            networks=len(everyone["seed"]),
            is_followed=bool(context.followed),
        )
        notes = {"fit": fit_number} | context.observer.on_fit(fit, factory, own)
        if saved is None:
            start = Population.untrained(factory, own, given)
        else:
            starting.check_resumable(saved, own)
            start = replace(saved, factory=factory)
        start.notes = notes | lineage | {"grid": {"keywords": factory.keywords, "choices": choices}}
        return choice.train(start, fit, self.engine, context)


def _judging_rules_of(stop: dict[str, Any], every: int | None) -> JudgingRules:
    if stop.keys() - {"when_solved", "loss"}:
        raise refuse("stop", stop, "its keys are stop.when_solved and stop.loss.")
    return JudgingRules(
        every=None if every is None else whole_number("judge_every", every, 1, LAST_STEP),
        stop_when_solved=flag("stop.when_solved", stop.get("when_solved", False)),
        stop_loss=None if stop.get("loss") is None else number("stop.loss", stop["loss"]),
    )


def _is_datamodule(data: Any) -> bool:
    return issubclass(type(data), LightningDataModule | Variants)


def _as_datamodule(train: Any, val: Any, datamodule: Any) -> Any:
    if _is_datamodule(train) and datamodule is None:  # as Lightning allows
        train, datamodule = None, train
    for data in (train, datamodule):
        check_lightning_import("datamodule", data)
    if datamodule is None:
        return Loaders(train, val)
    if not _is_datamodule(datamodule) or train is not None or val is not None:
        raise InputError("fit takes either loaders or a LightningDataModule, and not both.")
    return datamodule
