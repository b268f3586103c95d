"""What must hold before a fast engine may stand in for eager. Each check raises `Unsupported`."""

from collections.abc import Collection
from typing import Any

from lightning import Callback, LightningDataModule, LightningModule
from lightning.pytorch import callbacks as stock
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch.optim.lr_scheduler import ReduceLROnPlateau

from population_trainer.capture.schedule import STRUCTURE
from population_trainer.core import lightning_internals
from population_trainer.core.data.source import LOADER_HOOKS, DataSource, Loaders
from population_trainer.core.errors import Unsupported
from population_trainer.core.fit import TRAINER_DEFAULTS, Fit, is_acting
from population_trainer.core.loop.loop_internals import BATCH_HOOKS
from population_trainer.core.population import Population

HONOURED_OPTIONS = {
    *("devices", "max_steps", "max_epochs", "gradient_clip_val", "gradient_clip_algorithm"),
    *("log_every_n_steps", "val_check_interval", "check_val_every_n_epoch", "limit_val_batches"),
    *("enable_checkpointing", "enable_progress_bar", "enable_model_summary", "default_root_dir"),
    *("num_sanity_val_steps", "inference_mode", "deterministic", "benchmark", "accumulate_grad_batches"),
    *("limit_train_batches", "overfit_batches", "limit_test_batches", "limit_predict_batches"),
}
HONOURED_VALUES: dict[str, list[Any]] = {
    "accelerator": ["cpu", "cuda"],
    "precision": [None, 32, "32", "32-true", 64, "64", "64-true"],
    "min_epochs": [None, 0, 1],
}
EAGER_ONLY = {"optimizers", "stopped_by_callback", "needs_eager"}  # of a population's extras
#: The code of Lightning's other callbacks reads the clock, writes files or steers the loop.
RECORDED_CALLBACKS = {
    *(Callback, stock.LambdaCallback, stock.GradientAccumulationScheduler, stock.BaseFinetuning),
    *(stock.WeightAveraging, stock.EMAWeightAveraging, stock.StochasticWeightAveraging),
}
#: Those that may come between a module's last validation and the end of its fit.
LATE_HOOKS = "on_train_batch_end", "on_train_epoch_end", "on_train_end", "on_fit_end", "teardown"


def check_fit(fit: Fit) -> None:
    if not fit.gpus and fit.options["devices"] != 1:
        raise Unsupported(f"trainer.devices={fit.options['devices']} needs Lightning's own processes")
    has_stopper = any(isinstance(watcher, EarlyStopping) for watcher in fit.watchers)
    honoured = HONOURED_OPTIONS | (
        set() if has_stopper else {"min_steps", "min_epochs"}
    )  # which hold one back
    for name, value in fit.options.items():
        if name not in honoured and value not in HONOURED_VALUES.get(name, [TRAINER_DEFAULTS[name]]):
            raise Unsupported(f"trainer.{name}={value} needs Lightning's own loop")
    if not isinstance(fit.options.get("val_check_interval"), int | float | None):
        raise Unsupported("trainer.val_check_interval goes by the clock")
    check_callbacks(None, fit.acting_callbacks)


def check_callbacks(module: LightningModule | None, callbacks: list[Callback]) -> None:
    for callback in callbacks:
        own = {kind for kind in type(callback).__mro__ if kind.__module__.startswith("lightning.")}
        if own - RECORDED_CALLBACKS or not is_acting(callback):  # as one from `configure_callbacks` may be
            raise Unsupported(f"the callback {type(callback).__name__} has to see each network and update")
        if has_hook(module, [], "setup", "configure_model") and has_hook(None, [callback], "setup"):
            raise Unsupported(
                f"the module and the callback {type(callback).__name__} both have the hook setup"
            )


def has_hook(module: LightningModule | None, callbacks: list[Callback], *names: str) -> bool:
    in_module = module is not None and any(_overrides(module, LightningModule, name) for name in names)
    return in_module or any(_overrides(callback, Callback, name) for callback in callbacks for name in names)


def has_batch_hooks(data: LightningDataModule) -> bool:
    return any(_overrides(data, LightningDataModule, name) for name in BATCH_HOOKS)


def _overrides(instance: Any, base: type, name: str) -> bool:
    method = getattr(instance, name, None)
    return hasattr(base, name) and getattr(method, "__func__", method) is not getattr(base, name)


def check_paths(found: Any, watched: Collection[str], has_own_state: bool) -> None:
    """What the recorded paths must be like, for the ways in which the run is watched, stopped and resumed."""
    fit, steps = found.fit, found.steps
    check_watchers(fit, found.plateau, watched)
    if found.findings.validates_in_turn and not fit.validates_between_updates:
        raise Unsupported("validation has lasting effects, and comes while gradients accumulate")
    if found.can_stop and (found.clock.arrays or (has_own_state and _changes_structure(found))):
        raise Unsupported(
            "the networks stop on their own, in a fit that changes more than numbers and tensors"
        )
    if any(config.reduce_on_plateau for config in steps.trainer.lr_scheduler_configs) and not found.plateau:
        raise Unsupported("ReduceLROnPlateau is not left to Lightning")
    is_saved_midway = fit.checkpoint_every or any(isinstance(w, ModelCheckpoint) for w in fit.watchers)
    if steps.has_hook("on_save_checkpoint") and (is_saved_midway or (fit.folder and not steps.callbacks)):
        raise Unsupported("a hook changes what a checkpoint holds")
    is_new = not found.population.progress["steps"].any()
    if has_own_state and not is_new and "turns" not in found.population.extras.get(0, {}):
        raise Unsupported("the checkpoint holds state that only eager keeps")


def _changes_structure(found: Any) -> bool:
    """After the first turn, in which the optimisers make their state."""
    return len({path.leaves[STRUCTURE] for path in found.turns}) > 1


def check_watchers(fit: Fit, plateau: LRSchedulerConfig | None, logged: Collection[str]) -> None:
    """They must act at validations, on what those log."""
    monitors = [watcher.monitor for watcher in fit.watchers] + ([plateau.monitor] if plateau else [])
    for monitor in (monitor for monitor in monitors if monitor is not None and monitor not in logged):
        raise Unsupported(f"{monitor} is monitored, but validation does not log it")
    if monitors and not fit.validates_between_updates:
        raise Unsupported("validation is monitored, and comes while gradients accumulate")
    for watcher in fit.watchers:
        name, is_by_epoch = type(watcher).__name__, fit.validation_interval == fit.cadence.updates
        is_held_back = isinstance(watcher, EarlyStopping) and fit.options.get("min_epochs")
        can_wait = isinstance(watcher, EarlyStopping) and fit.cadence.updates % fit.validation_interval == 0
        if ((acts_at_epoch_end(watcher, fit) and not can_wait) or is_held_back) and not is_by_epoch:
            raise Unsupported(f"{name} waits for the end of an epoch, and validation does not")
        ends_within_epoch = fit.judging.can_stop or (fit.has_limit and fit.max_steps % fit.cadence.updates)
        if isinstance(watcher, ModelCheckpoint) and acts_at_epoch_end(watcher, fit) and ends_within_epoch:
            raise Unsupported(f"{name} saves at the end of an epoch, and the run may end within one")
    if plateau and (type(plateau.scheduler) is not ReduceLROnPlateau or not fit.plateau_period(plateau)):
        raise Unsupported(f"{type(plateau.scheduler).__name__} is a subclass, or steps between validations")


def acts_at_epoch_end(watcher: Any, fit: Fit) -> bool:
    """Lightning compares the interval with 1.0, so an interval of one batch counts too."""
    is_usual = (
        fit.options.get("val_check_interval") in (None, 1)
        and fit.options.get("check_val_every_n_epoch", 1) == 1
    )
    return is_usual if (asked := lightning_internals.asks_for_epoch_end(watcher)) is None else asked


def check_loaders(module: LightningModule, source: DataSource) -> None:
    if isinstance(source.data, Loaders) and source.lender is None:
        for hook, given in zip(LOADER_HOOKS, (source.data.train, source.data.val), strict=True):
            if given is None and has_hook(module, [], hook):
                raise Unsupported(
                    "the module makes its loaders, which may differ within a grid; give them to fit"
                )


def check_saved_state(population: Population) -> None:
    for extras in (extras for extras in population.extras.values() if "turns" not in extras):
        for path in extras.get("attributes", ()):
            raise Unsupported(f"training has changed {path}, which is not a parameter or a buffer")
    if any(extras.keys() & EAGER_ONLY for extras in population.extras.values()):
        raise Unsupported("the checkpoint holds state that only eager keeps")


def validates_alone(module: LightningModule, fit: Fit) -> bool:
    """Whether its last validation depended on nothing but the network as the fit then left it."""
    has_hooks = has_hook(module, [], *LATE_HOOKS, *BATCH_HOOKS, "val_dataloader") or has_batch_hooks(
        fit.data_source.data
    )
    return not (has_hooks or fit.acting_callbacks or fit.options.get("overfit_batches"))
