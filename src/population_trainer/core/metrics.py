"""The state of a module's torchmetrics objects, as named tensors."""

from torch import Tensor, nn
from torchmetrics import Metric

from population_trainer.core import lightning_internals
from population_trainer.core.tensors import Tensors


def metrics_of(module: nn.Module) -> dict[str, Metric]:
    # For each new class, such as a detached module's, `isinstance` would ask all of Metric's subclasses.
    return {name: part for name, part in module.named_modules() if Metric in type(part).__mro__}


def states_of(module: nn.Module) -> Tensors:
    """By "metric name/state". States that are lists are left out."""
    return {
        f"{name}/{state}": value
        for name, metric in metrics_of(module).items()
        for state, value in metric.metric_state.items()
        if isinstance(value, Tensor)
    }


def set_states(module: nn.Module, states: Tensors) -> None:
    for name, metric in metrics_of(module).items() if states else ():
        for state in metric.metric_state:
            if (value := states.get(f"{name}/{state}")) is not None:
                setattr(metric, state, value.to(metric.device, copy=True))
                lightning_internals.mark_as_updated(metric)
