"""The trainer that users hold."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback, LightningDataModule, LightningModule
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import Logger, TensorBoardLogger

from population_trainer.core import checkpoint, starting
from population_trainer.core.building.factory import NetworkFactory, keywords_for
from population_trainer.core.data.source import DataSource, Loaders, data_among
from population_trainer.core.errors import (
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
from population_trainer.core.tensors import Tensors, picked
from population_trainer.engines import choice
from population_trainer.engines.context import RunContext, current_context, is_in_run
from population_trainer.engines.evaluation import SHARED_OPTIONS
from population_trainer.engines.trained import TrainedPopulation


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
        self.checkpoint_path: Path | None = None  # that the latest fit keeps up to date

    def fit(
        self,
        make_module: Callable[..., LightningModule],
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: LightningDataModule | Callable[..., LightningDataModule] | None = None,
        grid: Mapping[str, Sequence[Any]] | None = None,
        weights: starting.Source = None,
        ckpt_path: str | Path | None = None,
    ) -> TrainedPopulation:
        """The network with seed s starts as `seed_everything(s); make_module()` would.

        `grid` passes each combination of its values to `make_module` as keyword arguments, for every seed.
        A class or a function as `datamodule` gets those of the keys, and `seed`, that it names.
        `weights` has starting values by parameter name, with the networks along the first axis. It may also
        be a population, or the folder of a run, and then each network starts from the one with its seed.
        """
        context, grid = current_context(), dict(grid or {})
        fit_number = next(context.fit_numbers)
        everyone, choices = settings.combined(self.seeds, context.grid | grid, context.drawn)
        data = data_among(train_dataloaders, val_dataloaders, datamodule)
        data_source = DataSource(data, self.options, settings.settings_of(everyone, choices, 0), choices)
        if data_source.grid:
            everyone, _ = settings.combined(self.seeds, context.grid | grid | data_source.grid, context.drawn)
        own = {key: column[context.span].clone() for key, column in everyone.items()}
        keywords = keywords_for(make_module, grid, data_source.varied)
        factory = NetworkFactory(make_module, data_source, keywords, choices)
        if (
            not factory.group_settings_of(own).keys
            and isinstance(data, Loaders)
            and None in (data.train, data.val)
        ):
            data_source.borrow_loaders(factory.build({"seed": int(own["seed"][0])}))
        if (saved := context.saved_by(fit_number)) is not None:
            starting.check_resumable(saved, own)
        elif ckpt_path is not None:
            saved = starting.saved_at(ckpt_path, factory, own)
        # A resumed run does not need the one that it started from, which may be gone.
        given = starting.weights_for(weights, everyone, choices, context.span) if saved is None else {}
        lineage = starting.lineage_for(weights, factory, own, saved)
        fits = self._fits(data_source, saved.settings if saved else own, len(everyone["seed"]), context)
        fit = max(fits, key=lambda each: each.max_steps)
        if saved and ckpt_path is not None:
            starting.check_not_past_the_end(saved, fit)
        self.checkpoint_path = fit.folder and fit.folder / checkpoint.LAST
        notes = {"fit": fit_number} | context.observer.on_fit(fit, factory, own)
        start = replace(saved, factory=factory) if saved else Population.untrained(factory, own, given)
        start.notes = notes | lineage | self._notes_for_loading(factory)
        return TrainedPopulation.of(choice.train(start, fit, self.engine, context, fits))

    def _fits(self, data_source: DataSource, own: Tensors, networks: int, context: RunContext) -> list[Fit]:
        """One for all, or each network's. A fit counts in epochs, so it serves data of one length."""
        options, folder = self.options, context.folder
        if not is_in_run() and self._is_asked_to_save:
            folder = checkpoint.new_version_in(options.get("default_root_dir"))
            options = {"default_root_dir": None} | options
        by_length: dict[tuple[int, int], Fit] = {}
        fits = np.empty(len(own["seed"]), object)
        for members in reversed(data_source.groups_in(own)):  # so that the first is left chosen
            data_source.choose(picked(own, int(members[0])))
            if (lengths := (data_source.batches_per_epoch, data_source.judged_batches)) not in by_length:
                by_length[lengths] = Fit(
                    data_source,
                    options,
                    self.judging,
                    self.callbacks,
                    self.logger,
                    self.checkpoint_every,
                    run_folder=folder,
                    grid=context.grid,
                    networks=networks,
                    is_followed=bool(context.followed),
                )
            fits[members.numpy()] = by_length[lengths]
        return fits.tolist() if len(by_length) > 1 else [fits[0]]

    @property
    def _is_asked_to_save(self) -> bool:
        """As in Lightning, a `ModelCheckpoint` takes the place of the usual checkpoint."""
        has_own = any(isinstance(callback, Checkpoint) for callback in self.callbacks)
        is_enabled = self.options.get("enable_checkpointing")
        return is_enabled is not False if self.checkpoint_every else is_enabled is True and not has_own

    def _notes_for_loading(self, factory: NetworkFactory) -> dict[str, Any]:
        objects = [key for key, values in factory.choices.items() if not checkpoint.is_plain(values)]
        return {
            "grid": {"keywords": factory.keywords, "choices": factory.choices, "objects": objects},
            "trainer": {
                name: self.options[name] for name in ("accelerator", *SHARED_OPTIONS) if name in self.options
            },
        }


def _judging_rules_of(stop: dict[str, Any], every: int | None) -> JudgingRules:
    if stop.keys() - {"when_solved", "loss"}:
        raise refuse("stop", stop, "its keys are stop.when_solved and stop.loss.")
    return JudgingRules(
        every=None if every is None else whole_number("judge_every", every, 1, LAST_STEP),
        stop_when_solved=flag("stop.when_solved", stop.get("when_solved", False)),
        stop_loss=None if stop.get("loss") is None else number("stop.loss", stop["loss"]),
    )
