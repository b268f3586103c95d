"""What a fit is given to start from: weights with a row for each of its networks, or a checkpoint."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from population_trainer.core import checkpoint, lineage
from population_trainer.core.building.factory import NetworkFactory
from population_trainer.core.errors import InputError, refuse
from population_trainer.core.fit import Fit
from population_trainer.core.grid.settings import Choices
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors, picked

Source = Mapping[str, Tensor] | Population | str | Path | None


def weights_for(source: Source, settings: Tensors, choices: Choices, span: slice) -> Tensors:
    """`settings` are of all the fit's networks, and the result is for those in `span`."""
    if isinstance(source, str | Path):
        return _by_seed(checkpoint.read(source, key="weights"), picked(settings, span), choices, source)
    if isinstance(source, Population):
        return _by_seed(source, picked(settings, span), choices, "Population")
    given = {name: torch.as_tensor(values).detach().cpu() for name, values in (source or {}).items()}
    for name, values in given.items():
        if values.shape[:1] != settings["seed"].shape:
            fix = f"the first axis must have a row for each of the {len(settings['seed']):,} networks."
            raise refuse(f"weights.{name}", list(values.shape), fix)
    return picked(given, span)


def lineage_for(
    source: Source, factory: NetworkFactory, settings: Tensors, saved: Population | None
) -> dict[str, Any]:
    """The notes on what these networks' weights were trained on. It refuses to hold any of that out."""
    if saved is not None:
        return {key: value for key, value in saved.notes.items() if key == lineage.NOTE}
    if isinstance(source, str | Path | Population):
        return {lineage.NOTE: lineage.follow(source, factory, settings)}
    return {}


def check_resumable(saved: Population, settings: Tensors) -> None:
    def matches(key: str) -> bool:
        if len(saved) == 1:  # a file from ModelCheckpoint holds just one of the run's networks
            return bool((saved.settings[key] == settings[key]).any())
        return saved.settings[key].sort().values.equal(settings[key].sort().values)

    if saved.settings.keys() != settings.keys() or not all(map(matches, settings)):
        raise InputError("ckpt_path: it holds other seeds or settings than this run trains; start a new run.")


def check_not_past_the_end(start: Population, fit: Fit) -> None:
    reached = int(start.progress["steps"].max())
    name = "max_steps" if fit.max_steps == fit.options.get("max_steps") else "max_epochs"
    # On eager an epoch may have any number of updates, and there Lightning compares the epochs itself.
    is_counted = name == "max_steps" or not any(extras.get("needs_eager") for extras in start.extras.values())
    if is_counted and reached > fit.max_steps:
        fix = f"the checkpoint is already at step {reached:,}; ask for more."
        raise refuse(f"trainer.{name}", fit.options[name], fix)


def saved_at(path: str | Path, factory: NetworkFactory, settings: Tensors) -> Population:
    """The checkpoint that `fit` was given, which must hold just the networks of that fit."""
    saved = checkpoint.read(path)
    keys, places = list(saved.settings), np.array([-1])
    if saved.settings.keys() == settings.keys() and len(saved) == len(settings["seed"]):
        places = _index_of(settings, factory.choices, keys).get_indexer(
            _index_of(saved.settings, _choices_of(saved), keys)
        )
    if (places < 0).any():
        seeds = saved.settings["seed"]
        fix = (
            f"it holds other seeds or settings, in {len(saved):,} networks with the seeds "
            f"{int(seeds.min())} to {int(seeds.max())}; give the seed, replicas and grid of its fit."
        )
        raise refuse("ckpt_path", path, fix)
    before = saved.notes.get("trainer", saved.notes.get("config", {}).get("trainer", {})).get(
        "precision", "32-true"
    )
    if str(before).startswith("64") != (factory.data_source.dtype == torch.float64):
        raise refuse("ckpt_path", path, f"it was trained with precision {before}; go on with that.")
    saved = replace(saved, factory=factory, settings=picked(settings, torch.from_numpy(places)))
    saved.check_weights_fit()
    return saved


def _choices_of(saved: Population) -> Choices:
    return saved.notes.get("grid", {}).get("choices", {})


def _by_seed(source: Population, settings: Tensors, choices: Choices, name: str | Path) -> Tensors:
    """Where the source has several networks of one seed, its other keys must be the fit's too."""
    keys = ["seed"]
    if len(source.settings["seed"].unique()) < len(source):
        keys = list(source.settings)
    if unknown := [key for key in keys if key not in settings]:
        fix = f"it has several values of {unknown[0]}; sweep over those too, or give a single run."
        raise refuse("weights", name, fix)
    known = _index_of(source.settings, _choices_of(source), keys)
    wanted = _index_of(settings, choices, keys)
    places = known.get_indexer(wanted)
    if (places < 0).any():
        seeds, missing = source.settings["seed"], zip(keys, wanted[int(places.argmin())], strict=True)
        fix = (
            f"it has no network with {', '.join(f'{key} {value}' for key, value in missing)}. Its seeds are "
            f"from {int(seeds.min())} to {int(seeds.max())}; set seed and replicas to some of those."
        )
        raise refuse("weights", name, fix)
    return picked(source.weights, torch.from_numpy(places))


def _index_of(settings: Tensors, choices: Choices, keys: list[str]) -> pd.MultiIndex:
    """A choice counts by its value, not its place. Those that read alike, as lambdas do, keep their order."""
    texts = {key: list(map(checkpoint.described, values)) for key, values in choices.items()}
    names = {
        key: np.array([text + "'" * own[:place].count(text) for place, text in enumerate(own)])
        for key, own in texts.items()
    }
    columns = {key: settings[key].numpy() for key in keys}
    return pd.MultiIndex.from_arrays([names[key][c] if key in names else c for key, c in columns.items()])
