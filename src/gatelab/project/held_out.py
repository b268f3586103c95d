"""Refuses to hold out rows that a fit's starting weights were trained on, in any earlier run of a chain.

A record says what one earlier run trained on. Records are stored in the checkpoint, as plain dictionaries.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from gatelab.project.data_rows import Rows, rows_of_loaders, rows_of_table
from gatelab.project.gatelab_project import PROJECT
from gatelab.project.loading import load_population
from gatelab.sampling import TaskSampler
from gatelab.tasks.task import Task
from population_trainer import Population
from population_trainer.core import checkpoint, lineage
from population_trainer.core.building.factory import NetworkFactory
from population_trainer.core.data.source import DataSource, Loaders
from population_trainer.core.errors import InputError, refuse
from population_trainer.core.grid.settings import groups_of, labels_of, settings_of
from population_trainer.core.statistics.folds import FOLD
from population_trainer.core.tensors import Tensors, picked
from population_trainer.experiment.configs import targets
from population_trainer.experiment.runs import trust
from population_trainer.experiment.runs.job import Job
from population_trainer.experiment.runs.opening import read_run

Record = dict[str, Any]


def follow(source: Population | str | Path, factory: NetworkFactory, settings: Tensors) -> list[Record]:
    """The records of `source` and of the runs that it started from."""
    name = "Population" if isinstance(source, Population) else source
    try:
        records = _records_of(_with_data(source), settings["seed"].unique())
    except InputError as error:  # which matters only to a fit that holds rows out
        records = [{"unknown": f"Its data cannot be rebuilt: {error}"}]
    for data, seeds, values in _data_modules(factory, settings):
        rows = _rows_of(factory.data_source, seeds, values)
        for record in records:
            if _is_of(record, values) and (fault := _fault(record, data, rows, seeds)):
                raise refuse("weights", name, fault)
    return records


def _is_of(record: Record, values: dict[str, Any]) -> bool:
    """Where a sweep starts from a sweep, each value of a key starts from the networks with that value."""
    return all(values.get(key, value) == value for key, value in record.get("values", {}).items())


def _with_data(source: Population | str | Path) -> Population:
    if isinstance(source, Population):
        data = source.factory.data_source.data
        if (
            isinstance(data, Loaders)
            and data.train is None
            and not is_overridden("train_dataloader", source.module(0))
        ):
            raise InputError("it was loaded without; give load_population its datamodule too.")
        return source
    population = read_run(file := checkpoint.find(source))
    config = population.notes["config"] | population.notes.get("edits", {})
    trust.check_config(PROJECT, {key: v for key, v in config.items() if key.split(".")[0] == "data"}, file)
    if not targets.builds(config.get("data"), Task, "data"):
        return load_population(file)  # its scores show whether the data module still splits as it did
    population.factory = Job.stored_in(PROJECT, population).factory(population)
    return population


def _data_modules(factory: NetworkFactory, settings: Tensors) -> Iterator[tuple[Any, Tensor, dict[str, Any]]]:
    """Each, and each of its folds, with the seeds that it serves and the swept values that make it."""
    data_source = factory.data_source
    keys = [key for key in settings if key in (*data_source.varied, FOLD)]
    for members in groups_of(labels_of(settings, keys)):
        data_source.choose(picked(settings, first := int(members[0])))
        values = settings_of({key: settings[key] for key in keys}, factory.choices, first)
        yield (
            data_source.data,
            settings["seed"][members].unique(),
            {key: checkpoint.described(v) if key in factory.choices else v for key, v in values.items()},
        )
    data_source.choose(picked(settings, 0))


def _rows_of(data_source: DataSource, seeds: Tensor, values: dict[str, Any]) -> Rows | None:
    """None for a table that is too large to list."""
    if not isinstance(sampler := getattr(data_source.data, "sampler", None), TaskSampler):
        return rows_of_loaders(data_source)
    return rows_of_table(sampler, seeds, values.get(FOLD, 0)) if sampler.listed else None


def _records_of(population: Population, wanted: Tensor) -> list[Record]:
    records = list(population.notes.get(lineage.NOTE, []))
    config = population.notes.get("config", {})
    section = config.get("data") or {}
    if lineage.NOTE not in population.notes and isinstance(config.get("weights"), str):
        records.append({"unknown": "It started from another run, and has no record of that run's rows."})
    is_trained = torch.isin(population.settings["seed"], wanted) & (population.progress["steps"] > 0)
    if not is_trained.any():
        return records
    settings = picked(population.settings, is_trained.nonzero()[:, 0])
    has_several = FOLD in settings or len(population.factory.data_source.groups_in(settings)) > 1
    for data, seeds, values in _data_modules(population.factory, settings):
        record = {"values": values if has_several else {}, "split": _split_of(data, section, values)}
        if (rows := _rows_of(population.factory.data_source, seeds, values)) is None:
            record["unlisted"] = data.sampler.seed, data.sampler.split.held_out
        else:
            record["seeds"], record["digests"] = seeds, torch.tensor(rows.digests)
            record["trained"] = torch.from_numpy(np.packbits(rows.is_trained, axis=1))
        records.append(record)
    return records


def _split_of(data: Any, section: dict[str, Any], values: dict[str, Any]) -> str:
    """The overrides that split the data, as far as a config tells."""
    is_task = isinstance(getattr(data, "sampler", None), TaskSampler)
    splitting = "folds" if section.get("folds") else "val_size", "test_size", "seed"
    keys = [key for key in section if (key in splitting if is_task else key != "_target_")]
    chosen = {f"data.{key}": values.get(f"data.{key}", section[key]) for key in keys}
    return " ".join(
        f"{key}={v if isinstance(v, str) else json.dumps(v, default=str)}" for key, v in chosen.items()
    )


def _fault(record: Record, data: Any, rows: Rows | None, seeds: Tensor) -> str | None:
    if rows is not None and not rows.is_held_out.any():
        return None
    if "unknown" in record:
        return (
            f"its training rows are not known, so none can be held out; train it again. {record['unknown']}"
        )
    if rows is None:
        # The same seed gives the same order of rows, and the last of that order are held out.
        seed, held_out = record.get("unlisted", (data.sampler.seed, data.sampler.split.held_out))
        if seed == data.sampler.seed and held_out >= data.sampler.split.held_out:
            return None
        found = "may have been trained on rows that are held out here"
    elif "unlisted" in record or not _overlaps(record, rows, seeds):
        return None
    else:
        found = "were trained on rows that are held out here"
    split = f" ({record['split']})" if record["split"] else ""
    return f"these weights {found}; split the data as their training did{split}, or train them again."


def _overlaps(record: Record, rows: Rows, seeds: Tensor) -> bool:
    digests, trained = record["digests"].numpy(), record["trained"].numpy()
    # A table keeps equal rows on one side of a split. Loaders may not, but their training rows come first.
    distinct, firsts = np.unique(digests, return_index=True)
    places = pd.Index(distinct).get_indexer(rows.digests)
    is_shared = places >= 0
    was_trained = np.unpackbits(trained, axis=1, count=len(digests))[:, firsts[places[is_shared]]] == 1
    lines = pd.Index(record["seeds"].numpy()).get_indexer(seeds.numpy())
    if len(was_trained) > 1:
        was_trained = was_trained[lines] & (lines >= 0)[:, None]
    return bool((was_trained & rows.is_held_out[:, is_shared]).any())
