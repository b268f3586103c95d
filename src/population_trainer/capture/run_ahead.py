"""Runs real schedulers ahead of training, into tables that the traced optimiser reads by the step."""

from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch import Tensor
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode

from population_trainer.core import lightning_internals, torch_internals
from population_trainer.core.errors import Unsupported
from population_trainer.core.fit import Fit
from population_trainer.core.grid import varying
from population_trainer.core.grid.settings import GroupSettings
from population_trainer.core.loop import scheduling
from population_trainer.core.state.snapshot import Snapshot, global_generators
from population_trainer.core.tensors import Tensors, weights_of

TABLES = "numbers/schedule/"
#: Steps in a table, where all networks share it and where each has its own.
WINDOWS = 1024, 64


class RunAhead:
    """A table is named by a parameter group and an option, as in "0/lr" and "0/betas/0"."""

    def __init__(
        self,
        module: LightningModule,
        optimizer: Optimizer,
        configs: list[LRSchedulerConfig],
        fit: Fit,
        group_settings: GroupSettings,
    ) -> None:
        self.module, self.optimizer, self.configs = module, optimizer, configs
        self.fit, self.group_settings, self.window = fit, group_settings, WINDOWS[len(group_settings) > 1]
        del optimizer.state  # it stays empty here, so a scheduler must not get to rely on it
        lightning_internals.mark_as_stepped(optimizer)
        self.stop, self.first = 0, _flattened(optimizer.param_groups)
        self.columns = self._next_columns()
        self.names = [
            name
            for name, values in self.columns.items()
            if name.endswith("/lr") or not _is_constant(values, self.first[name])
        ]

    def tables_at(self, step: int) -> Tensors:
        """Those of the window that holds `step`, which must not go back."""
        while self.stop <= step:
            self.columns = self._next_columns()
        for name, values in self.columns.items():
            if name not in self.names and not _is_constant(values, self.first[name]):
                raise Unsupported(f"the scheduler begins to change {name.split('/')[1]} late")
        return {TABLES + name: self._table(name) for name in self.names}

    def _table(self, name: str) -> Tensor:
        values, settings = self.columns[name], len(self.group_settings)
        if settings == 1:
            table = torch.tensor([values], dtype=torch.float64)
        else:
            table = torch.stack([varying.as_tensor(value, settings) for value in values], 1)
        if not name.endswith("/lr") and not table.all():  # the traced optimiser takes it for other than 0
            raise Unsupported(f"the scheduler sets {name.split('/')[1]} to 0")
        return (
            table.expand(len(self.group_settings.which), -1)
            if settings == 1
            else table[self.group_settings.which]
        )

    def _next_columns(self) -> dict[str, list[Any]]:
        rows, before = [], Snapshot(self.module, **global_generators())
        random_state = torch.get_rng_state()
        with _WithoutWeights(self.module):
            for step in range(self.stop, self.stop + self.window):
                if 0 < step < self.fit.max_steps:
                    scheduling.step_after(step - 1, self.configs, self.fit.cadence)
                rows.append([group.copy() for group in self.optimizer.param_groups])
        changed = before.differences(Snapshot(self.module, **global_generators()))
        if changed or not torch.equal(random_state, torch.get_rng_state()):
            before.restore()
            raise Unsupported(f"the scheduler changes {changed[0] if changed else 'the random generator'}")
        self.stop += self.window
        return {name: _column(rows, *_path(name)) for name in self.first}


def _flattened(groups: list[dict[str, Any]]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for place, group in enumerate(groups):
        for key, value in group.items():
            if isinstance(value, tuple):
                options |= {f"{place}/{key}/{k}": item for k, item in enumerate(value)}
            elif key != "params":
                options[f"{place}/{key}"] = value
    return options


def _path(name: str) -> tuple[int, str, int | None]:
    group, key, *item = name.split("/")
    return int(group), key, int(item[0]) if item else None


def _column(rows: list[list[dict[str, Any]]], group: int, key: str, item: int | None) -> list[Any]:
    values = [groups[group][key] for groups in rows]
    return values if item is None else [value[item] for value in values]


def _is_constant(values: list[Any], first: Any) -> bool:
    return all(value is first or repr(value) == repr(first) for value in values)


def values_at(arrays: Tensors, step: Tensor) -> Tensors:
    """One network's scheduled options, by the names of their tables."""
    tables = {name.removeprefix(TABLES): t for name, t in arrays.items() if name.startswith(TABLES)}
    return {name: table[(step % len(table))[None]][0] for name, table in tables.items()}


def set_option(optimizer: Optimizer, name: str, value: Any) -> None:
    place, key, item = _path(name)
    group = optimizer.param_groups[place]
    group[key] = value if item is None else (*group[key][:item], value, *group[key][item + 1 :])


class _WithoutWeights(TorchFunctionMode):
    def __init__(self, module: LightningModule) -> None:
        super().__init__()
        self.weights = {id(values) for values in weights_of(module).values()}

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if any(id(leaf) in self.weights for leaf in torch_internals.tree_leaves((args, kwargs))):
            raise Unsupported("the scheduler reads the network's weights or buffers")
        return func(*args, **kwargs or {})
