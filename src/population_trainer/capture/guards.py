"""What must hold before a fast engine may stand in for eager. Each check raises `Unsupported`."""

from collections.abc import Callable, Collection, Set
from typing import Any

import torch
from lightning import LightningDataModule, LightningModule
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch.optim.lr_scheduler import ReduceLROnPlateau

from population_trainer.core import lightning_internals
from population_trainer.core.errors import Unsupported
from population_trainer.core.fit import TRAINER_DEFAULTS, Fit
from population_trainer.core.population import Population
from population_trainer.core.tensors import weights_of

HONOURED_OPTIONS = {
    *("devices", "max_steps", "max_epochs", "gradient_clip_val", "gradient_clip_algorithm"),
    *("log_every_n_steps", "val_check_interval", "check_val_every_n_epoch", "limit_val_batches"),
    *("enable_checkpointing", "enable_progress_bar", "enable_model_summary", "default_root_dir"),
    *("num_sanity_val_steps", "inference_mode", "deterministic", "benchmark", "accumulate_grad_batches"),
}
HONOURED_VALUES: dict[str, list[Any]] = {
    "accelerator": ["cpu", "cuda"],
    "precision": [None, 32, "32", "32-true", 64, "64", "64-true"],
    "min_epochs": [None, 0, 1],
}
EAGER_ONLY = {"optimizers", "stopped_by_callback", "needs_eager"}  # of a population's extras
SOME_LOSS = torch.ones(())
CALLED_ONCE = (
    "prepare_data",
    "setup",
    "on_fit_start",
    "on_train_start",
    "on_train_end",
    "on_fit_end",
    "teardown",
)
#: Hooks that may log and use metrics, each with its arguments for a batch and that batch's index.
WATCHING_HOOKS: dict[str, Callable[[Any, Any], tuple]] = {
    **dict.fromkeys((*CALLED_ONCE, "on_train_epoch_start", "on_train_epoch_end"), lambda *_: ()),
    **dict.fromkeys(("setup", "teardown"), lambda *_: ("fit",)),
    "on_train_batch_start": lambda batch, index: (batch, index),
    "on_train_batch_end": lambda batch, index: ({"loss": SOME_LOSS}, batch, index),
}
#: Hooks that are traced, or that have no part in a fit.
TRACED_HOOKS = {
    *("forward", "training_step", "configure_optimizers", "extra_repr", "validation_step"),
    *(f"on_validation_{when}{edge}" for when in ("", "epoch_", "batch_") for edge in ("start", "end")),
    *("on_before_zero_grad", "on_before_backward", "on_after_backward", "on_before_optimizer_step"),
    *("load_from_checkpoint", "state_dict", "load_state_dict"),
}
DATA_HOOKS = {
    "prepare_data",
    "setup",
    "teardown",
    "train_dataloader",
    "val_dataloader",
    "state_dict",
    "load_state_dict",
}


def check_fit(fit: Fit) -> None:
    if not fit.gpus and fit.options["devices"] != 1:
        raise Unsupported(f"trainer.devices={fit.options['devices']} needs Lightning's own processes")
    for name, value in fit.options.items():
        if name not in HONOURED_OPTIONS and value not in HONOURED_VALUES.get(name, [TRAINER_DEFAULTS[name]]):
            raise Unsupported(f"trainer.{name}={value} needs Lightning's own loop")
    if not isinstance(fit.options.get("val_check_interval"), int | float | None):
        raise Unsupported("trainer.val_check_interval goes by the clock")
    for callback in fit.acting_callbacks:
        raise Unsupported(
            f"the callback {type(callback).__name__} has to see each network and update; "
            "if it only logs, give its class only_watches = True"
        )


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
        if (_acts_at_epoch_end(watcher, fit) or is_held_back) and not is_by_epoch:
            raise Unsupported(f"{name} waits for the end of an epoch, and validation does not")
        ends_within_epoch = fit.judging.can_stop or (fit.has_limit and fit.max_steps % fit.cadence.updates)
        if isinstance(watcher, ModelCheckpoint) and _acts_at_epoch_end(watcher, fit) and ends_within_epoch:
            raise Unsupported(f"{name} saves at the end of an epoch, and the run may end within one")
    if plateau and (type(plateau.scheduler) is not ReduceLROnPlateau or not fit.plateau_period(plateau)):
        raise Unsupported(f"{type(plateau.scheduler).__name__} is a subclass, or steps between validations")


def _acts_at_epoch_end(watcher: Any, fit: Fit) -> bool:
    """Lightning compares the interval with 1.0, so an interval of one batch counts too."""
    is_usual = (
        fit.options.get("val_check_interval") in (None, 1)
        and fit.options.get("check_val_every_n_epoch", 1) == 1
    )
    return is_usual if (asked := lightning_internals.asks_for_epoch_end(watcher)) is None else asked


def check_metrics(fit: Fit, in_training: Set[str], in_validation: Set[str], at_epoch_end: Set[str]) -> None:
    """The first two name the arrays that are carried, and the last the metrics that a hook feeds."""
    if in_validation and not fit.validates_between_updates:
        raise Unsupported("validation keeps a metric's state, and comes while gradients accumulate")
    # Lightning validates before it ends the epoch, and the programs do so after.
    for name in in_validation:
        metric = name.split("/")[1]
        if name in in_training or metric in at_epoch_end:
            raise Unsupported(f"training and validation both use self.{metric}; give each its own")


def check_saved_state(population: Population) -> None:
    for extras in population.extras.values():
        for path in extras.get("attributes", ()):
            raise Unsupported(f"training has changed {path}, which is not a parameter or a buffer")
    if any(extras.keys() & EAGER_ONLY for extras in population.extras.values()):
        raise Unsupported("the checkpoint holds state that only eager keeps")


def check_hooks(module: LightningModule, data: LightningDataModule) -> None:
    if not module.automatic_optimization:
        raise Unsupported("the module optimises manually")
    for instance, base, known in (
        (module, LightningModule, {*TRACED_HOOKS, *WATCHING_HOOKS}),
        (data, LightningDataModule, DATA_HOOKS),
    ):
        for name in sorted(_overridden(instance, base) - known):
            raise Unsupported(f"{type(instance).__name__} overrides the hook {name}")


def validates_alone(module: LightningModule, fit: Fit) -> bool:
    """Whether its last validation depended on nothing but the network as the fit then left it."""
    before_validation = {"setup", "on_fit_start", "on_train_start", "on_train_epoch_start"}
    hooks = _overridden(module, LightningModule) - TRACED_HOOKS - before_validation
    hooks |= _overridden(fit.data_source.data, LightningDataModule) - DATA_HOOKS
    return not (hooks or fit.acting_callbacks or fit.options.get("overfit_batches"))


def check_setup(population: Population) -> None:
    """A trace takes the module as it is made, and then proves that `setup` leaves it so."""
    made = population.factory.build(population.settings_of(0), is_set_up=False)
    shapes = {name: values.shape for name, values in weights_of(made).items()}
    if shapes != {name: values.shape[1:] for name, values in population.weights.items()}:
        raise Unsupported("the module makes layers in its hook setup")


def hooks_to_check(module: LightningModule) -> list[str]:
    return sorted(_overridden(module, LightningModule) & WATCHING_HOOKS.keys())


def _overridden(instance: Any, base: type) -> set[str]:
    names = {name for kind in type(instance).__mro__ if kind not in base.__mro__ for name in vars(kind)}
    of_a_fit = (
        name for name in names if not name.startswith("__") and not {"test", "predict"} & {*name.split("_")}
    )
    return {name for name in of_a_fit if callable(getattr(base, name, None))}
