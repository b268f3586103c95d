"""Makes torchmetrics objects fit to be traced: either silent, or with no branch on their inputs."""

from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torchmetrics import Metric, MetricCollection
from torchmetrics.aggregation import BaseAggregator, MaxMetric, MinMetric

from population_trainer.core import lightning_internals
from population_trainer.core.errors import Unsupported
from population_trainer.core.metrics import metrics_of
from population_trainer.core.tensors import Tensors, strip_prefix


def silence(module: nn.Module) -> None:
    """For a module that only logs its metrics step by step. Any use of their values fails."""

    def compute() -> NoReturn:
        raise Unsupported("the module computes a metric over past updates")

    for metric in metrics_of(module).values():
        metric.forward = metric.update = metric.reset = lambda *_, **__: None  # type: ignore[method-assign]
        metric.compute = compute  # type: ignore[method-assign]
        for name in metric.metric_state:
            setattr(metric, name, None)


def make_traceable(module: nn.Module) -> None:
    """Lightning's own updates of the first network still check the metrics' inputs."""
    for collection in module.modules():
        if isinstance(collection, MetricCollection):
            lightning_internals.keep_apart(collection)
    for name, metric in metrics_of(module).items():
        metric.validate_args = False
        if isinstance(metric, BaseAggregator) and metric.nan_strategy in ("warn", "ignore"):
            lightning_internals.set_nan_handling(metric, partial(_without_nans, metric))
        if lightning_internals.counts_its_updates(metric) or not all(
            map(torch.is_tensor, metric.metric_state.values())
        ):
            refuse(metric, f"the state of self.{name} ({type(metric).__name__}) is not a sum of a fixed size")


def refuse(metric: Metric, reason: str) -> None:
    def update(*_: Any, **__: Any) -> NoReturn:
        raise Unsupported(reason)

    metric.update = metric.forward = update  # type: ignore[method-assign]


def load(module: nn.Module, states: Tensors) -> None:
    """Gives the metrics these very tensors, and makes them forget an earlier recording."""
    for name, metric in metrics_of(module).items():
        vars(metric).update(strip_prefix(name, states))
        lightning_internals.mark_as_updated(metric)
        lightning_internals.forget_batch_value(metric)


def _without_nans(metric: BaseAggregator, x: Any, weight: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """In place of dropping them, which would change a shape, it makes them count for nothing."""
    x = torch.as_tensor(x).to(metric.dtype)
    weight = torch.ones_like(x) if weight is None else weight.to(metric.dtype)
    is_kept = ~(x.isnan() | weight.isnan())
    neutral = (
        -torch.inf if isinstance(metric, MaxMetric) else torch.inf if isinstance(metric, MinMetric) else 0
    )
    return x.where(is_kept, neutral), weight.where(is_kept, 0)
