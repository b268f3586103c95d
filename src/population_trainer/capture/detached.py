"""A module outside any Trainer: its logs are collected, and what a trace would silently freeze raises."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.data import extract_batch_size
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torchmetrics import Metric

from population_trainer.core import lightning_internals
from population_trainer.core.errors import Unsupported
from population_trainer.core.scoring import evaluating
from population_trainer.core.tensors import Tensors

#: For each of Lightning's reductions, how it takes in a value, and where it starts.
REDUCTIONS: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], float]] = {
    "mean": (torch.add, 0.0),
    "sum": (torch.add, 0.0),
    "max": (torch.maximum, -torch.inf),
    "min": (torch.minimum, torch.inf),
}


class Entry(NamedTuple):
    name: str
    value: Tensor | Metric
    reduction: str
    rows: int


class Logs:
    """Stands in for `self.log`, with Lightning's defaults and its arithmetic over an epoch."""

    def __init__(self) -> None:
        self.on_step: Tensors = {}
        self.on_epoch: list[Entry] = []
        self.metrics: list[Metric] = []  # that were logged, and so are reset after the epoch
        self.is_training = True
        self.batch: Any = None

    @contextmanager
    def stage(self, is_training: bool) -> Iterator[None]:
        self.on_step, self.on_epoch, self.metrics, self.is_training = {}, [], [], is_training
        yield

    @contextmanager
    def of_batch(self, batch: Any) -> Iterator[None]:
        self.batch = batch
        yield
        self.batch = None

    def log(
        self,
        name: str,
        value: Any,
        prog_bar: bool = False,
        logger: bool | None = None,
        on_step: bool | None = None,
        on_epoch: bool | None = None,
        reduce_fx: Any = "mean",
        *_: Any,
        batch_size: int | None = None,
        **__: Any,
    ) -> None:
        is_step = self.is_training and self.batch is not None
        on_step, on_epoch = (
            is_step if on_step is None else on_step,
            not is_step if on_epoch is None else on_epoch,
        )
        if isinstance(value, Metric):
            self.metrics.append(value)
        else:
            value = torch.as_tensor(value).detach().reshape(())
            value = value if value.is_floating_point() else value.float()
        now = lightning_internals.batch_value_of(value) if isinstance(value, Metric) else value
        if on_step and now is not None:
            self.on_step[name + "_step" * on_epoch] = now.detach().reshape(())
        if on_epoch:
            reduction = getattr(reduce_fx, "__name__", reduce_fx).replace("avg", "mean")
            is_weighted = reduction == "mean" and self.batch is not None and isinstance(value, Tensor)
            rows = (batch_size or extract_batch_size(self.batch)) if is_weighted else 1
            self.on_epoch.append(Entry(name + "_epoch" * on_step, value, reduction, rows))

    def empty_totals(self) -> Tensors:
        totals = {}
        for name, value, reduction, _ in self.on_epoch:
            if isinstance(value, Tensor):
                totals[f"{name}/total"] = torch.full((), REDUCTIONS[reduction][1], dtype=value.dtype)
                totals[f"{name}/rows"] = torch.zeros((), dtype=torch.int64)
        return totals

    def totals(self, earlier: Tensors | None = None) -> Tensors:
        """The running totals of the tensors that are logged for the epoch."""
        totals = self.empty_totals() | (earlier or {})
        for name, value, reduction, rows in self.on_epoch:
            if isinstance(value, Tensor):
                totals[f"{name}/total"] = REDUCTIONS[reduction][0](totals[f"{name}/total"], value * rows)
                totals[f"{name}/rows"] = totals[f"{name}/rows"] + rows
        return totals

    def epoch_values(self, totals: Tensors) -> Tensors:
        values = {}
        for name, value, reduction, _ in {entry.name: entry for entry in self.on_epoch}.values():
            if isinstance(value, Metric):
                result = value.compute().detach().reshape(())
                values[name] = result if result.is_floating_point() else result.float()
            else:
                values[name] = totals[f"{name}/total"] / (
                    totals[f"{name}/rows"] if reduction == "mean" else 1
                )
        return values

    def reset_metrics(self) -> None:
        for metric in self.metrics:
            metric.reset()


class _Trainer:
    """Has only the values that it is given."""

    def __init__(self, known: dict[str, Any]) -> None:
        vars(self)["known"] = known

    def __getattr__(self, name: str) -> Any:
        if name not in self.known:
            raise Unsupported(f"the module reads the Trainer's {name}")
        return self.known[name]

    def __setattr__(self, name: str, _value: Any) -> NoReturn:
        raise Unsupported(f"the module sets self.trainer.{name}")


def detach_from_trainer(module: LightningModule, known: dict[str, Any]) -> Logs:
    """Changes `module` for good. `known` has what it may read from `self.trainer`, and may change later."""
    logs, trainer = Logs(), _Trainer(known)
    known.update(model=module, lightning_module=module)
    members: dict[str, Any] = {
        name: property(lambda _, name=name: getattr(trainer, name))  # type: ignore[misc]
        for name in ("global_step", "current_epoch", "logger", "loggers")
    }
    members |= {"trainer": property(lambda _: trainer), "log": staticmethod(logs.log)}
    members["optimizers"] = lambda *_, **__: trainer.optimizers[0]
    module.__class__ = type(type(module).__name__, (type(module),), members)
    return logs


def validated(module: LightningModule, logs: Logs, batches: list[Any], limit: float | None) -> Tensors:
    """What Lightning would log for a validation epoch of a detached module, with this `limit_val_batches`."""
    batches = batches[: int(limit * len(batches)) if isinstance(limit, float) else limit]
    if not (batches and is_overridden("validation_step", module)):
        return {}
    with evaluating(module), logs.stage(is_training=False):
        module.on_validation_start()
        module.on_validation_epoch_start()
        for index, batch in enumerate(batches):
            with logs.of_batch(batch):
                module.on_validation_batch_start(batch, index)
                module.on_validation_batch_end(module.validation_step(batch, index), batch, index)
        module.on_validation_epoch_end()
        scores = logs.epoch_values(logs.totals())
        module.on_validation_end()
        logs.reset_metrics()
    return scores
