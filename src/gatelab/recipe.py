"""What to train, as plain data: enough to rebuild any network and its data from a checkpoint."""

import inspect
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch
from lightning import seed_everything
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn

from gatelab import specs
from gatelab.data import GateDataModule
from gatelab.errors import InputError, flag, number, refuse, whole_number
from gatelab.finite_differences import FiniteDifferences
from gatelab.history import LAST_STEP
from gatelab.module import GateModule
from gatelab.objectives import Objective
from gatelab.schedules import Schedule
from gatelab.specs import Spec
from gatelab.tasks.seeding import seeded_task
from gatelab.tasks.task import TableTask, Task, TruthTable

SAMPLING_KEYS = set(inspect.signature(GateDataModule).parameters) - {"task"}


@dataclass(frozen=True)
class Recipe:
    """Each field but the last two is the config key of the same name."""

    model: Spec
    data: Spec
    objective: Spec
    optimizer: Spec
    schedule: Spec | None = None
    gradients: Spec | None = None
    module: Spec = field(default_factory=lambda: {"_target_": "gatelab.GateModule"})
    weights: dict[str, Any] | list[Any] | None = None
    stop: dict[str, Any] = field(default_factory=lambda: {"when_solved": False, "loss": None})
    judge_every: int | None = None
    double: bool = False
    #: A table that came from a file, kept so that the checkpoint outlives the file.
    table: dict[str, Any] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        flag("stop.when_solved", self.stop["when_solved"])
        if self.stop["loss"] is not None:
            number("stop.loss", self.stop["loss"])
        if self.judge_every is not None:
            whole_number("judge_every", self.judge_every, 1, LAST_STEP)
        if "lr" in self.optimizer:
            number("optimizer.lr", self.optimizer["lr"])

    @cached_property
    def task(self) -> Task:
        if self.table is None:
            spec = {k: v for k, v in self.data.items() if k not in SAMPLING_KEYS}
            return seeded_task(lambda: specs.build("data", spec, Task), self.data.get("seed"))
        columns: dict[str, Any] = {
            k: v.numpy() if isinstance(v, Tensor) else v for k, v in self.table.items()
        }
        return TableTask(columns.pop("name"), TruthTable(**columns))

    @property
    def dtype(self) -> torch.dtype:
        return torch.float64 if self.double else torch.float32

    @property
    def can_stop(self) -> bool:
        return self.stop["when_solved"] or self.stop["loss"] is not None

    def with_table_kept(self) -> "Recipe":
        if not isinstance(self.task, TableTask) or self.task.table is None or self.task.classes != 2:
            return self
        columns = vars(self.task.table)
        kept = {k: v if isinstance(v, list) else torch.from_numpy(v) for k, v in columns.items()}
        return replace(self, table={"name": self.task.name, **kept})

    def build_data(self) -> GateDataModule:
        data = GateDataModule(self.task, **{k: v for k, v in self.data.items() if k in SAMPLING_KEYS})
        data.dtype = self.dtype
        return data

    def build_module(self, settings: dict[str, Any]) -> GateModule:
        """The untrained network for `settings`: a seed, and values for keys such as `optimizer.lr`."""
        task = self.task  # built first, in case it draws random numbers of its own
        with isolate_rng(include_cuda=False):
            seed_everything(settings["seed"], verbose=False)  # for heads that initialise themselves
            return self.build_unseeded(task, settings)

    def build_unseeded(self, task: Task, settings: dict[str, Any]) -> GateModule:
        """The same, drawing from the global generators as they are."""
        model, optimizer = dict(self.model), dict(self.optimizer)
        for key, value in settings.items():
            group, _, name = key.partition(".")
            {"model": model, "optimizer": optimizer}.get(group, {})[name] = value
        objective = specs.build("objective", self.objective, Objective, classes=task.classes)
        optimizer_class = specs.target_of("optimizer", optimizer, torch.optim.Optimizer)
        sizes = len(task.input_names), len(task.output_names) * objective.units
        module = specs.build(
            "module",
            self.module,
            GateModule,
            specs.build("model", model, nn.Module, *sizes, seed=settings["seed"]),
            objective,
            partial(optimizer_class, **specs.arguments_of("optimizer", optimizer, optimizer_class)),
            specs.build("schedule", self.schedule, Schedule) if self.schedule else None,
            specs.build("gradients", self.gradients, FiniteDifferences) if self.gradients else None,
        )
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise refuse(
                "model._target_", model["_target_"], "it has a lazy layer; give each layer its size."
            )
        module.to(self.dtype)
        if self.weights is not None:
            _set_weights(module.head, self.weights)
        return module


def _set_weights(head: nn.Module, weights: dict[str, Any] | list[Any]) -> None:
    """`weights` names some of the head's parameters, or lists them all in order."""
    parameters = dict(head.named_parameters())
    shapes = ", ".join(f"{name} {list(p.shape)}" for name, p in parameters.items())
    if isinstance(weights, list) and len(weights) == len(parameters):
        weights = dict(zip(parameters, weights, strict=True))
    if not isinstance(weights, dict) or not set(weights) <= set(parameters):
        raise refuse("weights", weights, f"this model's parameters are {shapes}.")
    for name, values in weights.items():
        try:
            given = torch.tensor(values, dtype=parameters[name].dtype)
        except (TypeError, ValueError) as error:
            raise InputError(f"weights.{name}={values}: use nested lists of numbers ({error}).") from error
        if given.shape != parameters[name].shape:
            raise refuse(
                f"weights.{name}", values, f"that is {list(given.shape)}, but the model has {shapes}."
            )
        parameters[name].detach().copy_(given)
