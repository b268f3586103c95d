"""Stands in for `self.log` while a fit is recorded, with Lightning's arithmetic over an epoch."""

from collections.abc import Callable
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.data import extract_batch_size
from torch import Tensor
from torchmetrics import Metric

from population_trainer.capture.findings import Again, EpochLog, Findings
from population_trainer.core import lightning_internals
from population_trainer.core.loop.loop_internals import logging_place
from population_trainer.core.metrics import metrics_of
from population_trainer.core.tensors import Tensors

#: For each of Lightning's reductions, how it takes in a value, and where it starts.
REDUCTIONS: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], float]] = {
    "mean": (torch.add, 0.0),
    "sum": (torch.add, 0.0),
    "max": (torch.maximum, -torch.inf),
    "min": (torch.minimum, torch.inf),
}
#: Gives an input of the recording, from its name and the value that it starts with.
Array = Callable[[str, Tensor], Tensor]


class Totals:
    """The running totals of an epoch of training or of validation, which are arrays between recordings."""

    def __init__(self, prefix: str, logs: dict[str, EpochLog], module: LightningModule, array: Array) -> None:
        self.prefix, self.logs, self.module, self.array = prefix, logs, module, array
        self.changed: Tensors = {}  # in this recording
        self.computed: Tensors = {}  # as in Lightning, a value stays until more is logged

    def _empty(self, key: str) -> Tensors:
        log, name = self.logs[key], f"{self.prefix}/{key}"
        total = torch.full((), REDUCTIONS[log.reduction][1], dtype=log.dtype)
        return {f"{name}/total": total, f"{name}/rows": torch.zeros((), dtype=torch.int64)}

    def _totals(self, key: str) -> Tensors:
        empty = self._empty(key)
        return {n: self.changed[n] if n in self.changed else self.array(n, t) for n, t in empty.items()}

    def empty(self, key: str) -> None:
        self.changed |= self._empty(key)

    def add(self, key: str, value: Tensor, rows: int) -> None:
        (total_name, total), (rows_name, so_far) = self._totals(key).items()
        self.changed[total_name] = REDUCTIONS[self.logs[key].reduction][0](total, value * rows)
        self.changed[rows_name] = so_far + rows

    def values(self) -> Tensors:
        for key, log in self.logs.items():
            if log.is_for_epoch and key not in self.computed:
                self.computed[key] = self._value(key)
        return {log.name: self.computed[key] for key, log in self.logs.items() if log.is_for_epoch}

    def _value(self, key: str) -> Tensor:
        if (log := self.logs[key]).metric is not None:
            return _as_logged(self.module.get_submodule(log.metric).compute())  # type: ignore[operator]
        total, rows = self._totals(key).values()
        return total / rows if log.reduction == "mean" else total

    def were_logged(self) -> Tensors:
        """Whether anything came in this epoch, for each total."""
        keys = (key for key, log in self.logs.items() if log.metric is None)
        return {self.logs[key].name: [*self._totals(key).values()][1] > 0 for key in keys}

    def reset(self) -> None:
        self.computed = {}
        for key, log in self.logs.items():
            self.empty(key) if log.metric is None else self.module.get_submodule(log.metric).reset()  # type: ignore[operator]


class Logs:
    def __init__(self, module: LightningModule, findings: Findings, array: Array) -> None:
        self.module, self.findings = module, findings
        self.training = Totals("metrics/logged", findings.epoch_logs, module, array)
        self.validation = Totals("metrics/validation", {}, module, array)
        self.on_step: Tensors = {}
        self.latest: Tensors = {}  # what `trainer.callback_metrics` gives, if anything reads that
        self.judge_names: list[str] | None = None  # which the logs of a module with a `judge` may repeat
        self.has_ended_an_epoch = False

    def log(
        self,
        name: str,
        value: Any,
        prog_bar: bool = False,
        logger: bool | None = None,
        on_step: bool | None = None,
        on_epoch: bool | None = None,
        reduce_fx: Any = "mean",
        enable_graph: bool = False,
        sync_dist: bool = False,
        sync_dist_group: Any = None,
        add_dataloader_idx: bool = True,
        batch_size: int | None = None,
        **_: Any,
    ) -> None:
        hook, on_step, on_epoch, batch, loader = logging_place(self.module, on_step, on_epoch)
        is_training, is_metric = self.module.trainer.training, isinstance(value, Metric)
        suffix = f"/dataloader_idx_{loader}" if add_dataloader_idx and loader is not None else ""
        if is_training and is_metric and on_step and name.endswith("loss"):  # its value is a score
            self.findings.need("has_live_metrics")
        now = lightning_internals.batch_value_of(value) if is_metric else _as_logged(value)
        if on_step and is_training and now is not None:
            self.on_step[step_name := name + "_step" * on_epoch] = _as_logged(now)
            self.note(dict.fromkeys((name, step_name), self.on_step[step_name]))
        if not (on_epoch or (is_metric and self.findings.has_live_metrics)):
            return
        totals, full_name = (
            self.training if is_training else self.validation,
            name + "_epoch" * on_step + suffix,
        )
        key = full_name if hook == "training_step" else f"{hook}.{full_name}"
        reduction = getattr(reduce_fx, "__name__", reduce_fx).replace("avg", "mean")
        if key not in totals.logs:
            metric = next(n for n, m in metrics_of(self.module).items() if m is value) if is_metric else None
            dtype = None if is_metric else now.dtype
            totals.logs[key] = EpochLog(full_name, reduction, dtype, metric, on_epoch)
            if is_training and self.has_ended_an_epoch:
                raise Again
            if not (is_training or is_metric):
                totals.empty(key)
        totals.computed.pop(key, None)
        if not is_metric:
            is_weighted = reduction == "mean" and (batch is not None or batch_size)
            totals.add(key, now, (batch_size or extract_batch_size(batch)) if is_weighted else 1)

    def note(self, values: Tensors) -> None:
        if self.findings.reads_logs:
            self.latest |= values | {name.removesuffix("_epoch"): t for name, t in values.items()}

    def callback_metrics(self, is_at_epoch_end: bool) -> Tensors:
        self.findings.validates_in_turn = True
        self.findings.need("reads_logs")
        if is_at_epoch_end:
            self.note((self.training if self.module.trainer.training else self.validation).values())
        return self.latest


def _as_logged(value: Any) -> Tensor:
    """Lightning makes a Python number, and any tensor of whole numbers, one of the default type."""
    value = torch.as_tensor(value).detach().reshape(())
    return value if value.is_floating_point() else value.to(torch.get_default_dtype())
