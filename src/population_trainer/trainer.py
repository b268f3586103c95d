"""The trainer that users hold."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from lightning import Callback, LightningDataModule, LightningModule
from lightning.pytorch.loggers import Logger, TensorBoardLogger

from population_trainer import settings, starting, surroundings
from population_trainer.backends import choice
from population_trainer.blueprint import Blueprint
from population_trainer.data.feed import Feed, Loaders
from population_trainer.data.variants import Variants
from population_trainer.errors import (
    InputError,
    check_lightning_import,
    flag,
    number,
    one_of,
    refuse,
    whole_number,
)
from population_trainer.fit import Fit, dtype_of
from population_trainer.history import LAST_STEP
from population_trainer.population import Population
from population_trainer.scoring import Verdicts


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
        self.verdicts, self.checkpoint_every = _verdicts_of(dict(stop or {}), judge_every), checkpoint_every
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
        around, grid = surroundings.current(), dict(grid or {})
        data = _as_datamodule(train_dataloaders, val_dataloaders, datamodule)
        feed = Feed(data, dtype_of(self.options), around.grid)
        everyone, choices = settings.combined(self.seeds, around.grid | grid | feed.grid, around.drawn)
        columns = around.own_part(everyone)
        # A resumed run does not need the one that it started from, which may be gone.
        given = {} if around.resumes_next_fit else starting.weights_for(weights, everyone, around.span)
        blueprint = Blueprint(make_module, feed, list(grid), choices, self.options)
        lineage = starting.lineage_for(weights, blueprint, columns, around)
        fit = Fit(
            feed, self.options, self.verdicts, self.callbacks, self.logger, self.checkpoint_every, around
        )
        if (saved := around.begin_fit(fit, blueprint, columns)) is not None:
            start = replace(saved, blueprint=blueprint)
        else:
            start = Population.untrained(blueprint, columns, given)
        start.notes = around.notes | lineage | {"grid": {"keywords": blueprint.keywords, "choices": choices}}
        return choice.train(start, fit, self.engine)


def _verdicts_of(stop: dict[str, Any], every: int | None) -> Verdicts:
    if stop.keys() - {"when_solved", "loss"}:
        raise refuse("stop", stop, "its keys are stop.when_solved and stop.loss.")
    return Verdicts(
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
