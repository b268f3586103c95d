"""What must hold before a fast engine may stand in for eager. Each check raises `Unsupported`."""

from typing import Any

from lightning import LightningDataModule, LightningModule
from lightning.pytorch.callbacks import LearningRateMonitor, ModelSummary, RichModelSummary

from gatelab.callbacks import LayerNorms
from gatelab.data import Epoch, GateDataModule
from gatelab.engine.harness import TRAINER_DEFAULTS, Harness
from gatelab.engine.muting import Unsupported
from gatelab.module import GateModule

HONOURED_OPTIONS = {
    *("devices", "max_steps", "max_epochs", "gradient_clip_val", "gradient_clip_algorithm"),
    "log_every_n_steps",
    *("enable_checkpointing", "enable_progress_bar", "enable_model_summary", "default_root_dir"),
    *("limit_val_batches", "num_sanity_val_steps", "inference_mode", "deterministic", "benchmark"),
}
HONOURED_VALUES: dict[str, list[Any]] = {
    "accelerator": ["cpu", "cuda"],
    "check_val_every_n_epoch": [None],
    "precision": [None, 32, "32", "32-true", 64, "64", "64-true"],
}
#: Hooks that are traced, or that Lightning itself calls exactly as it would in eager.
HONOURED_HOOKS = {
    *("__init__", "forward", "training_step", "configure_optimizers", "extra_repr"),
    *("validation_step", "on_validation_epoch_start", "on_validation_epoch_end", "test_step", "predict_step"),
    *("train_dataloader", "val_dataloader", "test_dataloader", "predict_dataloader"),
    *("state_dict", "load_state_dict"),
}
WATCHING_CALLBACKS = LayerNorms, ModelSummary, RichModelSummary, LearningRateMonitor


def check_harness(harness: Harness) -> None:
    if not harness.gpus and harness.options["devices"] != 1:
        raise Unsupported(f"trainer.devices={harness.options['devices']} needs Lightning's own processes")
    for name, value in harness.options.items():
        is_steps = name == "val_check_interval" and isinstance(value, int)
        if not (
            name in HONOURED_OPTIONS
            or is_steps
            or value in HONOURED_VALUES.get(name, [TRAINER_DEFAULTS[name]])
        ):
            raise Unsupported(f"trainer.{name}={value} needs Lightning's own loop")
    for callback in harness.callbacks():
        if type(callback) not in WATCHING_CALLBACKS or getattr(callback, "logging_interval", None) == "epoch":
            raise Unsupported(f"the callback {type(callback).__name__} has to see each network and update")


def check_hooks(module: GateModule, data: GateDataModule) -> None:
    if not module.automatic_optimization:
        raise Unsupported("the module optimises manually")
    for instance, base in ((module, LightningModule), (data, LightningDataModule)):
        own_classes = [kind for kind in type(instance).__mro__ if kind not in base.__mro__]
        for name in {name for kind in own_classes for name in vars(kind)} - HONOURED_HOOKS:
            if not name.startswith("__") and callable(getattr(base, name, None)):
                raise Unsupported(f"{type(instance).__name__} overrides the hook {name}")
    if not isinstance(data.train_dataloader(), Epoch):
        raise Unsupported("the data module has a training loader of its own")
