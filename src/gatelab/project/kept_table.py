"""Keeps a table that came from a file in the checkpoint, so that the checkpoint outlives the file."""

from dataclasses import fields
from typing import Any

import numpy as np
import torch

from gatelab.tasks.building import SAMPLING_KEYS
from gatelab.tasks.files import TableFile
from gatelab.tasks.table import Table
from gatelab.tasks.task import TableTask
from population_trainer.core.building.factory import NetworkFactory
from population_trainer.experiment.runs.job import Config


def kept_of(factory: NetworkFactory) -> Config:
    task = getattr(factory.data_source.data, "task", None)
    if not isinstance(task, TableFile) or task.table is None:
        return {}
    values = {field.name: getattr(task.table, field.name) for field in fields(Table)}
    columns = {k: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in values.items()}
    return {"table": {"name": task.name, **columns}}


def restore(config: Config, kept: Config) -> None:
    sampling = {key: value for key, value in config["data"].items() if key in SAMPLING_KEYS}
    columns: dict[str, Any] = {
        k: v.numpy() if isinstance(v, torch.Tensor) else v for k, v in kept["table"].items()
    }
    task = TableTask(columns.pop("name"), Table(**columns))
    config["data"] = {"_target_": f"{__name__}.as_it_is", "task": task, **sampling}


def as_it_is(task: TableTask) -> TableTask:
    return task
