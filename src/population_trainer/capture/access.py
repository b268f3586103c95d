"""What a hook may do and ask of the Trainer while its fit is recorded. All else would be frozen unseen."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, NoReturn
from unittest.mock import patch

from lightning import LightningModule, Trainer

from population_trainer.capture.findings import Findings
from population_trainer.capture.logs import Logs
from population_trainer.core.data.source import DataSource, Loaders
from population_trainer.core.errors import Unsupported

#: These are the same in every fit, or are part of the recorded state.
READABLE = {
    *("global_step", "current_epoch", "is_last_batch", "sanity_checking", "training", "validating"),
    *("testing", "predicting", "evaluating", "state", "enable_validation", "fast_dev_run", "precision"),
    *("max_steps", "max_epochs", "min_steps", "min_epochs", "estimated_stepping_batches"),
    *("num_training_batches", "accumulate_grad_batches", "check_val_every_n_epoch"),
    *("gradient_clip_val", "gradient_clip_algorithm", "optimizers", "lightning_module", "model"),
    *("world_size", "global_rank", "local_rank", "node_rank", "num_nodes", "num_devices", "is_global_zero"),
    *("lr_scheduler_configs", "callback_metrics", "print", "__class__"),
}
DATA = "datamodule", "train_dataloader"
OWN_CODE = "lightning.", "lightning_utilities.", "population_trainer."


def show_data(trainer: Trainer, source: DataSource) -> None:
    """A hook gets the user's own data module and loader, in place of the stand-ins that Lightning has."""

    def get(self: Trainer, name: str) -> Any:
        if name in DATA and not _is_in(sys._getframe(1), OWN_CODE):
            return _data_of(source)[name]
        return object.__getattribute__(self, name)

    _extend(trainer, __getattribute__=get)


def _data_of(source: DataSource) -> dict[str, Any]:
    return dict(
        zip(
            DATA,
            (None if isinstance(source.data, Loaders) else source.data, source.probed.train),
            strict=True,
        )
    )


def restrict(
    trainer: Trainer, module: LightningModule, logs: Logs, findings: Findings, source: DataSource
) -> None:
    """Changes the class of both for good."""

    def get(self: Trainer, name: str) -> Any:
        caller = sys._getframe(1)
        if (
            name == "lr_scheduler_configs"
            and _may_use_schedulers(caller)
            and self.strategy.lr_scheduler_configs
        ):
            findings.need("steps_schedulers")
        if not _is_in(caller, OWN_CODE):
            if name in DATA and not (source.sampled or source.varied):  # which would be each network's own
                findings.need("reads_data")
                return _data_of(source)[name]
            if name not in READABLE:
                raise Unsupported(f"a hook reads the Trainer's {name}")
            if name == "callback_metrics":
                return logs.callback_metrics(str(module._current_fx_name).endswith("epoch_end"))
        return object.__getattribute__(self, name)

    def put(self: Trainer, name: str, value: Any) -> None:
        if name != "accumulate_grad_batches" and not _is_in(sys._getframe(1), OWN_CODE):
            raise Unsupported(f"a hook sets the Trainer's {name}")
        object.__setattr__(self, name, value)

    _extend(trainer, __getattribute__=get, __setattr__=put)
    loggers = {name: property(_refusal(name)) for name in ("logger", "loggers")}
    _extend(module, log=staticmethod(logs.log), **loggers)


@contextmanager
def without_output() -> Iterator[None]:
    """What is printed would be of no real step. A file would be written for the first network alone."""
    real_open = open

    def open_to_read(file: Any, mode: str = "r", *others: Any, **keywords: Any) -> Any:
        if set(mode) & set("wax+"):
            raise Unsupported(f"a hook writes to {file}")
        return real_open(file, mode, *others, **keywords)

    with redirect_stdout(io.StringIO()), patch("builtins.open", open_to_read), patch("io.open", open_to_read):
        yield


def hide_the_clock(module: LightningModule) -> None:
    """For good. Outside a fit, the step and the epoch would pass for 0."""
    _extend(module, **{name: property(_refusal(name)) for name in ("global_step", "current_epoch")})


def _is_in(frame: Any, packages: tuple[str, ...]) -> bool:
    return frame.f_globals.get("__name__", "").startswith(packages)


def _may_use_schedulers(frame: Any) -> bool:
    is_for_a_hook = frame.f_code.co_name == "lr_schedulers" or _is_in(frame, ("lightning.pytorch.callbacks",))
    return is_for_a_hook or not _is_in(frame, OWN_CODE)


def _refusal(name: str) -> Callable[[Any], NoReturn]:
    def refuse(_: Any) -> NoReturn:
        raise Unsupported(f"a hook reads the Trainer's {name}")

    return refuse


def _extend(thing: Any, **members: Any) -> None:
    thing.__class__ = type(type(thing).__name__, (type(thing),), members)
